"""Names the tensors inside a module's inputs and outputs. torch.compile traces this code too."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torch import Tensor

_DEEPEST = 8  # also what ends a cycle


def tensor_parts(value: Any, suffix: str = "", depth: int = 0) -> list[tuple[str, Tensor]]:
    """Each tensor in `value`, after the suffix of its name: "", ":0", ":logits", ":1:0"."""
    if isinstance(value, Tensor):
        return [(suffix, value)]
    if value is None or depth == _DEEPEST:
        return []
    children: list[tuple[object, object]]
    if isinstance(value, (tuple, list)):
        children = list(enumerate(value))
    elif isinstance(value, (dict, Mapping)):
        children = list(value.items())
    elif hasattr(type(value), "__dataclass_fields__"):
        fields = dataclasses.fields(value)
        children = [(field.name, getattr(value, field.name, None)) for field in fields]
    else:
        return []
    parts = []
    for key, child in children:
        if not isinstance(child, (int, float, str)):
            parts.extend(tensor_parts(child, f"{suffix}:{key}", depth + 1))
    return parts


def input_parts(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Tensor]]:
    """By position or keyword, unless only one argument holds tensors."""
    arguments: list[tuple[object, object]] = [*enumerate(args), *kwargs.items()]
    holders = [(key, value) for key, value in arguments if tensor_parts(value)]
    if len(holders) == 1:
        return tensor_parts(holders[0][1])
    return [part for key, value in holders for part in tensor_parts(value, f":{key}")]
