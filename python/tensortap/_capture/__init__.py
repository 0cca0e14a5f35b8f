"""The trainer's side: the Recorder and its listeners."""

from tensortap._capture.listeners import (
    HistogramListener,
    Listener,
    NormListener,
    StatsListener,
    TensorListener,
    WindowListener,
)
from tensortap._capture.recorder import Recorder
from tensortap._capture.shortcuts import log, tap, watch

__all__ = [
    "HistogramListener",
    "Listener",
    "NormListener",
    "Recorder",
    "StatsListener",
    "TensorListener",
    "WindowListener",
    "log",
    "tap",
    "watch",
]
