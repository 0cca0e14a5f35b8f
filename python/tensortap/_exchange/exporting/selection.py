"""The records that `tensortap export` hands to a format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeVar

from tensortap._errors import DamageError
from tensortap._exchange.exporting.read_ahead import ReadAhead, Span
from tensortap._reading import Reader, Record
from tensortap._reading.follower import Follower
from tensortap._reading.reader import records_at
from tensortap._terminal import Progress, note

_Summary = TypeVar("_Summary")

KINDS = ("tensor", "stats", "histogram")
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

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """The sorted names of each kind."""
        return {kind: [name for name, its in self.curves if its == kind] for kind in KINDS}


class Selection:
    """A run, narrowed by the user's filters."""

    def __init__(
        self,
        reader: Reader,
        *,
        patterns: Sequence[str],
        kinds: Sequence[str],
        start: int | None,
        stop: int | None,
        mode: str | None,
        rank: int | None,
        attempt: int | None,
    ) -> None:
        self.reader = reader
        self._patterns = patterns
        self._kinds = kinds
        self._start = start
        self._stop = stop
        self._mode = mode
        self._rank = rank
        self._attempt = attempt
        self._latest_attempt: dict[tuple[str, int, str, str], int] = {}
        self._ahead = {kind: ReadAhead(reader) for kind in kinds}
        self.total = 0
        """How many steps the curves of `parts` have together, for the progress bar."""
        self.read = 0
        self.skipped = 0

    @cached_property
    def parts(self) -> list[Part]:
        """The steps that the run has when this is first asked."""
        ranks = self.reader.ranks() if self._rank is None else [self._rank]
        for rank in ranks:
            self._report_lost_segments(rank)
        modes = self.reader.modes() if self._mode is None else [self._mode]
        parts = (self._survey(mode, rank) for mode in modes for rank in ranks)
        return [part for part in parts if part.steps]

    @cached_property
    def main_part(self) -> Part:
        """The one that needs no label, chosen as the Reader's defaults are."""
        return min(self.parts, key=lambda part: (part.mode != "train", part.mode, part.rank))

    def names(self, kind: str, mode: str | None, rank: int | None) -> set[str]:
        return {
            name
            for pattern in self._patterns
            for name in self.reader.names(
                pattern, kind, mode=mode, rank=rank, attempt=self._attempt
            )
        }

    def curve(self, part: Part, name: str, kind: str, progress: Progress) -> Iterator[Record]:
        return self.records(part, name, kind, part.steps[0], part.steps[-1], progress)

    def records(
        self, part: Part, name: str, kind: str, first: int, last: int, progress: Progress
    ) -> Iterator[Record]:
        """One history, as a curve has, with every call. Ask for a name's steps in rising order."""
        mode, rank, attempt = part.mode, part.rank, self._attempt
        curve = mode, rank, name, kind
        if curve not in self._latest_attempt:
            self._latest_attempt[curve] = self._attempt_before_start(part, name, kind)
        span = Span(kind, mode, rank, attempt, first, last)
        for step, found in self._ahead[kind].steps(name, span, part.names[kind]):
            progress.advance()
            if found is None:
                try:
                    found = records_at(
                        self.reader, name, kind, step, mode=mode, rank=rank, attempt=attempt
                    )
                except DamageError as error:
                    self._skip(f"step {step} of {name!r}", error)
                    continue
            latest = max(self._latest_attempt[curve], found[-1].attempt if found else 0)
            self._latest_attempt[curve] = latest
            for record in found:
                if record.attempt == latest:
                    self.read += 1
                    yield record

    def follow(self, patience: float) -> Iterator[Record | None]:
        """Every attempt's records until the run ends. None fills waits of `patience` seconds."""
        follower = self.reader.follow(
            self._patterns[0] if len(self._patterns) == 1 else "*",
            patience,
            from_start=True,
            kind=self._kinds[0] if len(self._kinds) == 1 else None,
            mode=self._mode,
            rank=self._rank,
            attempt=self._attempt,
        )
        assert isinstance(follower, Follower)
        while not follower.ended:
            try:
                record = next(follower, None)
            except DamageError as error:
                self._skip("a record", error)
                continue
            wanted = record is not None and self._wants(record)
            self.read += wanted
            yield record if wanted else None

    def summary(
        self, ask: Callable[..., _Summary | None], record: Record, call: int | None = None
    ) -> _Summary | None:
        """`Reader.stats` or `Reader.histogram` at the record's step, of one call or of all."""
        name, step = record.name, record.step
        try:
            return ask(
                name, step, mode=record.mode, rank=record.rank, call=call, attempt=record.attempt
            )
        except DamageError as error:
            self._skip(f"step {step} of {name!r}", error)
            return None

    def _wants(self, record: Record) -> bool:
        return (
            record.kind in self._kinds
            and (self._start is None or record.step >= self._start)
            and (self._stop is None or record.step < self._stop)
            and any(fnmatchcase(record.name, pattern) for pattern in self._patterns)
        )

    def _skip(self, what: str, error: DamageError) -> None:
        note(f"warning: skipped {what}: {error}")
        self.skipped += 1

    @cached_property
    def _last_attempts(self) -> dict[int, int]:
        return {status.rank: status.attempt for status in self.reader.status().ranks}

    def _attempt_before_start(self, part: Part, name: str, kind: str) -> int:
        """A rollback to a step before --start hides the earlier attempts' steps after it too."""
        if self._start is None or self._attempt is not None:
            return 0
        for attempt in range(self._last_attempts.get(part.rank, 0), 0, -1):
            if self.reader.steps(
                name, kind, stop=self._start, mode=part.mode, rank=part.rank, attempt=attempt
            ):
                return attempt
        return 0

    def _report_lost_segments(self, rank: int) -> None:
        """Lists leave out what a lost segment held, whereas the curve of any name raises."""
        start, stop, attempt = self._start, self._stop, self._attempt
        try:
            self.reader.series(
                _NO_NAME, "count", start, stop, mode="train", rank=rank, attempt=attempt
            )
        except DamageError as error:
            note(f"warning: the export may be incomplete: {error}")
            self.skipped += 1

    def _survey(self, mode: str, rank: int) -> Part:
        matches = {(name, kind) for kind in self._kinds for name in self.names(kind, mode, rank)}
        curves = []
        all_steps: set[int] = set()
        for name, kind in sorted(matches):
            steps = self.reader.steps(
                name, kind, self._start, self._stop, mode=mode, rank=rank, attempt=self._attempt
            )
            if steps:
                curves.append((name, kind))
                all_steps.update(steps)
                self.total += len(steps)
        return Part(mode, rank, curves, sorted(all_steps))
