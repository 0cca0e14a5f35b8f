"""Says what a call of one of a model's modules means, when no other of them is running."""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType

import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList

from tensortap._torch.structure import unwrap


def is_container(module: nn.Module) -> bool:
    """Whether it has no `forward`, as a ModuleDict has none."""
    return inspect.getattr_static(module, "forward", None) is nn.Module.forward


@dataclass(slots=True, frozen=True)
class EntryModule:
    module: nn.Module
    #: Those that hold it, outermost first, without containers.
    holders: tuple[nn.Module, ...]
    #: Whether its call is one of the whole model: it is the root, or what wrappers generate with.
    is_whole: bool
    #: Whether scripts commonly call it alone: it is directly inside the model or a whole one.
    is_main_part: bool

    def mode(self, root: nn.Module) -> str:
        """That of the model which it is a part of, whatever a frozen part says itself."""
        model = self.holders[0] if self.holders else self.module
        # One of several models may be in eval mode only to pass gradients on, as a critic does.
        trains = model.training or (model is not root and root.training and torch.is_grad_enabled())
        return "train" if trains else "validate"

    def direct_forward(self) -> FrameType | None:
        """The outermost running `forward` of a holder, which was then called without hooks."""
        codes = {_code_of_forward(holder): holder for holder in self.holders}
        found, frame = None, sys._getframe().f_back
        while frame is not None:
            holder, code = codes.get(frame.f_code), frame.f_code
            if holder is not None and code.co_argcount:
                found = frame if frame.f_locals.get(code.co_varnames[0]) is holder else found
            frame = frame.f_back
        return found


def _code_of_forward(module: nn.Module) -> CodeType | None:
    forward = inspect.getattr_static(type(module), "forward")
    return getattr(inspect.unwrap(forward), "__code__", None)


def _count_parameters(module: nn.Module) -> int:
    return sum(1 for _ in module.parameters())


def entry_modules(root: nn.Module) -> dict[int, EntryModule]:
    """By id. Those without parameters are left out: a metric or a loss begins no step."""

    def visit(module: nn.Module, holder: EntryModule | None) -> Iterator[EntryModule]:
        if not is_container(module):
            generates = hasattr(type(module), "generate") and _count_parameters(module) == total
            holders = (*holder.holders, holder.module) if holder else ()
            is_main_part = holder is not None and (holder.is_whole or not holder.holders)
            holder = EntryModule(module, holders, module is root or generates, is_main_part)
            yield holder
        for child in map(unwrap, module.children()):
            has_parameters = next(child.parameters(), None) is not None
            # To read a parametrized weight calls a module too.
            if has_parameters and not isinstance(child, ParametrizationList):
                yield from visit(child, holder)

    total = _count_parameters(root)
    found: dict[int, EntryModule] = {}
    for entry in visit(root, None):
        found.setdefault(id(entry.module), entry)
    return found
