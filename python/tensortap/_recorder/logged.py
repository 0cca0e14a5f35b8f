"""Hands what is logged to `_torch` if it is PyTorch's, so that nothing else needs PyTorch."""

import sys

from tensortap._capture.recording import Recording
from tensortap._capture.values import Log, log_number


def _is_pytorchs(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, (torch.Tensor, torch.SymInt, torch.fx.Proxy))


def log_value(log: Log, name: str, value: object) -> None:
    if _is_pytorchs(value):
        from tensortap._torch import logged

        logged.log_value(log, name, value)
    else:
        log_number(log, name, value)


def log(recording: Recording, name: str, value: object, step: int | None) -> None:
    if _is_pytorchs(value):
        from tensortap._torch import logged

        logged.log(recording, name, value, step)
    else:
        log_number(recording.logger(step), name, value)
