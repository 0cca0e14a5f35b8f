"""Tells a live view whether a rank's copy of the model has parted from the others."""

import time

from tensortap import _reader_ext
from tensortap._reading.reader import Reader

_IDLE_PER_WORK = 20


class ReplicaWatch:
    """The check reads whole steps of every rank, so a view that polls gets its last answer until
    the check has had a long rest."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._answer = ""
        self._due = 0.0

    def mismatch(self) -> str:
        """A sentence that names the ranks, or empty text."""
        if (began := time.monotonic()) >= self._due:
            self._answer = _reader_ext.describe_replica_mismatch(self._reader._native)
            self._due = began + _IDLE_PER_WORK * (time.monotonic() - began)
        return self._answer
