"""Capture a PyTorch trainer's tensors cheaply, and read them from any process."""

from importlib import import_module
from typing import TYPE_CHECKING

from tensortap._errors import BadValueError, CaptureWarning, DamageError, Error, NoRunError

if TYPE_CHECKING:
    from tensortap._reading import *  # noqa: F403
    from tensortap._recorder import *  # noqa: F403
    from tensortap._replay import *  # noqa: F403
    from tensortap._views.reader import Reader as Reader

__version__ = "0.2.0"

# Each side loads on first use, so that a trainer loads no HDF5 and a reader no PyTorch.
_SIDES = {
    "_recorder": (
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
    ),
    "_reading": (
        "Alert",
        "Fingerprint",
        "Gap",
        "Histogram",
        "RankStatus",
        "Record",
        "Stats",
        "Status",
        "diagnose",
        "diff",
        "Trigger",
    ),
    "_views.reader": ("Reader",),
    "_replay": ("replay",),
}

__all__ = ["BadValueError", "CaptureWarning", "DamageError", "Error", "NoRunError"]
__all__ += [name for names in _SIDES.values() for name in names]


def __getattr__(name: str) -> object:
    for side, names in _SIDES.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"{__name__}.{side}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
