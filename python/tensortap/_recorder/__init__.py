"""What a trainer calls. It joins `_capture` to `_torch`, which it loads on first need."""

from tensortap._capture.listeners import (
    AttentionListener,
    FingerprintListener,
    HistogramListener,
    Listener,
    NormListener,
    StatsListener,
    TensorListener,
    WindowListener,
)
from tensortap._recorder.recorder import Recorder
from tensortap._recorder.shortcuts import log, tap, watch

__all__ = [
    "AttentionListener",
    "FingerprintListener",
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
