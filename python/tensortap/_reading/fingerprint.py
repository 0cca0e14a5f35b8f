"""Enough of a tensor to compare it with another run's."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """It depends on where each value is in the tensor, and not on the strides."""

    hash: int
    """Of the bits."""
    count: int
    nonfinite: int
    """These are in the hash, and count as 0 in the norm and the sketch."""
    norm: float
    sketch: tuple[float, ...] = field(repr=False)
    """Sums of the values, each with a sign that is drawn from its position."""

    def distance(self, other: "Fingerprint") -> float:
        """Estimates the L2 norm of the two tensors' difference, typically to within 10%."""
        return math.dist(self.sketch, other.sketch)
