"""The arguments that the views share."""

from dataclasses import dataclass

from tensortap import _reader_ext
from tensortap._reading.arguments import Rank, as_query


@dataclass(frozen=True, slots=True)
class Scope:
    """Which records a view shows."""

    start: int | None = None
    stop: int | None = None
    mode: str | None = None
    rank: Rank = None

    def query(self) -> _reader_ext.Query:
        return as_query(self.mode, self.rank, None, None, start=self.start, stop=self.stop)
