"""The Reader that users get, which adds tables and pictures to the questions about a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tensortap._reading import reader
from tensortap._reading.arguments import Rank
from tensortap._reading.scope import Scope
from tensortap._views.extras import require

if TYPE_CHECKING:
    import dask.array
    import dask.dataframe
    from matplotlib.axes import Axes
    from pandas import DataFrame


class Reader(reader.Reader):
    __doc__ = reader.Reader.__doc__

    def to_pandas(
        self,
        pattern: str = "*",
        stat: str | Sequence[str] | None = None,
        start: int | None = None,
        stop: int | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
    ) -> "DataFrame":
        """Each matching name's `series`, in columns `name`, `step`, and `value` or each `stat`.

        If some are vectors, each element has a row, and the column `index` says which it is.
        """
        require("`to_pandas`", "notebook", "pandas")
        from tensortap._reading import frames

        return frames.to_pandas(self, pattern, stat, Scope(start, stop, mode, rank))

    def to_dask_array(
        self,
        name: str,
        start: int | None = None,
        stop: int | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
    ) -> tuple[NDArray[np.int64], "dask.array.Array"]:
        """The steps, and what `load` gives for them as a lazy array with a chunk for each."""
        require("`to_dask_array`", "dask", "dask")
        from tensortap._reading import lazy

        return lazy.array(self, name, Scope(start, stop, mode, rank), call)

    def to_dask_frame(
        self,
        pattern: str = "*",
        stat: str | Sequence[str] | None = None,
        start: int | None = None,
        stop: int | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
    ) -> "dask.dataframe.DataFrame":
        """`to_pandas` as a lazy frame with a partition for each name."""
        require("`to_dask_frame`", "dask")
        from tensortap._reading import lazy

        return lazy.frame(self, pattern, stat, Scope(start, stop, mode, rank))

    def plot_heatmap(
        self,
        pattern: str = "*",
        stat: str | None = "absmax",
        start: int | None = None,
        stop: int | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draws the matching names, in the order of execution, by steps. Extremes are kept."""
        require("Plotting", "notebook", "matplotlib")
        from tensortap._views import plots

        return plots.plot_heatmap(self, pattern, stat, Scope(start, stop, mode, rank), ax)

    def plot_curves(
        self,
        pattern: str,
        stat: str | None = None,
        start: int | None = None,
        stop: int | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draws each matching name's `series`, with crosses where values were not finite."""
        require("Plotting", "notebook", "matplotlib")
        from tensortap._views import plots

        return plots.plot_curves(self, pattern, stat, Scope(start, stop, mode, rank), ax)

    def plot_histograms(
        self,
        name: str,
        start: int | None = None,
        stop: int | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draws the name's histogram over time, from its tensors if only those were stored."""
        require("Plotting", "notebook", "matplotlib")
        from tensortap._views import plots

        return plots.plot_histograms(self, name, Scope(start, stop, mode, rank), ax)
