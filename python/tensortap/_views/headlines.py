"""The few curves that a view shows first: the loss, the learning rate and the gradient norm."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._reading.scope import Scope
from tensortap._views.overview import Outline, Overviewer

_ROLES = ("loss", "learning_rate", "grad_norm")


def headline_names(names: Iterable[str]) -> dict[str, str]:
    """For each role that some name has, the plainest such name."""
    found: dict[str, str] = {}
    for name in sorted(names, key=len):
        found.setdefault(_reader_ext.headline_role(name), name)
    return {role: found[role] for role in _ROLES if role in found}


def is_counter(name: str) -> bool:
    """Whether it grows with every step, however healthy the run is."""
    return name.endswith((":step", "num_batches_tracked"))


def gradient_norm(viewer: Overviewer, scope: Scope, buckets: int) -> tuple[Outline, int]:
    """The norm of one rank's `grad/*` together, and how many steps each point stands for.

    A point of several steps adds up each gradient's highest norm in them, so it is an upper bound.
    """
    found = viewer.overview("grad/*", "l2", scope, buckets)
    marks = np.bitwise_or.reduce(found.marks, axis=0)
    norms = np.sqrt(np.nansum(np.square(found.high, dtype=np.float64), axis=0))
    norms[marks != 0] = np.nan
    marked = found.steps[marks != 0].tolist()
    return Outline([(found.steps, norms)], marked, marks[marks != 0].tolist()), found.width


def smoothed(
    steps: NDArray[np.int64], values: NDArray[np.float64], strength: float, points: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Means of the finite values around some steps. At strength 1 each spans a fifth of all."""
    finite = np.isfinite(values)
    steps, values = steps[finite], values[finite]
    places = np.unique(np.linspace(0, len(steps) - 1, min(points, len(steps))).astype(np.int64))
    reach = max(round(strength**2 * len(steps) / 10), 1)
    # Not by running sums: one huge value would drown all that come after it.
    means = [values[max(place - reach, 0) : place + reach + 1].mean() for place in places]
    return steps[places], np.array(means)
