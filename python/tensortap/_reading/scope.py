"""The arguments that the views share."""

from dataclasses import dataclass

from tensortap import _reader_ext
from tensortap._reading.arguments import Rank, as_query, as_text
from tensortap._reading.reader import Reader


@dataclass(frozen=True, slots=True)
class Scope:
    """Which records a view shows."""

    start: int | None = None
    stop: int | None = None
    mode: str | None = None
    rank: Rank = None

    def query(self) -> _reader_ext.Query:
        return as_query(self.mode, self.rank, None, None, start=self.start, stop=self.stop)

    def names_with_curves(self, reader: Reader, pattern: str, *, numbers: bool) -> list[str]:
        """Leaves out the bytes that the flight recorder keeps of each call."""
        if numbers:
            found = _reader_ext.curve_names(
                reader._native, as_text("pattern", pattern), [""], self.query()
            )
            return sorted(name for name, _, _ in found)
        names = reader.names(pattern, mode=self.mode, rank=self.rank)
        return [name for name in names if "__call__/" not in name]
