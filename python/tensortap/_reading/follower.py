"""The iterator that `Reader.follow` and `Reader.alerts` return."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tensortap import _reader_ext

_Item = TypeVar("_Item")

# Python handles Ctrl-C only between native calls, so no call waits longer than this.
_LONGEST_WAIT_SECONDS = 0.05


class Follower(Iterator[_Item]):
    """Not a generator, because it must go on after a DamageError, a timeout or Ctrl-C."""

    def __init__(
        self,
        native: _reader_ext.Follower | _reader_ext.AlertFollower,
        timeout: float,
        make: Callable[[dict[str, Any]], _Item],
    ) -> None:
        self._make = make
        self._native = native
        self._timeout = timeout
        self._turn = threading.Lock()  # the native follower serves one thread at a time

    @property
    def ended(self) -> bool:
        """Tells the run's end from a timeout."""
        with self._turn:
            return self._native.ended()

    def __next__(self) -> _Item:
        deadline = time.monotonic() + self._timeout
        while True:
            with self._turn:
                wait = min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT_SECONDS)
                fields = self._native.next(wait)
                if fields is not None:
                    return self._make(fields)
                if self._native.ended() or time.monotonic() >= deadline:
                    raise StopIteration
