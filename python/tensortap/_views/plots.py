"""The heat map, curves and histograms, drawn with matplotlib."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from numpy.typing import NDArray

from tensortap._errors import BadValueError
from tensortap._reading.reader import Reader
from tensortap._reading.scope import Scope
from tensortap._terminal import printable
from tensortap._views.histograms import histogram_history
from tensortap._views.labels import in_layer_order, shortened
from tensortap._views.overview import INFINITY, NAN, Overviewer, outline

_MARK_COLOURS = {NAN: ("NaN", "#ff2d6f"), INFINITY: ("infinity", "#ff9f1c")}
_MOST_LABELS = 40
_MOST_CURVES = 100
_LEGEND_ROWS = 22
_LONGEST_LABEL = 40


def _axes(ax: Axes | None, height: float, width: float = 9) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it chooses a backend, which a caller with axes may not want

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _label(name: str) -> str:
    """Matplotlib would take what lies between dollar signs for a formula."""
    return shortened(printable(name), _LONGEST_LABEL).replace("$", r"\$")


def _pixels(ax: Axes) -> tuple[int, int]:
    """Cells that fit across and down with pixels to spare, since one that gets none is lost."""
    box = ax.get_window_extent()
    return max(int(box.width / 2.5), 2), max(int(box.height / 1.5), 1)


def _step_edges(steps: NDArray[np.int64] | list[int], width: int) -> NDArray[np.float64]:
    """Each column reaches to the next."""
    last = max(float(np.median(np.diff(steps))), width) if len(steps) > 1 else width
    return np.append(np.asarray(steps, np.float64) - 0.5, float(steps[-1]) + last - 0.5)


def _name_steps(ax: Axes) -> None:
    ax.set_xlabel("step")
    ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def _colours(values: NDArray[np.float32]) -> dict[str, Any]:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)]).astype(np.float64)
    least, most = (sizes.min(), sizes.max()) if sizes.size else (1, 1)
    if (values < 0).any():
        norm = colors.SymLogNorm(max(least, most / 1e6), vmin=-most, vmax=most)
        return {"norm": norm, "cmap": "RdBu_r"}
    shades = colormaps["viridis"].with_extremes(under="black")
    return {"norm": colors.LogNorm(least, max(most, 2 * least)), "cmap": shades}


def plot_heatmap(
    reader: Reader, pattern: str, stat: str | None, scope: Scope, ax: Axes | None
) -> Axes:
    viewer = Overviewer(reader)
    across, down = (300, 450) if ax is None else _pixels(ax)
    overview = viewer.overview(pattern, stat, scope, across, down)
    if not overview.steps.size:
        what = "logged numbers" if stat is None else "stored statistics"
        raise BadValueError(f"no name that matches {pattern!r} has {what} in those steps.")
    count = len(overview.names)
    ax = _axes(ax, min(1.6 + 0.18 * count, 8))

    # Names that share a line of pixels show their most extreme value.
    starts = np.arange(0, count, math.ceil(count / _pixels(ax)[1]))
    extreme = overview.extreme(stat)
    low, high = np.fmin.reduceat(extreme, starts), np.fmax.reduceat(extreme, starts)
    values = np.where(-low > high, low, high)
    marks = np.bitwise_or.reduceat(overview.marks, starts)
    grid = _step_edges(overview.steps, overview.width), np.append(starts, count) - 0.5
    style = _colours(values)
    if isinstance(norm := style["norm"], colors.LogNorm) and norm.vmin:  # it hides a zero
        values = np.where(values == 0, norm.vmin / 2, values.astype(np.float64))
    mesh = ax.pcolormesh(*grid, values, **style)
    ax.figure.colorbar(mesh, ax=ax, label=stat or "value")

    for bit, (label, colour) in reversed(_MARK_COLOURS.items()):
        if (marked := marks & bit != 0).any():
            shade = colors.ListedColormap([colour])
            ax.pcolormesh(*grid, np.ma.masked_array(marked, ~marked), cmap=shade)
            ax.plot([], [], "s", color=colour, label=label)
    lines = {name: line for line, name in enumerate(overview.names)}
    rank = min(reader.ranks(), default=0) if scope.rank is None else scope.rank
    alerts = [
        (alert.step, lines[alert.name])
        for alert in reader.alerts()
        if alert.name in lines and alert.mode == overview.mode and rank in (alert.rank, "all")
    ]
    if alerts:
        ax.plot(*np.transpose(alerts), "o", color="white", mec="black", label="alert")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)

    labelled = range(0, count, math.ceil(count / _MOST_LABELS))
    ax.set_yticks(labelled, [_label(overview.names[line]) for line in labelled], fontsize="small")
    ax.set(xlim=grid[0][[0, -1]], ylim=(count - 0.5, -0.5))
    _name_steps(ax)
    return ax


def plot_curves(
    reader: Reader, pattern: str, stat: str | None, scope: Scope, ax: Axes | None
) -> Axes:
    outlines = {}
    for name in scope.names_with_curves(reader, pattern, numbers=stat is None):
        found = outline(reader, name, [] if stat is None else [stat], scope, 1000)
        if found.curves[0][0].size:
            outlines[name] = found
        if len(outlines) > _MOST_CURVES:
            raise BadValueError(
                f"more than {_MOST_CURVES} names match {pattern!r}. Narrow it, or use plot_heatmap."
            )
    if not outlines:
        what = "logged numbers. For a tensor, name a statistic" if stat is None else "statistics"
        raise BadValueError(f"in those steps, no name that matches {pattern!r} has {what}.")

    ax = _axes(ax, 4, 6.5 + 2.5 * math.ceil(len(outlines) / _LEGEND_ROWS))
    if len(outlines) > 10:  # the default colours would repeat; these go with the layers' order
        ax.set_prop_cycle(color=colormaps["turbo"](np.linspace(0.05, 0.95, len(outlines))).tolist())
    by_layer = sorted(outlines.items(), key=lambda item: in_layer_order(item[0]))
    for name, ([(steps, values)], marked, _) in by_layer:
        # The legend passes over a label that begins with an underscore.
        label = " " * name.startswith("_") + _label(name)
        (line,) = ax.plot(steps, values, ".-" if steps.size < 50 else "-", lw=1.2, label=label)
        if marked:
            on_top: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(marked, [1] * len(marked), "x", color=line.get_color(), **on_top)
    if any(found.marked_steps for found in outlines.values()):
        ax.plot([], [], "x", color="gray", label="not finite")
    columns = math.ceil(len(outlines) / _LEGEND_ROWS)
    ax.legend(
        fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, frameon=False
    )
    ax.set_ylabel(stat or "value")
    ax.grid(alpha=0.25)
    _name_steps(ax)
    return ax


def plot_histograms(reader: Reader, name: str, scope: Scope, ax: Axes | None) -> Axes:
    history = histogram_history(reader, name, scope)
    ax = _axes(ax, 4)
    shares = np.ma.masked_less_equal(history.shares, 0)
    norm = colors.LogNorm(min(history.shares[history.shares > 0].min(initial=1), 0.01), 1)
    mesh = ax.pcolormesh(_step_edges(history.steps, 1), history.edges, shares, norm=norm)
    ax.figure.colorbar(mesh, ax=ax, label="share of the finite values")
    marked = [step for step, bad in zip(history.steps, history.non_finite, strict=True) if bad]
    on_top: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
    ax.plot(
        marked, [1] * len(marked), "x", color=_MARK_COLOURS[NAN][1], label="not finite", **on_top
    )
    if marked:
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    places, labels = zip(*history.ticks(), strict=True)
    ax.set_yticks(places, labels)
    ax.set_title(_label(name))
    _name_steps(ax)
    return ax
