"""What a reducer other than statistics and histograms has made of a tensor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True, eq=False)
class Summary:
    """The named statistics of one reducer, for the whole tensor or for each index."""

    kind: str
    dims: tuple[int, ...]
    """The tensor's dimensions that the statistics run along."""
    statistics: dict[str, NDArray[np.float64]]
    """Each has a dimension for each of `dims`. `series` gives `value` if none is named."""
