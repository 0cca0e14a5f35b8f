"""What optimizers keep for each parameter, under the parameter's name."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from tensortap._torch.parts import tensor_parts
from tensortap._torch.state.layout import Layout


def optimizer_state(
    layout: Layout, optimizers: list[Optimizer]
) -> Iterator[tuple[str, Tensor, str]]:
    """Each `optim/*` name with its tensor and its place."""
    for optimizer in optimizers:
        for name, held in layout.held.items():
            for key, value in optimizer.state.get(held.master, {}).items():
                if isinstance(value, int | float):
                    dtype = torch.float64 if isinstance(value, float) else None
                    value = torch.tensor(value, dtype=dtype, device="cpu")
                for part_name, tensor in tensor_parts(value, f"optim/{name}:{key}"):
                    if (held.splits or held.master_span) and _is_elementwise(
                        key, tensor, held.master
                    ):
                        yield part_name, *held.own_part(tensor)
                    else:
                        yield part_name, tensor, ""
        for group in optimizer.param_groups:
            yield from _empty_state(layout, optimizer, group)


def _is_elementwise(key: str, value: object, master: Tensor) -> bool:
    return key != "step" and isinstance(value, Tensor) and value.shape == master.shape


def _empty_state(
    layout: Layout, optimizer: Optimizer, group: dict[str, Any]
) -> Iterator[tuple[str, Tensor, str]]:
    """An optimizer keeps nothing for a parameter whose elements are all on other ranks. Theirs
    have the same keys as the rest of the group."""
    sample = next((each for each in group["params"] if optimizer.state.get(each)), None)
    if sample is None:
        return
    for name in layout.names_in([group]):
        held = layout.held[name]
        if (
            held.has_no_elements()
            and held.parameter.requires_grad
            and not optimizer.state.get(held.master)
        ):
            for key, value in optimizer.state[sample].items():
                if _is_elementwise(key, value, sample):
                    yield f"optim/{name}:{key}", *held.own_part(value)
