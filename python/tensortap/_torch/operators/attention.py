"""Serves the AttentionListeners with each call of scaled dot-product attention."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from tensortap._recorder_ext import Site
from tensortap._torch import compat
from tensortap._torch.gpu import devices
from tensortap._torch.operators.attention_scores import AttentionCall, measure
from tensortap._torch.sites import Sites

#: A due listener's `name`, `queries` and `mask`.
Request: TypeAlias = tuple[str, int | None, str]

FUNCTIONS = (
    torch.nn.functional.scaled_dot_product_attention,
    torch.ops.aten.scaled_dot_product_attention,
    torch.ops.aten.scaled_dot_product_attention.default,
)
_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


class _Unmeasurable(Exception):
    """Says why."""


def _local(tensor: Tensor) -> Tensor:
    """A DTensor gives this rank's samples and heads."""
    for placement in getattr(tensor, "placements", ()):
        if placement.is_partial() or getattr(placement, "dim", -1) >= tensor.dim() - 2:
            raise _Unmeasurable("its sequence or its features are split over ranks")
    local = compat.tensors.unwrap_tensor(tensor)
    if local.is_nested or local.is_meta or compat.tensors.overrides_dispatch(local):
        raise _Unmeasurable("it is given a nested tensor, or one without values of its own")
    if local.dim() != tensor.dim():
        raise _Unmeasurable("it runs inside vmap")
    if devices.holds(local) and devices.capturing():
        raise _Unmeasurable("it runs inside a CUDA graph")
    return local


def _call_from(arguments: Mapping[str, Any], dtype: torch.dtype) -> AttentionCall:
    query, key = _local(arguments["query"]), _local(arguments["key"])
    mask, scale = arguments.get("attn_mask"), arguments.get("scale")
    diagonal = 0 if arguments.get("is_causal") else None
    if type(mask).__name__ == "CausalBias":  # of torch.nn.attention.bias, which has no values
        at_the_end = arguments["attn_mask"].variant.name == "LOWER_RIGHT"
        mask, diagonal = None, key.shape[-2] - query.shape[-2] if at_the_end else 0
    mask = None if mask is None else _local(mask)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    with compat.tensors.unobserved():
        return AttentionCall(query, key, mask, diagonal, scale, dtype)


def _kept_queries(mask: Tensor, query: Tensor) -> Tensor:
    """A longer mask, as in cached generation, gives its last positions."""
    samples, length = query.shape[0], query.shape[-2]
    if mask.shape == (samples,):
        return mask.to(query.device)[:, None].expand(-1, length)
    if mask.dim() != 2 or mask.shape[0] != samples or mask.shape[1] < length:
        raise _Unmeasurable(
            f"it has {samples} samples of {length} queries, and its listener's mask has the shape "
            f"{list(mask.shape)}"
        )
    return mask[:, -length:].to(query.device)


class AttentionMeasures:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        #: Whether a listener has had a call to measure.
        self.found = False
        self._pending: list[tuple[Site, Site, int, Tensor]] = []

    def take(
        self,
        module: str,
        requests: list[Request],
        masks: Mapping[str, Tensor],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Tensor,
    ) -> None:
        if compat.autograd.graph_task_id() != -1:  # recomputed by activation checkpointing
            return
        self.found = True
        arguments = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
        served = set()
        for name, queries, mask in requests:
            logits = self._sites.get(f"{name}/{module}:max_logit")
            entropies = self._sites.get(f"{name}/{module}:entropy")
            number = logits.next_call()
            try:
                if name in served:
                    raise _Unmeasurable("two listeners take it, so give one a `name` of its own")
                served.add(name)
                call = _call_from(arguments, result.dtype)
                if not (call.query.numel() and call.key.numel()):
                    continue
                with compat.tensors.unobserved(), compat.tensors.without_autocast():
                    kept = _kept_queries(masks[mask], call.query) if mask in masks else None
                    measured = measure(call, queries, kept)
            except _Unmeasurable as why:
                self._sites.session.drop_attention(logits, "maximum", str(why))
                self._sites.session.drop_attention(entropies, "weighted_mean", str(why))
                continue
            self._pending.append((logits, entropies, number, measured))
            if measured.is_cpu:
                self.store_pending()

    def store_pending(self) -> None:
        """An accelerator's results wait for the step's end, so that it is waited for only once."""
        pending, self._pending = self._pending, []
        for logits, entropies, call, measured in pending:
            with compat.tensors.unobserved():
                heads = measured.tolist()
            logits.log_summary("maximum", [head[:1] for head in heads], call)
            entropies.log_summary("weighted_mean", [head[1:] for head in heads], call)
