"""Finds the models that a script's optimizers train, and names for them."""

import gc
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

from torch import nn
from torch.optim import Optimizer

from tensortap._torch import compat
from tensortap._torch.structure import unwrap


def trained_by(optimizers: Iterable[Optimizer]) -> set[int]:
    """The ids of their parameters."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return {id(parameter) for group in groups for parameter in group["params"]}


def held_by(module: nn.Module) -> set[int]:
    """The ids of its parameters."""
    return {id(parameter) for parameter in nn.Module.parameters(module)}


def owners(trained: set[int], called: nn.Module | None) -> list[nn.Module]:
    """The outermost modules that between them hold the trained parameters."""
    if called is not None and trained <= held_by(called):
        return [called]
    # By type(), since isinstance() would run the code of every lazy proxy in the process.
    alive = [each for each in gc.get_objects() if issubclass(type(each), nn.Module)]
    alive = [each for each in alive if compat.modules.is_built(each)]
    inner = {id(child) for module in alive for child in module.children()}
    outermost = [module for module in alive if id(module) not in inner]
    if called is not None:
        outermost.append(called)  # gc.freeze() hides objects from the list
    found, missing = [], set(trained)
    for module in sorted(outermost, key=lambda each: -len(held_by(each) & trained)):
        if missing & (held := held_by(module)):
            found.append(module)
            missing -= held
    return found


def entries(model: nn.Module, called: nn.Module | None) -> list[nn.Module]:
    """The modules whose calls begin a step: the model, and its parts if they are called alone."""
    model = unwrap(model)
    parts = [unwrap(called)] if called is not None else []
    parts = [part for part in parts if part is not model and _contains(model, part)]
    if parts or called is None or type(model).forward is nn.Module.forward:
        parts += _callable_parts(model)
    return [model, *{id(part): part for part in parts}.values()]


def _contains(model: nn.Module, part: nn.Module) -> bool:
    return any(module is part for module in model.modules())


def _callable_parts(module: nn.Module) -> Iterator[nn.Module]:
    for child in map(unwrap, module.children()):
        if type(child).forward is nn.Module.forward:
            yield from _callable_parts(child)
        elif held_by(child):
            yield child


def named(models: list[nn.Module]) -> dict[str, nn.Module]:
    """By the script's variables where it has any, else by class, so that every rank agrees."""
    names: dict[int, str] = {}
    frame: FrameType | None = sys._getframe()
    while frame is not None:  # outwards, so that the script's names replace a library's
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "tensortap"):
            for name, value in (*frame.f_locals.items(), *frame.f_globals.items()):
                if name != "self" and issubclass(type(value), nn.Module):
                    names[id(unwrap(value))] = name
        frame = frame.f_back
    result: dict[str, nn.Module] = {}
    for model in models:
        name = stem = names.get(id(unwrap(model)), type(unwrap(model)).__name__)
        while name in result:
            name = f"{stem}{len(result)}" if name == stem else f"{name}_"
        result[name] = model
    return dict(sorted(result.items()))


class Models(nn.Module):
    """Several models as one. An nn.ModuleDict would refuse names such as `train` and `items`."""

    def __init__(self, models: dict[str, nn.Module]) -> None:
        super().__init__()
        compat.modules.members(self)[0].update(models)
