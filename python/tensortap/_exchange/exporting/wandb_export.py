"""Sends curves and histograms to one Weights & Biases run.

docs/internals/export-formats.md has the keys.
"""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import wandb

from tensortap._errors import BadValueError, Error
from tensortap._exchange.escaping import Labels
from tensortap._exchange.exporting.charts import send
from tensortap._exchange.exporting.options import ExportOptions
from tensortap._exchange.exporting.points import Bins, Point
from tensortap._exchange.exporting.selection import Selection

# The client's own step can only rise, and ours returns with each mode, rank and restart.
_STEP = "tensortap/step"
_MOST_BINS = 64  # the client's default


def _histogram(bins: Bins) -> Any:
    edges, counts = bins
    starts = np.arange(0, counts.size, math.ceil(counts.size / _MOST_BINS))
    joined = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    return wandb.Histogram(np_histogram=joined)


class _Charts:
    def __init__(self, run: Any, main: tuple[str, int]) -> None:
        self._run = run
        self._main = main
        self._labels = Labels()

    def add(self, mode: str, rank: int, points: list[Point]) -> None:
        prefix = "" if (mode, rank) == self._main else f"{self._labels.of(mode, rank)}/"
        row: dict[str, Any] = {}
        for point in points:
            row |= {prefix + tag: number for tag, number in point.numbers.items()}
            row |= {prefix + tag: _histogram(bins) for tag, bins in point.histograms.items()}
        self._run.log(row | {_STEP: points[0].step})

    def flush(self) -> None:
        """The client sends by itself."""


def write(selection: Selection, options: ExportOptions) -> list[Path]:
    if options.out.exists() and not options.out.is_dir():
        raise BadValueError(f"{options.out} is a file. Give a folder for the wandb client's files.")
    options.out.mkdir(parents=True, exist_ok=True)
    # This process is not the trainer, so its output, code and machine say nothing of the run.
    settings = wandb.Settings(
        console="off",
        disable_git=True,
        save_code=False,
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
    )
    reader = selection.reader
    try:
        with wandb.init(
            dir=options.out,
            name=os.environ.get("WANDB_NAME", reader.path.name),
            config=reader.meta,
            reinit="create_new",
            settings=settings,
        ) as run:
            run.define_metric(_STEP, hidden=True)
            run.define_metric("*", step_metric=_STEP)
            folder = Path(run.dir).parent
            send(selection, _Charts(run, selection.main))
    except wandb.Error as error:
        raise Error(f"Weights & Biases refused the export: {error}") from error
    return [folder]
