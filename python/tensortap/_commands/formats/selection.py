"""The records that `tensortap export` hands to a format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensortap._commands.terminal import Progress, note
from tensortap._errors import DamageError
from tensortap._reading import Reader, Record
from tensortap._reading.reader import records_at

_KINDS = ("tensor", "stats", "histogram")
_NO_NAME = "__metadata__"  # reserved, so no record has it


@dataclass(frozen=True)
class Part:
    """What is selected of one mode and rank."""

    mode: str
    rank: int
    curves: list[tuple[str, str]]
    """The sorted pairs of name and kind."""
    steps: list[int]
    """The sorted steps at which any of them has a record."""


class Selection:
    """The steps that a run has now, narrowed by the user's filters."""

    def __init__(
        self,
        reader: Reader,
        *,
        patterns: Sequence[str],
        kind: str | None,
        start: int | None,
        stop: int | None,
        mode: str | None,
        rank: int | None,
        attempt: int | None,
    ) -> None:
        self._reader = reader
        self._attempt = attempt
        self._latest_attempt: dict[tuple[str, int, str, str], int] = {}
        self.total = 0
        """How many steps all the curves have together, for the progress bar."""
        self.read = 0
        self.skipped = 0
        ranks = reader.ranks() if rank is None else [rank]
        for each_rank in ranks:
            self._report_lost_segments(each_rank, start, stop)
        parts = (
            self._survey(each_mode, each_rank, patterns, [kind] if kind else _KINDS, start, stop)
            for each_mode in (reader.modes() if mode is None else [mode])
            for each_rank in ranks
        )
        self.parts = [part for part in parts if part.steps]

    def records(
        self, part: Part, name: str, kind: str, first: int, last: int, progress: Progress
    ) -> Iterator[Record]:
        """One history, as a curve has, with every call. Ask for a name's steps in rising order."""
        mode, rank, attempt = part.mode, part.rank, self._attempt
        curve = mode, rank, name, kind
        stop = last + 1 if last < 2**63 - 1 else None
        steps = self._reader.steps(name, kind, first, stop, mode=mode, rank=rank, attempt=attempt)
        for step in steps:
            progress.advance()
            try:
                found = records_at(
                    self._reader, name, kind, step, mode=mode, rank=rank, attempt=attempt
                )
            except DamageError as error:
                note(f"warning: skipped step {step} of {name!r}: {error}")
                self.skipped += 1
                continue
            latest = max([self._latest_attempt.get(curve, 0), *(each.attempt for each in found)])
            self._latest_attempt[curve] = latest
            for record in found:
                if record.attempt == latest:
                    self.read += 1
                    yield record

    def _report_lost_segments(self, rank: int, start: int | None, stop: int | None) -> None:
        """Lists leave out what a lost segment held, whereas the curve of any name raises."""
        try:
            self._reader.series(
                _NO_NAME, "count", start, stop, mode="train", rank=rank, attempt=self._attempt
            )
        except DamageError as error:
            note(f"warning: the export may be incomplete: {error}")
            self.skipped += 1

    def _survey(
        self,
        mode: str,
        rank: int,
        patterns: Sequence[str],
        kinds: Sequence[str],
        start: int | None,
        stop: int | None,
    ) -> Part:
        reader, attempt = self._reader, self._attempt
        matches = {
            (name, kind)
            for pattern in patterns
            for kind in kinds
            for name in reader.names(pattern, kind, mode=mode, rank=rank, attempt=attempt)
        }
        curves = []
        all_steps: set[int] = set()
        for name, kind in sorted(matches):
            steps = reader.steps(name, kind, start, stop, mode=mode, rank=rank, attempt=attempt)
            if steps:
                curves.append((name, kind))
                all_steps.update(steps)
                self.total += len(steps)
        return Part(mode, rank, curves, sorted(all_steps))
