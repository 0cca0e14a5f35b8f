"""Why the flight recorder kept a window."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Trigger:
    """An event that asked the flight recorder to keep its window."""

    source: str
    """`alert`, `recorder`, `command`, `exception` or `crash`."""
    reason: str
    step: int | None
    first_step: int | None
    """With `last_step`, the lowest and the highest step that it keeps; None if it keeps none."""
    last_step: int | None
    note: str
    """Why it keeps nothing, or less than the whole window."""
    count: int
    """Itself and the repeats that followed it."""
    ns_since_epoch: int
    rank: int
    attempt: int
