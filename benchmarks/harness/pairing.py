"""Alternates contenders, each next to a baseline in time, so that drift cancels in their ratio."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Sampler = Callable[[], float]
"""Does the work once, and returns the seconds that count."""


@dataclass
class Pairs:
    seconds: list[float] = field(default_factory=list)
    baseline: list[float] = field(default_factory=list)

    @property
    def time_ratios(self) -> list[float]:
        return [own / base for own, base in zip(self.seconds, self.baseline, strict=True)]

    @property
    def speed_ratios(self) -> list[float]:
        return [1 / ratio for ratio in self.time_ratios]


def timed(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def alternate(
    baseline: Sampler,
    contenders: Mapping[Key, Sampler],
    rounds: int,
    after_round: Callable[[], None] = lambda: None,
    warm_up: bool = True,
) -> dict[Key, Pairs]:
    """A first round warms up and does not count. The order rotates, and each pair's flips."""
    results = {key: Pairs() for key in contenders}
    keys = list(contenders)
    for number in range(0 if warm_up else 1, rounds + 1):
        first = number % len(keys)
        for key in keys[first:] + keys[:first]:
            if number % 2:
                base, own = baseline(), contenders[key]()
            else:
                own, base = contenders[key](), baseline()
            if number > 0:
                results[key].seconds.append(own)
                results[key].baseline.append(base)
        after_round()
    return results


def pair(baseline: Sampler, contender: Sampler, rounds: int) -> Pairs:
    return alternate(baseline, {"": contender}, rounds)[""]
