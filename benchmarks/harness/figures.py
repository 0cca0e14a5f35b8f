"""A measured figure, and the file that gathers them."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Figure:
    table: str
    """Where the report shows it: a key of `report.TABLES`."""
    label: str
    unit: str = "x"
    samples: list[float] = field(default_factory=list)
    """One for each round. None at all if it could not run, and then `note` says why."""
    target: str = ""
    """The key in `targets.TARGETS` that it is held to. In "measures", that also words its row."""
    group: str = ""
    note: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        if len(self.samples) == 1:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return low, high


@dataclass
class SuiteResult:
    figures: list[Figure]
    machine: dict[str, str]
    """The hardware and the versions."""
    date: str
    seconds: float
    load: float
    """The share of the machine that was busy just before the suite began."""


def figures_of(results: Mapping[str, SuiteResult], suites: Iterable[str]) -> list[Figure]:
    return [figure for suite in suites if suite in results for figure in results[suite].figures]


def per(amount: float, seconds: Sequence[float]) -> list[float]:
    """Rates, from the times that `amount` took."""
    return [amount / each for each in seconds]


def load_results(path: Path) -> dict[str, SuiteResult]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {
        suite: SuiteResult(**result | {"figures": [Figure(**each) for each in result["figures"]]})
        for suite, result in stored.items()
    }


def save_results(path: Path, results: dict[str, SuiteResult]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps({name: asdict(each) for name, each in results.items()}, indent=1))
    draft.replace(path)
