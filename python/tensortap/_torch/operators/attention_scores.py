"""Works out each head's largest logit and entropy from attention's queries and keys.

It goes through the scores in blocks, so that its memory does not grow with the sequence's length.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_QUERIES_IN_A_BLOCK, _KEYS_IN_A_BLOCK = 128, 512
#: A block has as many samples as fit in this many scores, and at least one.
_SCORES_IN_A_BLOCK = 2**21
#: A float mask hides a position with this or less. Models use -1e4, their dtype's lowest, or -inf.
_HIDING_BIAS = -9984.0  # -1e4 in bfloat16


@dataclass(slots=True)
class AttentionCall:
    #: [samples, ..., heads, length, features], as is the key.
    query: Tensor
    key: Tensor
    #: [samples, ..., heads, queries, keys]
    mask: Tensor | None
    #: If causal, query `i` sees the keys up to `i + diagonal`.
    diagonal: int | None
    scale: float
    #: What the kernel rounds the query and the key to, which autocast may have chosen.
    dtype: torch.dtype

    def __post_init__(self) -> None:
        rank = max(4, self.query.dim(), self.key.dim())
        query, key = (each[(None,) * (rank - each.dim())] for each in (self.query, self.key))
        samples = torch.broadcast_shapes(query.shape[:-3], key.shape[:-3])  # type: ignore[no-untyped-call]
        heads = max(query.shape[-3], key.shape[-3])
        self.query = query.expand(*samples, heads, -1, -1)
        self.key = key.expand(*samples, -1, -1, -1)
        if self.mask is not None:
            self.mask = self.mask.expand(*self.query.shape[:-1], key.shape[-2])

    def widened(self, values: Tensor) -> Tensor:
        return values.to(self.dtype).to(torch.promote_types(self.dtype, torch.float32))


def _spaced_rows(length: int, count: int, first: int, device: torch.device) -> Tensor:
    """One block of `count` evenly spaced rows, among which is always the last."""
    order = torch.arange(first, min(first + _QUERIES_IN_A_BLOCK, count), device=device)
    if count == 1:
        return order + length - 1
    return (2 * order * (length - 1) + count - 1) // (2 * (count - 1))


def _scores(call: AttentionCall, query: Tensor, samples: slice, rows: Tensor, first: int) -> Tensor:
    """Of one block of keys, with -inf where they are hidden."""
    keys = slice(first, first + _KEYS_IN_A_BLOCK)
    key = call.widened(call.key[samples, ..., keys, :])
    by_key_head = query.reshape(*key.shape[:-2], -1, query.shape[-1])
    scores = (by_key_head @ key.mT).view(*query.shape[:-1], -1)
    if call.mask is not None:
        mask = call.mask[samples, ..., keys][..., rows, :]
        if mask.dtype == torch.bool:
            scores.masked_fill_(~mask, -math.inf)
        else:
            scores.add_(call.widened(mask)).masked_fill_(mask <= _HIDING_BIAS, -math.inf)
    if call.diagonal is not None:
        columns = torch.arange(first, first + key.shape[-2], device=rows.device)
        scores.masked_fill_(columns > rows[:, None] + call.diagonal, -math.inf)
    return scores


def _measure_rows(call: AttentionCall, samples: slice, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's largest score, which is -inf if all are hidden, and its entropy."""
    query = call.widened(call.query[samples][..., rows, :]) * call.scale
    lowest = torch.finfo(query.dtype).min
    top = query.new_full(query.shape[:-1], -math.inf)
    # With d = score - top: the sums of exp(d) and of d * exp(d).
    total, moment = torch.zeros_like(top), torch.zeros_like(top)
    for first in range(0, call.key.shape[-2], _KEYS_IN_A_BLOCK):
        scores = _scores(call, query, samples, rows, first)
        before, top = top, torch.maximum(top, scores.amax(-1))
        base = top.clamp(min=lowest)
        shift = (before - base).clamp_(min=lowest)
        below = scores.sub_(base[..., None]).clamp_(min=lowest)
        weights, decay = below.exp(), shift.exp()
        moment = moment * decay + shift * decay * total + below.mul_(weights).sum(-1)
        total = total * decay + weights.sum(-1)
    return top, total.log() - moment / total


def measure(call: AttentionCall, queries: int | None, kept: Tensor | None) -> Tensor:
    """[heads, 3]: the largest logit, the mean entropy, and the number of rows in that mean.

    `kept` is [samples, length], and zero for the queries to leave out.
    """
    sample_count, *_, heads, length, features = call.query.shape
    count, device = min(length, queries or length), call.query.device
    width = max(min(count, _QUERIES_IN_A_BLOCK), features)
    depth = max(min(call.key.shape[-2], _KEYS_IN_A_BLOCK), features)
    at_once = max(1, _SCORES_IN_A_BLOCK // (math.prod(call.query.shape[1:-2]) * width * depth))
    wide = torch.float32 if device.type == "mps" else torch.float64
    largest = torch.full((heads,), -math.inf, dtype=wide, device=device)
    entropy, row_count = torch.zeros_like(largest), torch.zeros_like(largest)
    others = [dim for dim in range(call.query.dim() - 1) if dim != call.query.dim() - 3]
    for first_row in range(0, count, _QUERIES_IN_A_BLOCK):
        rows = _spaced_rows(length, count, first_row, device)
        for first in range(0, sample_count, at_once):
            samples = slice(first, first + at_once)
            top, entropies = _measure_rows(call, samples, rows)
            if kept is not None:
                left_out = kept[samples, rows].reshape(len(top), *[1] * (top.dim() - 2), -1) == 0
                top.masked_fill_(left_out, -math.inf)
            counted = top != -math.inf
            largest = torch.maximum(largest, top.amax(others))
            entropy += entropies.where(counted, 0).sum(others, dtype=wide)
            row_count += counted.sum(others)
    return torch.stack([largest, entropy / row_count.clamp(min=1), row_count], 1)
