"""Finds the records of one module's call among those of a step."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from tensortap._errors import DamageError, Error
from tensortap._reading.reader import Reader, records_at
from tensortap._reading.record import Record
from tensortap._torch.call_format import PREFIX, CallState

_FAMILY = re.compile(rf"(?:^|(?<=/))(?:(?:input|act|act_grad|param|buffer)/|{PREFIX})")


def without_listener(name: str) -> str:
    found = _FAMILY.search(name)
    return name[found.start() :] if found else name


@dataclass(frozen=True, slots=True)
class Call:
    module: str
    number: int
    #: Its records have a `seq` from `begin` to before `end`, where the module's next call begins.
    begin: float
    end: float
    #: None if only its tensors were kept.
    state: CallState | None


class KeptStep:
    """One attempt's whole tensors of a step, by their names without a listener's."""

    def __init__(self, reader: Reader, step: int, mode: str, rank: int, attempt: int) -> None:
        self.step, self.mode, self.rank, self.attempt = step, mode, rank, attempt
        self._reader = reader
        self._calls: dict[str, list[Call]] = {}
        self._stored_as: dict[str, list[str]] = defaultdict(list)
        names = reader.names(kind="tensor", mode=mode, rank=rank, attempt=attempt)
        norms = {name.removesuffix("__all__") for name in names if name.endswith("/__all__")}
        for name in sorted(names, key=len):
            bare = without_listener(name)
            if name.removesuffix(bare) not in norms:
                self._stored_as[bare].append(name)

    def records(self, name: str, step: int | None = None) -> list[Record]:
        """Oldest first."""
        for stored in self._stored_as.get(name, ()):
            if found := self._load(stored, "tensor", self.step if step is None else step):
                return found
        return []

    def reassembled(self, shard: Record) -> Record:
        """The tensor that the ranks hold together."""
        try:
            return self._reader.load(shard.name, shard.step, mode=self.mode, rank="all") or shard
        except DamageError:
            raise
        except Error:  # it is no shard, or the others are missing
            return shard

    def steps(self, name: str) -> list[int]:
        """Those that have `name`, or a part of it, whole."""
        found: set[int] = set()
        for suffix in self._suffixes(name):
            for stored in self._stored_as[name + suffix]:
                found.update(
                    self._reader.steps(
                        stored, "tensor", mode=self.mode, rank=self.rank, attempt=self.attempt
                    )
                )
        return sorted(found)

    def seq(self, stored: str, call: int) -> int | None:
        """When that tensor was made, even if it has only statistics."""
        for kind in ("stats", "tensor"):
            for record in self._load(stored, kind, self.step):
                if record.call == call:
                    return record.seq
        return None

    def calls(self, module: str) -> list[Call]:
        """In the order of execution."""
        if module not in self._calls:
            starts = self._starts(module)
            ends = [*(begin for _, begin, _ in starts), math.inf][1:]
            self._calls[module] = [
                Call(module, number, begin, end, state)
                for (number, begin, state), end in zip(starts, ends, strict=True)
            ]
        return self._calls[module]

    def parts(self, family: str, call: Call) -> dict[str, Record]:
        """The call's records of `input/`, `act/` or `__call__/`, by suffix. Each name counts its
        own calls, so only the order tells which belong together."""
        name, found = family + call.module, {}
        for suffix in self._suffixes(name):
            for record in self.records(name + suffix):
                if call.begin <= record.seq < call.end:
                    found[suffix] = record
                    break
        return found

    def gradients(self, call: Call, suffixes: list[str]) -> dict[str, Record]:
        """Those of these outputs."""
        outputs = self.parts("act/", call)
        found: dict[str, Record] = {}
        for suffix in suffixes:
            number = outputs[suffix].call if suffix in outputs else call.number
            for record in self.records(f"act_grad/{call.module}{suffix}"):
                if record.call == number:
                    found.setdefault(suffix, record)
        return found

    def _starts(self, module: str) -> list[tuple[int, float, CallState | None]]:
        if records := self.records(PREFIX + module):
            return [(record.call, record.seq, _state_in(record)) for record in records]
        begins: dict[int, float] = {}
        for suffix in self._suffixes(f"input/{module}"):
            for record in self.records(f"input/{module}{suffix}"):
                begins[record.call] = min(record.seq, begins.get(record.call, math.inf))
        return [(number, begin, None) for number, begin in sorted(begins.items())]

    def _suffixes(self, name: str) -> list[str]:
        parts = (each for each in self._stored_as if each == name or each.startswith(f"{name}:"))
        return [each.removeprefix(name) for each in parts]

    def _load(self, stored: str, kind: str, step: int) -> list[Record]:
        return records_at(
            self._reader, stored, kind, step, mode=self.mode, rank=self.rank, attempt=self.attempt
        )


def _state_in(record: Record) -> CallState:
    try:
        return CallState.unpack(record.numpy().tobytes())
    except (ValueError, KeyError, TypeError) as error:
        raise Error(
            f"{record.name} at step {record.step} does not describe a call ({error!r}). Replay "
            "with the version of tensortap that recorded the run."
        ) from error
