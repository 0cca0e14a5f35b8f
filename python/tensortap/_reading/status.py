"""How a run is doing, and what it has lost."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, repr=False)
class _Counts:
    state: str
    """`running`, `finished` or `crashed`."""
    attempted: int
    """The sum of `stored`, `dropped`, `abandoned` and `pending`."""
    stored: int
    dropped: int
    abandoned: int
    pending: int
    """Still on their way to the store: 0 after a flush, and once the run has ended."""
    losses: dict[str, int]
    """The dropped and abandoned records, by reason."""

    def _summary(self) -> str:
        pending = f", pending={self.pending}" if self.pending else ""
        return (
            f"state={self.state!r}, attempted={self.attempted}, stored={self.stored}, "
            f"dropped={self.dropped}, abandoned={self.abandoned}{pending}"
        )


@dataclass(frozen=True, slots=True, repr=False)
class RankStatus(_Counts):
    """One rank. The counts cover all its attempts, and the rest describes the latest."""

    rank: int
    attempt: int
    cause: str
    """Why it crashed."""
    problem: str
    """Why nothing can be stored at present, such as a full disk."""
    host: str
    trainer_pid: int | None
    writer_pid: int | None
    step: int | None
    ring_fill: float
    """From 0 to 1."""
    heartbeat_ns: int
    """When the writer last reported, since the epoch."""
    last_records_unknown: bool
    """Nobody saw its end, as when trainer and writer are killed together. Its last records may be
    missing, and the counts do not include them."""

    def __repr__(self) -> str:
        notes = {"cause": self.cause, "problem": self.problem}
        said = "".join(f", {name}={note!r}" for name, note in notes.items() if note)
        return f"RankStatus(rank={self.rank}, {self._summary()}{said})"


@dataclass(frozen=True, slots=True, repr=False)
class Status(_Counts):
    """The whole run: `running` while any rank is, else `crashed` if any rank did."""

    ranks: list[RankStatus]
    first_crashed: int | None
    """The rank whose crash most likely brought down the others."""
    bytes_per_second: float | None
    """By which the run's files grow, while it runs."""
    seconds_until_full: float | None
    """Until the disk is down to `store.min_free` at that rate."""

    def __repr__(self) -> str:
        unknown = any(rank.last_records_unknown for rank in self.ranks)
        note = ", the last records may be missing" if unknown else ""
        return f"Status({self._summary()}, ranks=<{len(self.ranks)}>{note})"


@dataclass(frozen=True, slots=True)
class Gap:
    """`count` records of one name that are missing from `first_step` to `last_step`, inclusive.

    `name` is empty if the trainer died before it could say.
    """

    name: str
    kind: str
    mode: str
    first_step: int
    last_step: int
    count: int
    reason: str
    rank: int
    attempt: int
