"""Files that get their names only once the whole export is written."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from tensortap._errors import BadValueError
from tensortap._exchange.exporting.options import ExportOptions


class Drafts:
    """On success the drafts take their places, and the rest of the `earlier` export is removed."""

    def __init__(self, earlier: Iterable[Path] = ()) -> None:
        self._earlier = set(earlier)
        self._drafts: dict[Path, Path] = {}
        # These would end the process without unwinding it.
        self._signals = [
            number
            for number in (signal.SIGTERM, signal.SIGHUP)
            if signal.getsignal(number) == signal.SIG_DFL
            and threading.current_thread() is threading.main_thread()
        ]

    def add(self, path: Path) -> Path:
        """Where to write what will be `path`. No tool takes a file of that name for its own."""
        self._earlier.discard(path)
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        self._drafts[path] = path.with_name(f".tensortap-{uuid4().hex}.part")
        return self._drafts[path]

    def __enter__(self) -> "Drafts":
        for number in self._signals:
            signal.signal(number, self._die)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self._publish()
        finally:
            self._discard()

    def _publish(self) -> None:
        for draft in self._drafts.values():
            with draft.open("rb") as file:
                os.fsync(file.fileno())  # or a power cut could leave the name without the bytes
        for path, draft in self._drafts.items():
            draft.replace(path)
        for stale in self._earlier:
            stale.unlink(missing_ok=True)

    def _discard(self) -> None:
        for draft in self._drafts.values():
            draft.unlink(missing_ok=True)
        for number in self._signals:
            signal.signal(number, signal.SIG_DFL)

    def _die(self, number: int, _: object) -> None:
        self._discard()
        signal.raise_signal(number)


def check_may_replace(earlier: Sequence[Path], options: ExportOptions) -> None:
    for path in earlier:
        if not path.is_file():
            raise BadValueError(f"{path} is a folder or a device. Give the name of a file.")
    if earlier and not options.overwrite:
        raise BadValueError(f"{earlier[0]} exists. Add --overwrite, or export to another place.")


@contextmanager
def draft_of_out(options: ExportOptions) -> Iterator[Path]:
    """For the formats whose OUT is one file."""
    check_may_replace([options.out] if options.out.exists() else [], options)
    with Drafts() as drafts:
        yield drafts.add(options.out)
