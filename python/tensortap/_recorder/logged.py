"""Hands what is logged to `_torch` if it is PyTorch's, so that nothing else needs PyTorch."""

import sys
from collections.abc import Mapping
from typing import Any

from tensortap._capture.recording import Recording, Step
from tensortap._capture.values import Log, log_number

#: The default of `log`'s value, which a mapping of names to values has no need of.
NO_VALUE: Any = object()


def named_values(name: str | Mapping[str, object], value: object) -> list[tuple[str, object]]:
    """What a call of `log` means."""
    if isinstance(name, (dict, Mapping)):
        if value is not NO_VALUE:
            raise TypeError("log takes no value with a mapping. Give a step as step=...")
        return list(name.items())
    if value is NO_VALUE:
        raise TypeError("log takes a name and a value, or a mapping of names to values")
    return [(name, value)]


def _is_pytorchs(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, (torch.Tensor, torch.SymInt, torch.fx.Proxy))


def log_value(log: Log, name: str, value: object) -> None:
    if _is_pytorchs(value):
        from tensortap._torch import logged

        logged.log_value(log, name, value)
    else:
        log_number(log, name, value)


def log(recording: Recording, name: str, value: object, step: Step) -> None:
    if _is_pytorchs(value):
        from tensortap._torch import logged

        logged.log(recording, name, value, step)
    else:
        log_number(recording.logger(step), name, value)
