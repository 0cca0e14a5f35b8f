"""Figures as Markdown tables."""

import math
from collections.abc import Sequence

from harness.figures import Figure
from harness.targets import TARGETS

Rows = list[list[str]]

# The titles over a figure's group, label and value. Without the last two, labels become columns.
TABLES = {
    "defaults": ("workload", "", ""),
    "peers": ("job", "way", "MLP step"),
    "gpt": ("job", "way", "GPT step"),
    "measures": ("", "measure", "measured"),
    "kernels": ("speed", "tensor", "measured"),
    "memory": ("job", "process", "beyond the ring"),
    "growth": ("job", "measure", "ratio"),
    "ranks": ("question", "", ""),
    "models": ("model", "mode", "step"),
    "compression": ("tensors and format", "", ""),
    "limits": ("", "for comparison", "measured"),
}


def number(value: float) -> str:
    """To three significant digits, with no exponent."""
    if value == 0 or isinstance(value, int):
        return f"{value:,.0f}"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def _with_unit(text: str, unit: str) -> str:
    return text + {"x": "x", "%": "%"}.get(unit, f" {unit}")


def _measured(figure: Figure) -> str:
    if not figure.samples:
        return f"could not run: {figure.note}"
    text = _with_unit(number(figure.median), figure.unit)
    if len(figure.samples) > 1:
        text += " ({} to {})".format(*map(number, figure.quartiles))
    return text


def _cell(figure: Figure) -> str:
    return _measured(figure) + (f", {figure.note}" if figure.samples and figure.note else "")


def _label(figure: Figure) -> str:
    if figure.table != "measures":
        return figure.label
    return ", ".join(filter(None, (TARGETS[figure.target].measure, figure.label)))


def grouped(figures: Sequence[Figure], table: str) -> dict[str, list[Figure]]:
    groups: dict[str, list[Figure]] = {}
    for figure in figures:
        if figure.table == table:
            groups.setdefault(figure.group, []).append(figure)
    return groups


def _rows(figures: Sequence[Figure], table: str) -> Rows:
    groups, (group_title, label_title, value_title) = grouped(figures, table), TABLES[table]
    if not label_title:
        cells = {g: {f.label: _cell(f) for f in members} for g, members in groups.items()}
        labels = list(dict.fromkeys(label for row in cells.values() for label in row))
        body = [[g, *(row.get(label, "") for label in labels)] for g, row in cells.items()]
        return [[group_title, *labels], *body]
    rows = [[group_title, label_title, value_title]]
    for group, members in groups.items():
        rows += [["" if i else group, _label(f), _cell(f)] for i, f in enumerate(members)]
    return rows if group_title else [row[1:] for row in rows]


def _markdown(rows: Rows, aligned: bool) -> str:
    widths = [max(map(len, column)) if aligned else 0 for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * max(width, 3) for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def tables(figures: Sequence[Figure], aligned: bool = False) -> list[str]:
    names = sorted({figure.table for figure in figures}, key=list(TABLES).index)
    return [_markdown(_rows(figures, name), aligned) for name in names]


def verdicts(figures: Sequence[Figure]) -> str:
    """Each target beside the worst of the figures that are held to it."""
    held: dict[str, list[Figure]] = {}
    for figure in figures:
        if figure.target and figure.samples:
            held.setdefault(figure.target, []).append(figure)
    rows = [["target", "bound", "worst figure", "met"]]
    for key, members in held.items():
        target = TARGETS[key]
        worst = (max if target.at_most else min)(members, key=lambda each: each.median)
        bound = _with_unit(f"{'≤' if target.at_most else '≥'} {target.bound:g}", worst.unit)
        met = "yes" if target.allows(worst.median) else "no"
        rows.append([target.measure, bound, _measured(worst), met])
    return _markdown(rows, aligned=True) if held else ""
