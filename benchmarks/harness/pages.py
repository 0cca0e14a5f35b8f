"""Puts the figures in the docs. A block names its suites, and is always rewritten whole, so that no
figure outlives the results that it came from."""

import re
from collections.abc import Mapping, Sequence

from harness import chart, report
from harness.figures import SuiteResult, figures_of
from harness.machine import ROOT

PAGE = ROOT / "docs" / "internals" / "performance.md"
_README = ROOT / "README.md"
_CHART = "../images/step-time.svg"
_BLOCK = re.compile(r"(<!-- figures: ([\w ]+) -->).*?(<!-- end of figures -->)", re.DOTALL)
_BUSY_FROM = 0.2

Results = Mapping[str, SuiteResult]


def _source(suite: str, results: Results) -> str:
    if suite not in results:
        return f"`./dev bench {suite}` has not been run on this version."
    result = results[suite]
    counts = [len(each.samples) for each in result.figures if len(each.samples) > 1] or [1]
    rounds = " to ".join(map(str, sorted({min(counts), max(counts)})))
    busy = ", on a busy machine" if result.load > _BUSY_FROM else ""
    return (
        f"`./dev bench {suite}`: {rounds} round{'s' * (rounds != '1')}, "
        f"at commit {result.machine['commit']} on {result.date}{busy}."
    )


def _figures(suites: Sequence[str], results: Results) -> list[str]:
    figures = figures_of(results, suites)
    paragraphs = report.tables(figures)
    if "peers" in suites and "peers" in results:
        chart.draw(figures, PAGE.parent / _CHART)
        paragraphs.insert(0, f"![The MLP's step time with tensortap and with each peer]({_CHART})")
    return [*paragraphs, "\n".join(_source(suite, results) for suite in suites)]


def _machines(results: Results) -> list[str]:
    software = {each.machine["hardware"]: each.machine["software"] for each in results.values()}
    return [f"Measured on {hardware}, with {versions}." for hardware, versions in software.items()]


def write(results: Results) -> None:
    shown: set[str] = set()

    def fill(block: re.Match[str]) -> str:
        begin, names, end = block.groups()
        shown.update(names.split())
        body = _machines(results) if names == "machine" else _figures(names.split(), results)
        return "\n\n".join([begin, *body, end])

    (PAGE.parent / _CHART).unlink(missing_ok=True)
    for path in (PAGE, _README):
        path.write_text(_BLOCK.sub(fill, path.read_text()))
    if missing := set(results) - shown:
        raise SystemExit(f"{PAGE.name} lacks a block <!-- figures: {min(missing)} -->. Add it.")
