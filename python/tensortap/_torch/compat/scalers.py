"""What a GradScaler keeps to itself."""

from typing import Any

from torch import Tensor


def scaler_checks(scaler: object) -> Any:
    """Where a GradScaler notes overflows. Each `update()` replaces it. None if unknown."""
    return getattr(scaler, "_per_optimizer_states", None)


def overflow_flags(checks: Any) -> list[Tensor]:
    """One for each check that has run, and not zero if it found an overflow."""
    return [flag for state in checks.values() for flag in state["found_inf_per_device"].values()]


def scale_tensor(scaler: object) -> Tensor | None:
    """What `get_scale()` would wait for. None before the first loss is scaled, or if unknown."""
    return getattr(scaler, "_scale", None)
