"""Many records at once, as columns."""

import glob
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._reading.arguments import Rank, as_query
from tensortap._reading.reader import Reader


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    attributes: str
    """A JSON object, or empty."""


@dataclass(frozen=True, slots=True, eq=False)
class RecordTable:
    """The records that count, without their payloads.

    They are sorted by name, mode, rank, kind, step and the order of execution. The columns `name`,
    `mode` and `type` are places in `names`, `modes` and `types`, and `kind` is a key of `KINDS`.
    """

    names: list[str]
    modes: list[str]
    types: list[TensorType]
    damage: list[str]
    name: NDArray[np.int32]
    mode: NDArray[np.int32]
    type: NDArray[np.int32]
    kind: NDArray[np.uint8]
    rank: NDArray[np.int32]
    attempt: NDArray[np.int32]
    step: NDArray[np.int64]
    call: NDArray[np.uint32]
    seq: NDArray[np.uint64]
    ns_since_epoch: NDArray[np.int64]
    lossy: NDArray[np.bool_]
    is_number: NDArray[np.bool_]
    value: NDArray[np.float64]
    """Of a tensor of one element, else NaN."""
    stats: dict[str, NDArray[np.float64]]
    """Of a record of kind `stats`, else NaN."""

    def __len__(self) -> int:
        return self.step.size


def record_table(
    reader: Reader,
    names: str | Sequence[str],
    kind: str | None,
    *,
    mode: str | None = None,
    rank: Rank = None,
    call: int | None = None,
    attempt: int | None = None,
    start: int | None = None,
    stop: int | None = None,
    stats: Sequence[str] = (),
    most: int | None = None,
    skip_damage: bool = False,
) -> RecordTable | None:
    """One pass for a pattern or a list of names, with no default mode or rank.

    None if there are more than `most` records.
    """
    if isinstance(names, str):
        pattern, exact = names, None
    else:
        # A scan passes much faster over the rows that its pattern rules out.
        exact = list(names)
        shared = os.path.commonprefix(exact)  # noqa: RUF071 - names are no paths
        pattern = glob.escape(shared) + ("*" if len(exact) > 1 else "")
    query = as_query(mode, rank, call, attempt, kind=kind, start=start, stop=stop)
    most = sys.maxsize if most is None else most
    fields = _reader_ext.record_table(
        reader._native, pattern, exact, list(stats), query, most, skip_damage
    )
    if fields is None:
        return None
    fields["types"] = [TensorType(*each) for each in fields["types"]]
    return RecordTable(**fields)
