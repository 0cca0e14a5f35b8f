"""Where the rows of some names lie in a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._errors import BadValueError, Error
from tensortap._reading.arguments import as_query
from tensortap._reading.dtypes import numpy_dtype
from tensortap._reading.reader import Reader
from tensortap._reading.scope import Scope
from tensortap._reading.table import TensorType, record_table


class RowForm(NamedTuple):
    """What one row of a name is."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """In bytes."""
        return numpy_dtype(self.dtype).itemsize * math.prod(self.shape)


class Place(NamedTuple):
    """One call, of which each name has a tensor with the same rows."""

    mode: str
    step: int
    rank: int
    call: int
    attempt: int

    def __str__(self) -> str:
        return f"step {self.step} (mode {self.mode!r}, rank {self.rank}, call {self.call})"


@dataclass(frozen=True, slots=True, eq=False)
class RowLayout:
    forms: dict[str, RowForm]
    places: list[Place]
    """Sorted."""
    counts: NDArray[np.int64]
    """How many rows each place has."""


def read_rows(reader: Reader, name: str, place: Place, first: int, out: NDArray[np.uint8]) -> None:
    """Fills `out`, which is [rows, bytes of a row], from the place's row `first` on."""
    query = as_query(place.mode, place.rank, place.call, place.attempt)
    offset = first * out.shape[1]
    if not _reader_ext.read_bytes(reader._native, name, place.step, query, offset, out.reshape(-1)):
        raise Error(
            f"{name!r} has no tensor at {place} in {reader.path} any more. `gaps` tells whether it "
            "has expired. Ask for the rows again, or give a later start."
        )


def find_tensors(
    reader: Reader, names: Sequence[str], scope: Scope, call: int | None
) -> dict[str, dict[Place, TensorType]]:
    """Those of one history that are stored now, with no default mode or rank."""
    table = record_table(
        reader,
        names,
        "tensor",
        mode=scope.mode,
        rank=scope.rank,
        call=call,
        start=scope.start,
        stop=scope.stop,
    )
    assert table is not None
    found: dict[str, dict[Place, TensorType]] = {name: {} for name in names}
    columns = table.name, table.type, table.mode, table.step, table.rank, table.call, table.attempt
    for name, form, mode, *rest in zip(*(column.tolist() for column in columns), strict=True):
        found[table.names[name]][Place(table.modes[mode], *rest)] = table.types[form]
    return found


def _shared_places(tensors: dict[str, dict[Place, TensorType]], running: set[int]) -> list[Place]:
    """Those that every name has. Only a live rank's latest step may still lack some."""
    places = sorted(set().union(*tensors.values()))
    latest = {(place.mode, place.rank): place.step for place in places}
    shared = []
    for place in places:
        lacking = [name for name, own in tensors.items() if place not in own]
        if not lacking:
            shared.append(place)
        elif place.rank not in running or place.step < latest[place.mode, place.rank]:
            raise Error(
                f"{lacking[0]!r} has no tensor at {place}, so its rows cannot be matched with the "
                "other names'. `gaps` tells whether it was lost. Leave that step out with start, "
                "stop, mode or rank."
            )
    return shared


def lay_out(
    tensors: dict[str, dict[Place, TensorType]], places: list[Place], row_dims: int
) -> RowLayout:
    forms: dict[str, RowForm] = {}
    counts = []
    for place in places:
        leading: tuple[int, ...] | None = None
        for name, own in tensors.items():
            dtype, shape, _ = own[place]
            leading = shape[:row_dims] if leading is None else leading
            if len(shape) < row_dims or shape[:row_dims] != leading:
                shapes = " and ".join(
                    f"{n!r} is {list(t[place].shape)}" for n, t in tensors.items()
                )
                raise BadValueError(
                    f"a row is a position in the first {row_dims} dimensions, which the names must "
                    f"share, but at {place} {shapes}. Lower row_dims, or record them with one mask."
                )
            form = RowForm(dtype, shape[row_dims:])
            if (usual := forms.setdefault(name, form)) != form:
                raise BadValueError(
                    f"a row of {name!r} is {dtype}{list(form.shape)} at {place}, but was "
                    f"{usual.dtype}{list(usual.shape)} at {places[0]}. Raise row_dims, or give a "
                    "start and a stop between which it stays the same."
                )
        counts.append(math.prod(leading or ()))
    return RowLayout(forms, places, np.array(counts, np.int64))


def find_rows(
    reader: Reader, names: Sequence[str], scope: Scope, call: int | None, row_dims: int | None
) -> RowLayout:
    # Asked first, so that a rank which ends meanwhile is not held to a step that was half read.
    running = {rank.rank for rank in reader.status().ranks if rank.state == "running"}
    tensors = find_tensors(reader, names, scope, call)
    if not running and (absent := [name for name in names if not tensors[name]]):
        raise BadValueError(
            f"{absent[0]!r} has no stored tensor in those steps. Record it with a TensorListener."
        )
    if row_dims is None:
        lengths = (len(each.shape) for own in tensors.values() for each in own.values())
        row_dims = max([1, *lengths]) - 1
    return lay_out(tensors, _shared_places(tensors, running), row_dims)
