"""The record `__call__/<module>`: what `replay` needs of one call, beside its tensors.

Its bytes are a JSON object, a zero byte, and the states of the random generators. Nothing is
pickled, so reading a run executes none of its content.
"""

import dataclasses
import enum
import json
import sys
from collections import namedtuple
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from types import SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor

PREFIX = "__call__/"
_DEEPEST = 8
_LONGEST = 1000  # items or letters


@dataclass(slots=True)
class CallState:
    #: As `describe` gives them.
    args: list[Any]
    kwargs: dict[str, Any]
    #: The module's own plain attributes, `training` among them.
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The dtype and shape of each own buffer. Its bytes are the record `__call__/<module>:<key>`.
    buffers: dict[str, tuple[str, list[int]]] = field(default_factory=dict)
    grad_enabled: bool = True
    #: The dtype for each type of device on which autocast was on.
    autocast: dict[str, str] = field(default_factory=dict)
    #: The file, line, function and code that made the call.
    caller: tuple[str, int, str, str] | None = None
    random: dict[str, bytes] = field(default_factory=dict)  # by device

    def pack(self) -> bytearray:
        head = {key: getattr(self, key) for key in self.__slots__}
        head["random"] = {device: len(state) for device, state in self.random.items()}
        return bytearray().join([json.dumps(head).encode(), b"\0", *self.random.values()])

    @classmethod
    def unpack(cls, packed: bytes) -> "CallState":
        text, _, states = packed.partition(b"\0")
        head = json.loads(text)
        for device, size in head["random"].items():
            head["random"][device], states = states[:size], states[size:]
        return cls(**{key: head[key] for key in cls.__slots__})


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_of(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def is_plain(value: object) -> bool:
    """Whether JSON holds it as it is."""
    if type(value) is str:
        return len(value) <= _LONGEST
    return value is None or type(value) in (bool, int, float)


def _path(value: object) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def describe(value: Any, tensor: Callable[[Tensor], Any], depth: int = 0) -> Any:
    """An argument as JSON: itself if it is plain, and otherwise a list that begins with its kind.
    `tensor` describes those."""

    def inner(child: object) -> Any:
        return describe(child, tensor, depth + 1)

    if is_plain(value):
        return value
    if isinstance(value, Tensor):
        return tensor(value)
    if isinstance(value, torch.dtype):
        return ["dtype", dtype_name(value)]
    if isinstance(value, torch.device):
        return ["device", str(value)]
    if isinstance(value, enum.Enum):
        return ["enum", _path(value), value.name]
    is_numpy_number = type(value).__module__ == "numpy" and getattr(value, "shape", None) == ()
    if is_numpy_number and is_plain(value.item()):
        return value.item()
    if depth < _DEEPEST:
        if isinstance(value, slice):
            return ["slice", [inner(value.start), inner(value.stop), inner(value.step)]]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            fields = dict(zip(value._fields, map(inner, value), strict=True))
            return ["namedtuple", _path(value), fields]
        if isinstance(value, tuple | list) and len(value) <= _LONGEST:
            return ["list" if isinstance(value, list) else "tuple", [*map(inner, value)]]
        if isinstance(value, Mapping) and len(value) <= _LONGEST:
            return ["dict", [[inner(key), inner(child)] for key, child in value.items()]]
        if hasattr(type(value), "__dataclass_fields__"):
            keys = [each.name for each in dataclasses.fields(value)]
            return ["dataclass", _path(value), {k: inner(getattr(value, k, None)) for k in keys}]
    return ["unkept", type(value).__qualname__]


def _loaded_class(path: str) -> Any:
    """It imports nothing, since the path comes from the run."""
    module, _, name = path.partition(":")
    found = reduce(lambda at, key: getattr(at, key, None), name.split("."), sys.modules.get(module))
    return found if isinstance(found, type) else object


def rebuild(described: Any, other: Callable[..., Any]) -> Any:
    """The argument again. `other(kind, *details)` stands in for tensors, devices and `unkept`."""
    match described:
        case ["dtype", name]:
            return dtype_of(name)
        case ["enum", path, name]:
            kind = _loaded_class(path)
            members = kind.__members__ if issubclass(kind, enum.Enum) else {}
            return members[name] if name in members else other("unkept", path.partition(":")[2])
        case ["slice", items]:
            return slice(*(rebuild(item, other) for item in items))
        case ["list" | "tuple" as kind, items]:
            return (list if kind == "list" else tuple)(rebuild(item, other) for item in items)
        case ["dict", items]:
            return {rebuild(key, other): rebuild(item, other) for key, item in items}
        case ["namedtuple", path, fields]:
            kind = _loaded_class(path)
            if not issubclass(kind, tuple) or getattr(kind, "_fields", None) != tuple(fields):
                kind = cast(Any, namedtuple)("Argument", fields)
            return tuple.__new__(kind, [rebuild(item, other) for item in fields.values()])
        case ["dataclass", path, fields]:
            kind = _loaded_class(path)
            is_known = hasattr(kind, "__dataclass_fields__")
            value = object.__new__(kind) if is_known else SimpleNamespace()
            for key, item in fields.items():
                object.__setattr__(value, key, rebuild(item, other))
            return value
        case [*details]:
            return other(*details)
    return described
