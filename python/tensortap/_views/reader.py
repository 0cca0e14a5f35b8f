"""The Reader that users get: the questions about a run, and data sets, tables and pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import BadValueError
from tensortap._extras import require
from tensortap._reading import reader
from tensortap._reading.arguments import Rank, as_count, as_size, as_text
from tensortap._reading.row_layout import find_rows
from tensortap._reading.scope import Scope

if TYPE_CHECKING:
    import dask.array
    import dask.dataframe
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from tensortap._reading.rows import Rows


class Reader(reader.Reader):
    __doc__ = reader.Reader.__doc__

    def rows(
        self,
        names: str | Sequence[str],
        *,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        buffer: int | str = "1GiB",
        row_dims: int | None = None,
        start: int | None = None,
        stop: int | None = None,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        split: tuple[int, int] | None = None,
    ) -> "Rows":
        """The rows that are stored now, as a PyTorch data set of `{name: tensor}` batches.

        A row is one position of the first `row_dims` dimensions: by default all but the last of the
        name that has the most. A pass gives each row of every mode, step, call and rank once. It is
        shared out among DataLoader workers and among distributed ranks, or as `split` says, which
        is this process's number and the number of processes.
        """
        from tensortap._reading.rows import Rows

        listed = [as_text("names", each) for each in ([names] if isinstance(names, str) else names)]
        if not listed:
            raise BadValueError("names is empty. Name the tensors whose rows go together.")
        if split is not None and not as_count("split[0]", split[0]) < as_count(
            "split[1]", split[1]
        ):
            raise BadValueError(f"split is {split}, but its first number must be below its second.")
        dimensions = None if row_dims is None else as_count("row_dims", row_dims)
        return Rows(
            self,
            find_rows(self, listed, Scope(start, stop, mode, rank), call, dimensions),
            batch_size=as_count("batch_size", batch_size, 1),
            shuffle=bool(shuffle),
            seed=as_count("seed", seed),
            buffer=as_size("buffer", buffer),
            split=split,
        )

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
        row_dims: int | None = None,
    ) -> tuple[NDArray[np.int64], "dask.array.Array"]:
        """The steps, and what `load` gives for them as a lazy array with a chunk for each.

        Batches of unequal shapes, or any with `row_dims`, are joined as `rows` joins them. The
        array is then `[rows, ...]`, and the steps are those of each row.
        """
        require("`to_dask_array`", "dask", "dask")
        from tensortap._reading import lazy

        dimensions = None if row_dims is None else as_count("row_dims", row_dims)
        return lazy.array(self, name, Scope(start, stop, mode, rank), call, dimensions)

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
