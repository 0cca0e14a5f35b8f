"""The performance page's chart: the time that each way adds to the MLP's step."""

from collections.abc import Sequence
from pathlib import Path

from harness.figures import Figure
from harness.report import grouped, number

_OURS, _PEER, _INK = "#1f6fd0", "#a9b0ba", "#24292f"


def draw(figures: Sequence[Figure], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure as Canvas

    rows: list[Figure | str] = []
    for job, members in grouped(figures, "peers").items():
        rows += [job, *sorted((f for f in members if f.samples), key=lambda f: f.median)]
    # A far slower way would flatten all the other bars, so its own is cut short.
    medians = sorted(row.median for row in rows if isinstance(row, Figure))
    reach = min(medians[-1], 2 * medians[len(medians) * 3 // 4])

    style = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9, "text.color": _INK}
    with mpl.rc_context(style):
        canvas = Canvas(figsize=(9, 0.24 * len(rows) + 0.8), layout="constrained")
        axes = canvas.subplots()
        for y, row in enumerate(rows):
            if isinstance(row, str):
                continue
            end, (low, high) = min(row.median, reach), row.quartiles
            axes.barh(y, end - 1, 0.7, 1, color=_OURS if row.label == "tensortap" else _PEER)
            text = f"  {number(row.median)}x"
            if row.median > reach:
                text += " (cut short)"
            else:
                end = min(high, reach)
                axes.plot([low, end], [y, y], color=_INK, linewidth=0.8)
            axes.text(end, y, text, va="center")
        labels = [row if isinstance(row, str) else row.label.replace("`", "") for row in rows]
        axes.set_yticks(range(len(rows)), labels)
        for label, row in zip(axes.get_yticklabels(), rows, strict=True):
            label.set_fontweight("bold" if isinstance(row, str) else "normal")
        axes.set(xlim=(1, 1 + 1.3 * (reach - 1)), ylim=(len(rows) - 0.4, -0.6))
        axes.set_xlabel("MLP step time against no capture: median and quartiles")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right"]].set_visible(False)
        path.parent.mkdir(parents=True, exist_ok=True)
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
