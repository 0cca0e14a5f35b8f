"""What a GradScaler did in a step. On a GPU its numbers stay tensors, so that nothing waits."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.amp import GradScaler

from tensortap._recorder_ext import Session
from tensortap._torch import compat
from tensortap._torch.gpu import devices
from tensortap._torch.logged import log_value


def _scale(scaler: GradScaler) -> float | Tensor:
    """In float64, and safe from the scaler's next update."""
    scale = compat.scalers.scale_tensor(scaler)
    if scale is None or not devices.holds(scale):
        return scaler.get_scale()
    if devices.capturing():  # nothing will read it
        return scale
    with compat.tensors.unobserved():
        return scale.to(torch.float64, copy=True).reshape([])


def unscaler(scaler: GradScaler) -> float | Tensor | None:
    """The factor by which the scaler will unscale, to the bit. None while a CUDA graph is being
    captured, whose every replay would repeat the unscaling."""
    scale = _scale(scaler)
    if isinstance(scale, Tensor):
        if devices.capturing():
            return None
        with compat.tensors.unobserved():
            return scale.reciprocal().float()
    with np.errstate(all="ignore"):
        return float(np.float32(1 / np.float64(scale)))


def unscaled(gradient: Tensor, factor: float | Tensor) -> Tensor:
    with torch.no_grad():
        if not isinstance(factor, Tensor):
            return gradient * factor
        factor = factor.to(gradient.device, non_blocking=devices.holds(gradient))
        if gradient.element_size() < 4:  # the factor would be rounded to its type
            return (gradient.float() * factor).to(gradient.dtype)
        return gradient * factor


def widened(tensor: Tensor) -> Tensor:
    """In float32 at least."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def divided(gradient: Tensor, scale: float | Tensor) -> Tensor:
    """As a framework unscales: in float32, where the result does not underflow."""
    with torch.no_grad():
        if isinstance(scale, Tensor):
            scale = scale.to(gradient.device, non_blocking=devices.holds(gradient)).reshape([])
        return widened(gradient) / scale


def as_used_by(optimizer: object, gradient: Tensor) -> Tensor:
    """A fused optimizer gets its gradients scaled, and the scale with them."""
    scale = getattr(optimizer, "grad_scale", None)
    return divided(gradient, scale) if isinstance(scale, Tensor) else gradient


def log_scale(session: Session, scale: float | Tensor) -> None:
    """A framework's own, by which `act_grad/*` is too large."""
    if isinstance(scale, Tensor):
        with compat.tensors.unobserved():
            scale = scale.to(torch.float64, copy=True).reshape([])
    elif scale == 1:
        return
    log_value(partial(session.log, None), "scaler/scale", scale)


def _overflowed(flags: list[Tensor]) -> int | Tensor:
    if not all(map(devices.holds, flags)):
        return int(any(flag.item() for flag in flags))
    with compat.tensors.unobserved():
        gathered = [flag.to(flags[0].device, non_blocking=True).reshape([]) for flag in flags]
        return torch.stack(gathered).any().long()


class ScalerRound:
    """From a step's beginning, since `update()` changes the scale and forgets the overflow."""

    def __init__(self, scaler: GradScaler) -> None:
        self._captures = devices.times_seen_capturing
        self._scale = _scale(scaler)
        self._checks = compat.scalers.scaler_checks(scaler)

    def log(self, session: Session) -> None:
        flags = [] if self._checks is None else compat.scalers.overflow_flags(self._checks)
        # Flags that were made for a CUDA graph hold nothing until it is replayed.
        if not flags or self._captures != devices.times_seen_capturing:
            return
        log = partial(session.log, None)
        log_value(log, "scaler/scale", self._scale)
        log_value(log, "scaler/skipped", _overflowed(flags))
