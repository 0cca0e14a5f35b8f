"""What a GradScaler did in a step."""

import numpy as np
import torch
from torch import Tensor
from torch.amp import GradScaler

from tensortap._capture.pytorch import private
from tensortap._capture.values import log_value
from tensortap._recorder_ext import Session


def unscaler(scaler: GradScaler) -> float:
    """The factor by which the scaler will unscale, to the bit."""
    with np.errstate(all="ignore"):
        return float(np.float32(1 / np.float64(scaler.get_scale())))


def unscaled(gradient: Tensor, factor: float) -> Tensor:
    with torch.no_grad():
        return gradient * factor


class ScalerRound:
    """From a step's beginning, since `update()` changes the scale and forgets the overflow."""

    def __init__(self, scaler: GradScaler) -> None:
        self._scale = scaler.get_scale()
        self._checks = private.scaler_checks(scaler)

    def log(self, session: Session) -> None:
        skipped = None if self._checks is None else private.overflowed(self._checks)
        if skipped is None:
            return

        def log(name: bytes, value: object) -> bool:
            return session.log(None, name, value)

        log_value(log, "scaler/scale", self._scale)
        log_value(log, "scaler/skipped", int(skipped))
