"""Figures as Markdown tables, for the terminal and for the docs."""

import math
import re
from collections.abc import Mapping, Sequence

from harness.figures import Figure, SuiteResult
from harness.targets import TARGETS, Target

Rows = list[list[str]]

TABLES = {
    "peers": ("job", "way", "MLP step"),
    "gpt": ("job", "way", "GPT step"),
    "limits": ("", "limit", "measured"),
    "kernels": ("speed", "tensor", "measured"),
    "memory": ("job", "process", "beyond the ring"),
    "growth": ("job", "measure", "ratio"),
    "ranks": ("question", "", ""),
    "models": ("model", "mode", "step"),
    "compression": ("tensors and format", "", ""),
}
BUSY_FROM = 0.2


def number(value: float) -> str:
    """To three significant digits, with no exponent."""
    if value == 0:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def _with_unit(text: str, unit: str) -> str:
    return text + {"x": "x", "%": "%", "share": ""}.get(unit, f" {unit}")


def measured(figure: Figure) -> str:
    if not figure.samples:
        return f"could not run: {figure.note}"
    text = _with_unit(number(figure.median), figure.unit)
    if len(figure.samples) > 1:
        text += " ({} to {})".format(*map(number, figure.quartiles))
    return text


def _bound(target: Target, bound: float | None) -> str:
    if bound is None:
        return ""
    text = f"1/{1 / bound:g}" if target.unit == "share" else _with_unit(f"{bound:g}", target.unit)
    return f"{'≤' if target.at_most else '≥'} {text}"


def _verdict(target: Target, value: float) -> str:
    if target.allows(value, target.tuned):
        return "yes"
    return "first only" if target.first and target.allows(value, target.first) else "no"


def _target_rows(figures: Sequence[Figure]) -> Rows:
    rows = []
    for key, target in TARGETS.items():
        held = [figure for figure in figures if figure.target == key]
        if not held:
            continue
        sign = 1 if target.at_most else -1
        worst = max(held, key=lambda each: sign * each.median if each.samples else math.inf)
        detail = worst.label if worst.table == "targets" else ""
        if len(held) > 1:
            detail = f"worst of {len(held)}"
        rows.append(
            [
                target.measure + (f" ({detail})" if detail else ""),
                _bound(target, target.first),
                _bound(target, target.tuned),
                measured(worst),
                _verdict(target, worst.median) if worst.samples else "",
            ]
        )
    return rows and [["measure", "first working version", "tuned", "measured", "met"], *rows]


def grouped(figures: Sequence[Figure], table: str) -> dict[str, list[Figure]]:
    groups: dict[str, list[Figure]] = {}
    for figure in figures:
        if figure.table == table:
            groups.setdefault(figure.group, []).append(figure)
    return groups


def _cell(figure: Figure) -> str:
    return measured(figure) + (f", {figure.note}" if figure.samples and figure.note else "")


def _rows(figures: Sequence[Figure], table: str) -> Rows:
    groups, (group_title, label_title, value_title) = grouped(figures, table), TABLES[table]
    if not groups:
        return []
    if not label_title:  # every group has the same labels, which become columns
        labels = [figure.label for figure in next(iter(groups.values()))]
        return [[group_title, *labels]] + [[g, *map(_cell, each)] for g, each in groups.items()]
    rows = [[group_title, label_title, value_title]]
    for group, members in groups.items():
        rows += [["" if i else group, f.label, _cell(f)] for i, f in enumerate(members)]
    return rows if group_title else [row[1:] for row in rows]


def _markdown(rows: Rows, aligned: bool) -> str:
    widths = [max(map(len, column)) if aligned else 0 for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * max(width, 3) for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _conditions(results: Mapping[str, SuiteResult]) -> str:
    runs: dict[str, list[str]] = {}
    for suite, result in results.items():
        about = "{hardware}. {software}. Commit {commit}".format_map(result.machine)
        busy = " (on a busy machine)" if result.load > BUSY_FROM else ""
        runs.setdefault(f"{about}, on {result.date}", []).append(f"`{suite}`{busy}")
    return "\n".join(f"- {about}: {', '.join(suites)}." for about, suites in runs.items())


def all_figures(results: Mapping[str, SuiteResult]) -> list[Figure]:
    return [figure for result in results.values() for figure in result.figures]


def sections(results: Mapping[str, SuiteResult], aligned: bool = False) -> dict[str, str]:
    """Only those that have figures."""
    figures = all_figures(results)
    tables = {table: _rows(figures, table) for table in TABLES} | {"targets": _target_rows(figures)}
    texts = {name: _markdown(rows, aligned) for name, rows in tables.items() if rows}
    return texts | {"conditions": _conditions(results)}


def fill_markers(page: str, texts: Mapping[str, str]) -> str:
    for name, text in texts.items():
        begin, end = f"<!-- figures: {name} -->", "<!-- end of figures -->"
        found = re.search(f"{begin}(.*?){end}", page, re.DOTALL)
        if found is None:
            raise ValueError(f"The page lacks {begin} and its {end}. Put them back.")
        page = f"{page[: found.start(1)]}\n\n{text}\n\n{page[found.end(1) :]}"
    return page
