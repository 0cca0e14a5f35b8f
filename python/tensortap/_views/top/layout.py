"""The terminal view's text. Each row is a list of pieces, each with the name of its style."""

import math
import textwrap
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tensortap._reading import Alert, Status
from tensortap._terminal import cells, counted, printable
from tensortap._views.labels import shortened
from tensortap._views.overview import NAN
from tensortap._views.top.table import Choices, Line, Table

Row: TypeAlias = list[tuple[str, str]]

_FIGURE_WIDTH = 10
_FIGURES = ("latest", "peak", "change")
_STATE_STYLES = {"running": "good", "finished": "plain", "crashed": "bad"}
_MOST_ALERTS = 3
KEYS = "q quit  s sort  r reverse  t statistic  / filter  w window  m mode  k rank"


def _fitted(name: str, width: int) -> str:
    text = shortened(printable(name), width, cells)
    return text + " " * (width - cells(text))


def column_widths(width: int) -> tuple[int, int]:
    """Of the name and the sparkline."""
    rest = width - len(_FIGURES) * _FIGURE_WIDTH - 3
    name = min(max(rest * 13 // 20, 8), 60)
    return name, min(max(rest - name, 2), 128)


def status_rows(label: str, status: Status, rate: float | None, faults: int) -> list[Row]:
    steps = [rank.step for rank in status.ranks if rank.step is not None]
    title: Row = [(printable(label), "strong"), (f"  {status.state}", _STATE_STYLES[status.state])]
    title.append((f"  step {max(steps):,}" if steps else "  no steps yet", "plain"))
    if rate is not None:
        title.append((f"  {rate:,.{2 if rate < 10 else 0}f} steps/s", "plain"))
    if len(status.ranks) > 1:
        title.append((f"  {len(status.ranks)} ranks", "plain"))

    fill = max((rank.ring_fill for rank in status.ranks), default=0)
    lost = status.dropped + status.abandoned
    reasons = ", ".join(f"{count:,} {printable(why)}" for why, count in status.losses.items())
    counts: Row = [
        (f"ring [{'#' * round(fill * 10):<10}] {fill:.0%}", "warning" if fill > 0.75 else "plain"),
        (f"  stored {status.stored:,}", "plain"),
        (f"  lost {lost:,}" + (f" ({reasons})" if lost else ""), "bad" if lost else "plain"),
    ]
    troubles = [
        f"rank {rank.rank}: {printable(rank.cause or rank.problem)}"
        for rank in sorted(status.ranks, key=lambda rank: rank.rank != status.first_crashed)
        if rank.cause or rank.problem
    ][:2]
    if faults:
        troubles.append("Some records are damaged and not shown. `tensortap verify` lists them.")
    return [title, counts, *([(trouble, "bad")] for trouble in troubles)]


def alert_rows(alerts: Sequence[Alert], width: int) -> list[Row]:
    """The first, which is nearest to the cause, and the latest."""
    if not alerts:
        return [[("no alerts", "faint")]]
    shown = [alerts[0], *alerts[1:][1 - _MOST_ALERTS :]]
    heading = counted(len(alerts), "alert")
    if len(shown) < len(alerts):
        heading += ", of which the first and the latest"
    first, *others = (f"  {printable(str(each))}" for each in shown)
    lines = textwrap.wrap(first, max(width, 20), subsequent_indent="    ")[:2] + others
    return [[(heading, "warning")], *([(line, "plain")] for line in lines)]


def why_no_rows(status: Status, choices: Choices) -> Row:
    if not status.stored:
        why = "Waiting for the first records." if status.state == "running" else "No records."
    elif choices.pattern == "*":
        why = "No statistics or logged numbers. `tensortap ls` lists the run's tensors."
    else:
        why = "No statistics or logged numbers match the filter."
    return [(why, "faint")]


def heading_rows(table: Table, choices: Choices, width: int) -> list[Row]:
    name_width, spark_width = column_widths(width)
    rank = "" if choices.rank is None else f", rank {choices.rank}"
    order = choices.order + (", reversed" if choices.reverse else "")
    pattern = "" if choices.pattern == "*" else f" in {printable(choices.pattern)}"
    about = f"{counted(len(table.lines), 'name')}{pattern}, {choices.stat}, "
    about += f"{printable(table.mode)}{rank}, sorted by {order}"
    steps = f"steps {table.steps[0]}-{table.steps[1]}" if table.steps else ""
    figures = "".join(figure.upper().rjust(_FIGURE_WIDTH) for figure in _FIGURES)
    heading = f"{'NAME':<{name_width}}{figures}  {steps.upper():<{spark_width}}"
    return [[(about, "faint")], [(heading.ljust(width), "heading")]]


def _sparkline(line: Line, bars: str, width: int) -> Row:
    heights = line.values.astype(np.float64)
    finite = heights[~np.isnan(heights)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if low > 0 and high > 100 * low:
        heights, low, high = np.log(heights), math.log(low), math.log(high)
    # Wobbles of a few per cent must not look like spikes.
    span = max(high - low, 0.25 * max(abs(low), abs(high))) or 1
    row: Row = []
    for height, mark in zip(heights.tolist(), line.marks.tolist(), strict=True):
        if mark:
            row.append(("N" if mark & NAN else "I", "bad"))
        elif math.isnan(height):
            row.append((" ", "plain"))
        else:
            row.append((bars[round((height - low) / span * (len(bars) - 1))], "curve"))
    # A bucket takes more or less one column, so that the line fills its place.
    return [row[column * len(row) // width] for column in range(width)] if row else []


def _figure(value: float) -> str:
    return f"{value:.4g}" if 0.01 <= abs(value) < 9999 else f"{value:.3g}"


def line_row(line: Line, alerted: bool, bars: str, width: int) -> Row:
    name_width, spark_width = column_widths(width)
    style = "bad" if line.marks.any() else "warning" if alerted else "plain"
    change = "" if math.isnan(line.change) else f"{line.change:.3g}x"
    figures = _figure(line.latest), _figure(line.peak), change
    return [
        (
            _fitted(line.name, name_width),
            "strong" if line.is_number and style == "plain" else style,
        ),
        ("".join(figure.rjust(_FIGURE_WIDTH) for figure in figures) + "  ", style),
        *_sparkline(line, bars, spark_width),
    ]
