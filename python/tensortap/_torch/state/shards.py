"""Tells where a rank's values lie in the whole tensor, from what that rank knows by itself.

docs/internals/format.md describes the attribute that it writes.
"""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from tensortap._recorder_ext import Session, Site
from tensortap._torch import compat, tensors

#: Of one dimension, each from its start to before its stop.
_Stretches: TypeAlias = list[tuple[int, int]]

#: The place of a copy that is no part of the whole.
NOWHERE = json.dumps({"shard": None})


@dataclass(frozen=True, slots=True)
class Axis:
    """The ranks that share a tensor among them, and this one's position."""

    ranks: tuple[int, ...]
    index: int

    @classmethod
    def of(cls, group: Any) -> "Axis":
        distributed = torch.distributed
        group = distributed.group.WORLD if group is None else group
        return cls(tuple(distributed.get_process_group_ranks(group)), distributed.get_rank(group))


@dataclass(frozen=True, slots=True)
class Split:
    """A cut into equal parts along `dim`, of each of `stride` equal pieces. Without a `dim`, the
    ranks hold different experts under one name."""

    axis: Axis
    dim: int | None
    stride: int = 1


@dataclass(frozen=True, slots=True)
class Span:
    """The elements from `start` to before `stop` of a flattened tensor of that `shape`, which lie
    at `offset` in a buffer. The other ranks of `axis` have the rest."""

    shape: tuple[int, ...]
    axis: Axis | None
    start: int
    stop: int
    offset: int = 0
    row_major: bool = True

    @classmethod
    def within(cls, shape: Sequence[int], axis: Axis | None, position: int, size: int) -> "Span":
        """What a buffer of `size` elements has of a tensor that begins at `position`, which may
        be before the buffer or behind it."""
        count = math.prod(shape)
        start = min(max(-position, 0), count)
        stop = min(max(size - position, start), count)
        return cls(tuple(shape), axis, start, stop, max(position, 0))

    @property
    def is_empty(self) -> bool:
        return self.start == self.stop

    @property
    def is_whole(self) -> bool:
        return self.row_major and (self.axis is None or len(self.axis.ranks) == 1)

    def of(self, buffer: Tensor, start: int = 0) -> Tensor:
        """With a `start`, `buffer` is the piece of the buffer that begins there."""
        count, offset = self.stop - self.start, self.offset - start
        values = buffer.detach().reshape(-1)[offset : offset + count]
        if len(values) < count:  # swapped out, and so to be counted as lost
            values = torch.empty(count, dtype=buffer.dtype, device="meta")
        return values.view(self.shape) if self.is_whole else values


def take(site: Site, tensor: Tensor, call: int, provisional: bool) -> None:
    """`tensors.take`, with a shard's place among the records' attributes."""
    if compat.distributed.is_dtensor(tensor):
        site.set_attributes(place_of(tensor))
    tensors.take(site, tensor, call, provisional)


@contextmanager
def logging(session: Session, name: bytes, dtensor: object) -> Iterator[None]:
    """The same for what is logged under `name` within this block."""
    site = session.site(name)
    site.set_attributes(place_of(dtensor))
    try:
        yield
    finally:
        site.set_attributes("")


def place_of(dtensor: Any) -> str:
    mesh, in_order = dtensor.device_mesh, compat.distributed.is_sharded_in_mesh_order(dtensor)
    # Meshes compare equal whatever this process's place in them, which a new group may change.
    coordinate = None if (found := mesh.get_coordinate()) is None else tuple(found)
    return _describe(mesh, coordinate, dtensor.placements, tuple(dtensor.shape), in_order)


def place_by_hand(shape: Sequence[int], splits: Sequence[Split], span: Span | None) -> str:
    """The place of a plain tensor of that shape, or of a span of it. Empty for a replica."""
    splits = [split for split in splits if len(split.axis.ranks) > 1]
    whole = list(shape)
    for split in splits:
        if split.dim is not None:
            whole[split.dim] *= len(split.axis.ranks)
    slices: list[_Stretches] | None = [[(0, extent)] for extent in whole]
    axes, words = [split.axis for split in splits], []
    for split in splits:
        if split.dim is None:
            words.append("expert")
            slices = None
            continue
        words.append(_shard_word(split.dim, split.stride))
        if slices is not None:
            size, index = len(split.axis.ranks), split.axis.index
            slices[split.dim] = _strided(slices[split.dim], split.stride, size, index)
    location: dict[str, object] = {} if slices is None else {"slices": slices}
    if span is not None and span.axis is not None and not span.is_whole:
        axes.append(span.axis)
        words.append("flat")
        known = location and span.row_major
        location = {"flat": location | {"range": [span.start, span.stop]}} if known else {}
    if not axes:
        return ""
    mesh, coordinate = [len(axis.ranks) for axis in axes], [axis.index for axis in axes]
    return _attribute(whole, mesh, _grid(tuple(axes)), coordinate, words, location)


