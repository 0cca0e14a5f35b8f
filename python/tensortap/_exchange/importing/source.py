"""What a format hands to an import."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

LAYOUTS = ("stack", "snapshot", "per-step")


@dataclass(frozen=True)
class ImportOptions:
    """For files that do not say. docs/files.md has their meanings."""

    mode: str | None = None
    rank: int = 0
    first_step: int | None = None
    layout: str | None = None


class Unreadable(Exception):
    """A file, or an entry in one, that is skipped. The message says why."""


class NotImportable(Unreadable):
    """The same, but nothing is wrong: a run has no place for it, as with a log."""


@contextmanager
def failure_as_unreadable() -> Iterator[None]:
    """For code that parses a file: the libraries raise all sorts on what they do not expect."""
    try:
        yield
    except Unreadable:
        raise
    except ImportError as error:
        package = (error.name or "").partition(".")[0].replace("_", "-")
        raise Unreadable(f"reading it needs {package}. Run `pip install {package}`") from error
    except Exception as error:
        cause = str(error).partition("\n")[0].partition(". ")[0][:200]
        raise Unreadable(f"it cannot be read ({type(error).__name__}: {cause})") from error


@dataclass(frozen=True)
class Item:
    """One record to be."""

    name: str
    mode: str
    rank: int
    step: int
    dtype: str
    shape: tuple[int, ...]
    data: NDArray[np.uint8]
    """A tensor's elements in row-major order, or a reducer's result as a run stores it."""
    kind: str = "tensor"
    call: int = 0
    ns_since_epoch: int | None = None
    attributes: str = ""
    sparse_dims: int | None = None
    """For a tensor that is to be stored sparse, though `data` has all its elements."""
    meta: str = "{}"
    """The run's, as JSON. An attempt has that of its first record."""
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


def skipped_file(path: Path, reason: Unreadable) -> SourceFile:
    return SourceFile(path, "", lambda: iter([reason]))


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """In row-major order and this machine's byte order."""
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.ascontiguousarray(array, native).ravel().view(np.uint8)


_STATS_PAYLOAD = np.dtype(
    [(field, np.uint64) for field in ("count", "nan", "posinf", "neginf", "zero")]
    + [(field, np.float64) for field in ("min", "max", "mean", "std")]
)


def stats_payload(field: Callable[[str], object]) -> NDArray[np.uint8]:
    """The bytes of `tensortap::Stats`, from a function that gives each field by its name."""
    values = tuple(field(name) for name in _STATS_PAYLOAD.names or ())
    return np.array([values], _STATS_PAYLOAD).view(np.uint8)
