"""What the writer found wrong in a run."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Alert:
    """The first record that showed a trouble. It stands for the names that followed it too."""

    type: str
    """`nonfinite`, `spike`, `exploding_gradient`, `vanishing_gradient`, `dead_units` or
    `near_limit`. Later releases may add to these."""
    name: str
    mode: str
    step: int
    call: int
    rank: int
    attempt: int
    ns_since_epoch: int
    message: str
    """For people. It begins with the name."""
    names: int
    """How many names it stands for so far, its own included."""
    last_step: int
    """Where the last of them joined."""

    def __str__(self) -> str:
        return f"step {self.step}, rank {self.rank}: {self.message}"