@lru_cache(maxsize=4096)
def _describe(
    mesh: Any,
    coordinate: tuple[int, ...] | None,
    placements: Sequence[Any],
    shape: tuple[int, ...],
    in_order: bool,
) -> str:
    if coordinate is None:  # outside the mesh, the local tensor is empty
        return NOWHERE
    slices: list[_Stretches] | None = [[(0, extent)] for extent in shape] if in_order else None
    words = []
    for placement, size, index in zip(placements, mesh.shape, coordinate, strict=True):
        factor = compat.distributed.split_factor(placement)
        if placement.is_replicate():
            words.append("replicate")
        elif placement.is_partial():
            words.append(f"partial({placement.reduce_op})")
        elif factor is None:
            words.append(type(placement).__name__)
            slices = None
        else:
            dim = placement.dim % len(shape)
            words.append(_shard_word(dim, factor))
            if slices is not None and _is_ambiguous(slices[dim], factor, size):
                slices = None
            if slices is not None:
                slices[dim] = _strided(slices[dim], factor, size, index)
    with compat.tensors.unobserved():
        ranks = _runs(mesh.mesh.flatten().tolist())
    location: dict[str, object] = {} if slices is None else {"slices": slices}
    return _attribute(shape, mesh.shape, ranks, coordinate, words, location)


def _attribute(
    shape: Sequence[int],
    mesh: Sequence[int],
    ranks: list[list[int]],
    coordinate: Sequence[int],
    placements: list[str],
    location: dict[str, object],
) -> str:
    shard = {
        "shape": shape,
        "mesh": mesh,
        "ranks": ranks,
        "coordinate": coordinate,
        "placements": placements,
    }
    return json.dumps({"shard": shard | location}, separators=(",", ":"))


def _shard_word(dim: int, factor: int) -> str:
    return f"shard({dim})" if factor == 1 else f"shard({dim},{factor})"


def _strided(stretches: _Stretches, factor: int, size: int, index: int) -> _Stretches:
    pieces = (_chunk(stretches, factor, piece) for piece in range(factor))
    return [each for piece in pieces for each in _chunk(piece, size, index)]


def _is_ambiguous(stretches: _Stretches, factor: int, size: int) -> bool:
    """Whether this PyTorch has two ways to cut it, and they differ."""
    if factor == 1 or not compat.distributed.STRIDED_CUTS_DIFFER:
        return False
    chunks = [_chunk(stretches, factor * size, number) for number in range(factor * size)]
    return any(
        list(itertools.chain(*chunks[index::size])) != _strided(stretches, factor, size, index)
        for index in range(size)
    )


def _chunk(stretches: _Stretches, chunks: int, index: int) -> _Stretches:
    """As `torch.chunk` cuts: equal chunks, then a shorter one, then empty ones."""
    length = -(-sum(stop - start for start, stop in stretches) // chunks)
    kept, skip = [], index * length
    for start, stop in stretches:
        first, last = start + max(skip, 0), min(stop, start + skip + length)
        if first < last:
            kept.append((first, last))
        skip -= stop - start
    return kept


@lru_cache(maxsize=64)
def _grid(axes: tuple[Axis, ...]) -> list[list[int]]:
    """The ranks of the mesh that has these axes through this rank, if it is regular."""
    own = axes[0].ranks[axes[0].index]
    moves = [[rank - axis.ranks[axis.index] for rank in axis.ranks] for axis in axes]
    return _runs([max(own + sum(move), 0) for move in itertools.product(*moves)])


def _runs(ranks: list[int]) -> list[list[int]]:
    """As [first, count, stride], since a list of thousands would go into every segment."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == 1:
            runs[-1][1:] = 2, rank - runs[-1][0]
        elif runs and rank == runs[-1][0] + runs[-1][1] * runs[-1][2]:
            runs[-1][1] += 1
        else:
            runs.append([rank, 1, 1])
    return runs
