"""What a format hands to `tensortap import`."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


class Unreadable(Exception):
    """A file, or an entry in one, that is skipped. The message says why."""


@contextmanager
def damage_as_unreadable() -> Iterator[None]:
    """For code that parses a file: PyTorch, NumPy and zipfile raise all sorts on damaged bytes."""
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0].partition(". ")[0][:200]
        raise Unreadable(f"it is damaged ({type(error).__name__}: {cause})") from error


def check_zip(archive: zipfile.ZipFile) -> None:
    if (damaged := archive.testzip()) is not None:
        raise Unreadable(f"it is damaged: {damaged!r} fails its checksum")


@dataclass(frozen=True)
class Defaults:
    """What the user gave for files that do not say."""

    mode: str | None
    rank: int
    first_step: int


@dataclass(frozen=True)
class Item:
    """One record to be."""

    name: str
    kind: str
    mode: str
    rank: int
    step: int
    call: int
    ns_since_epoch: int | None
    dtype: str
    shape: tuple[int, ...]
    data: NDArray[np.uint8]
    """A tensor's elements in row-major order, or statistics as `stats_payload` packs them."""
    share: float = 1
    """How much of its file this is, for the progress bar."""

    def __post_init__(self) -> None:
        if not all(-(2**63) <= n < 2**63 for n in (self.step, self.ns_since_epoch or 0)):
            raise Unreadable("its step or time does not fit in 64 bits")
        if not (0 <= self.rank < 2**31 and 0 <= self.call < 2**32):
            raise Unreadable("its rank or call is out of range")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    history: str
    """Consecutive files that share this continue each other, and become one attempt."""
    read: Callable[[], Iterator[Item | Unreadable]]
    """Yields Unreadable for an entry that is skipped, and raises it for the whole file."""


_STATS_PAYLOAD = np.dtype(
    [(field, np.uint64) for field in ("count", "nan", "posinf", "neginf", "zero")]
    + [(field, np.float64) for field in ("min", "max", "mean", "std")]
)


def stats_payload(field: Callable[[str], object]) -> NDArray[np.uint8]:
    """The bytes of `tensortap::Stats`, from a function that gives each field by its name."""
    values = tuple(field(name) for name in _STATS_PAYLOAD.names or ())
    return np.array([values], _STATS_PAYLOAD).view(np.uint8)
