"""What an adapter works with."""

import gc
import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from tensortap._recorder_ext import Session, set_default_place
from tensortap._torch.compat import patches
from tensortap._torch.state.gradients import Gradients
from tensortap._torch.state.layout import Layout
from tensortap._torch.state.passes import Passes
from tensortap._torch.structure import Structure, unwrap


@dataclass(slots=True)
class Fitting:
    session: Session
    structure: Structure
    layout: Layout
    gradients: Gradients
    passes: Passes
    #: Goes around a framework's whole update. It is given the innermost optimizers, the names of
    #: the parameters, whose gradients are complete, and the scale of the loss.
    update: Callable[[list[Optimizer], list[str], float | Tensor], AbstractContextManager[None]]
    undo: ExitStack = field(default_factory=ExitStack)

    def around(
        self, owner: object, name: str, context: Callable[..., AbstractContextManager[object]]
    ) -> None:
        """Runs each call of a method within `context(*args)`, whose failure is only a warning."""
        shield = self.session.shield

        def wrap(method: Callable[..., object]) -> Callable[..., object]:
            def call(*args: object, **kwargs: object) -> object:
                entered = ExitStack()
                shield(lambda: entered.enter_context(context(*args)))
                try:
                    return method(*args, **kwargs)
                finally:
                    shield(entered.close)

            return call

        self.undo.callback(patches.replace(owner, name, wrap))

    def note_tensor_parallel(self, ranks: list[int]) -> None:
        """These ranks get the same batch, so a plain activation may be the same on all of them."""
        if len(ranks) > 1:
            set_default_place(json.dumps({"peers": min(ranks)}))
            self.undo.callback(set_default_place, "")

    def wrappers(self, kind: type) -> list[Any]:
        """Those of that class in the model and around it, which a trainer keeps to itself."""
        root = self.structure.root
        found = [each for each in self.structure.wrappers if isinstance(each, kind)]
        if not any(unwrap(each) is root for each in found):
            found += [each for each in instances(kind) if _contains(each, root)]
        return found


def imported(module: str, name: str) -> Any:
    """None unless the user's program has imported that module."""
    return getattr(sys.modules.get(module), name, None)


def instances(kind: type) -> list[Any]:
    """Takes a pass over all of Python's objects."""
    kinds = [kind]
    for each in kinds:
        kinds += each.__subclasses__()
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]


def _contains(wrapper: Any, module: object) -> bool:
    return "_modules" in vars(wrapper) and any(each is module for each in wrapper.modules())
