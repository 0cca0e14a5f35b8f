"""What a suite is given."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

KIB = 2**10
MIB = 2**20


@dataclass(frozen=True)
class Bench:
    scratch: Path
    quick: bool
    dense: bool
    most_rounds: int | None

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def rounds(self, full: int) -> int:
        return min(self.size(full, 2), self.most_rounds or full)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """An empty folder, deleted afterwards."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            yield Path(name)

    def require_disk(self, needed: float) -> None:
        # The writer pauses when 5% of the disk or 10 GiB is left, whichever is less.
        disk = shutil.disk_usage(self.scratch)
        needed += min(disk.total / 20, 10 * 2**30)
        if disk.free < needed:
            raise OSError(
                f"This needs {needed / 1e9:.0f} GB free in {self.scratch}, which has "
                f"{disk.free / 1e9:.0f} GB. Make room, or choose another disk with --scratch."
            )


def size_text(size: int) -> str:
    if size >= MIB:
        return f"{size / MIB:g} MiB"
    return f"{size / KIB:g} KiB" if size >= KIB else f"{size} bytes"
