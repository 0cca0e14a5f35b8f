"""Finds the step at which a resumed job goes on, from its optimizers' own counts of updates.

That count falls behind the steps when a scaler skips an update, when optimizers take turns, and
when a new one takes over. So each checkpoint leaves a note of both numbers in the attempt's folder.
"""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, optim
from torch.optim import Optimizer

from tensortap._recorder_ext import Session
from tensortap._torch import compat

_FILE = "update_counts.jsonl"
#: Types that count, told by name while they have no state yet.
_COUNTING = ("adam", "adafactor", "adagrad", "adadelta", "rmsprop", "rprop", "asgd", "lamb")


def _count_of(optimizer: Optimizer) -> int | None:
    tables = [*optimizer.state.values(), *optimizer.param_groups]
    counts = [table["step"] for table in tables if isinstance(table, dict) and "step" in table]
    with compat.tensors.unobserved():
        numbers = [compat.tensors.unwrap_tensor(x) if isinstance(x, Tensor) else x for x in counts]
        if numbers:
            return max(map(int, numbers))
    names = " ".join(kind.__name__.lower() for kind in type(optimizer).__mro__)
    counts_later = not isinstance(optimizer, optim.SGD) and any(x in names for x in _COUNTING)
    return 0 if counts_later and not any(optimizer.state.values()) else None


def update_count(optimizers: Iterable[Optimizer]) -> int | None:
    """None unless one of them is of a type that counts its updates."""
    return max((n for n in map(_count_of, optimizers) if n is not None), default=None)


class _Note(NamedTuple):
    time: float
    #: None where the steps are the model's calls.
    updates: int | None
    next_step: int
    #: Whether a checkpoint was being made.
    saved: bool


class CountNotes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._earlier: list[_Note] | None = None
        self._last: tuple[int | None, int, bool] | None = None

    def step_after(self, updates: int) -> int:
        notes = [n for n in self._read() if n.updates is not None and n.updates <= updates]
        if not updates or not notes:
            return updates
        # Skipped steps give several notes of one count. A checkpoint's is the one that is meant.
        best = notes[-1]
        for note in reversed(notes):
            if note.updates != updates or best.saved:
                break
            best = note if note.saved else best
        return best.next_step + updates - (best.updates or 0)

    def step_after_calls(self) -> int | None:
        """Where the last launch stopped, if its steps were the model's calls."""
        notes = self._read()
        return notes[-1].next_step if notes and notes[-1].updates is None else None

    def write(self, updates: int | None, next_step: int, *, saved: bool = False) -> None:
        """As long as the two numbers have always agreed, there is nothing to note."""
        note = updates, next_step, saved
        if note == self._last or (updates == next_step and not self._last and not self._read()):
            return
        self._last = note
        if folder := self._folder():
            # The writer reports a disk that takes nothing.
            with suppress(OSError), open(folder / _FILE, "a") as file:
                file.write(json.dumps(_Note(time.time(), *note)._asdict()) + "\n")

    def _folder(self) -> Path | None:
        folder = self._session.attempt_folder()
        return Path(os.fsdecode(folder)) if folder else None

    def _read(self) -> list[_Note]:
        """This rank's and the first rank's, which may be the only one to make checkpoints."""
        if self._earlier is None:
            self._earlier = []
            own = folder.parent if (folder := self._folder()) else None
            for rank in {own, min(own.parent.glob("rank-*"), default=own)} if own else ():
                for file in rank.glob(f"attempt-*/{_FILE}"):
                    # A kill may have cut the last line short.
                    with suppress(OSError, ValueError, TypeError):
                        for line in file.read_text().splitlines():
                            self._earlier.append(_Note(**json.loads(line)))
            self._earlier.sort(key=lambda note: note.time)
        return self._earlier
