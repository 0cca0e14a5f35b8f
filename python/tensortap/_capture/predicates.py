"""Lets a Python function be a `param_filter`."""

import inspect
import json
from collections.abc import Callable

from tensortap import _recorder_ext

#: One for each attached model, oldest first. It gives the parameter of a name, or None.
parameter_lookups: list[Callable[[str], object | None]] = []


def _takes_parameter(test: Callable[..., object]) -> bool:
    try:
        inspect.signature(test).bind("name")
    except TypeError:
        return True
    except ValueError:  # a built-in without a signature
        pass
    return False


def _parameter_named(name: str) -> object | None:
    for look_up in reversed(parameter_lookups):
        if (parameter := look_up(name)) is not None:
            return parameter
    return None


def as_setting(test: Callable[..., object]) -> object:
    """What stands for `test(name)` or `test(name, parameter)` in the settings."""

    def on_parameters(name: str) -> bool:
        parameter = _parameter_named(name)
        return parameter is not None and bool(test(name, parameter))

    def on_names(name: str) -> bool:
        return bool(test(name))

    return json.loads(
        _recorder_ext.predicate(on_parameters if _takes_parameter(test) else on_names)
    )
