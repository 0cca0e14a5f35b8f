"""Tells where a DTensor's local values lie in the whole, from what this rank knows by itself.

docs/format.md describes the attribute that it writes.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias

from torch import Tensor

from tensortap._recorder_ext import Session, Site
from tensortap._torch import compat, tensors

#: Of one dimension, each from its start to before its stop.
_Stretches: TypeAlias = list[tuple[int, int]]


def take(site: Site, tensor: Tensor, call: int, provisional: bool) -> None:
    """`tensors.take`, with a shard's place among the records' attributes."""
    if compat.distributed.is_dtensor(tensor):
        site.set_attributes(_attributes(tensor))
    tensors.take(site, tensor, call, provisional)


@contextmanager
def logging(session: Session, name: bytes, dtensor: object) -> Iterator[None]:
    """The same for what is logged under `name` within this block."""
    site = session.site(name)
    site.set_attributes(_attributes(dtensor))
    try:
        yield
    finally:
        site.set_attributes("")


def _attributes(dtensor: Any) -> str:
    mesh, in_order = dtensor.device_mesh, compat.distributed.is_sharded_in_mesh_order(dtensor)
    # Meshes compare equal whatever this process's place in them, which a new group may change.
    coordinate = None if (found := mesh.get_coordinate()) is None else tuple(found)
    return _describe(mesh, coordinate, dtensor.placements, tuple(dtensor.shape), in_order)


@lru_cache(maxsize=4096)
def _describe(
    mesh: Any,
    coordinate: tuple[int, ...] | None,
    placements: Sequence[Any],
    shape: tuple[int, ...],
    in_order: bool,
) -> str:
    if coordinate is None:  # outside the mesh, the local tensor is empty
        return json.dumps({"shard": None})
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
            words.append(f"shard({dim})" if factor == 1 else f"shard({dim},{factor})")
            if slices is not None:
                pieces = (_chunk(slices[dim], factor, piece) for piece in range(factor))
                slices[dim] = [each for piece in pieces for each in _chunk(piece, size, index)]
    with compat.tensors.unobserved():
        ranks = mesh.mesh.flatten().tolist()
    shard = {
        "shape": shape,
        "mesh": mesh.shape,
        "ranks": _runs(ranks),
        "coordinate": coordinate,
        "placements": words,
    }
    if slices is not None:
        shard["slices"] = slices
    return json.dumps({"shard": shard}, separators=(",", ":"))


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
