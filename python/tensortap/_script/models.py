"""Finds the models that a script's optimizers train, and names for them."""

import gc
import sys
from types import FrameType

from torch import nn

from tensortap._torch import compat
from tensortap._torch.structure import unwrap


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
