"""Takes `grad/*` at the end of each backward pass, before anything can clip it.

No hook knows which backward is a step's last, so each take is provisional and the next replaces it.
"""

from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tensortap._recorder_ext import Session
from tensortap._torch import compat


class BackwardWatch:
    """Calls `reached(name)` for each hooked parameter that gets a gradient, and `finished()` when
    the outermost backward pass has ended."""

    def __init__(
        self, session: Session, reached: Callable[[str], None], finished: Callable[[], None]
    ) -> None:
        self._shield = session.shield
        self._reached, self._finished = reached, finished
        self._hooks: dict[str, tuple[Tensor, RemovableHandle]] = {}
        self._identities: dict[str, int] = {}
        self._awaited_backward = -1

    def hook(self, parameters: Mapping[str, Tensor]) -> None:
        """Hooks these parameters and no others."""
        for name, (parameter, handle) in list(self._hooks.items()):
            if parameters.get(name) is not parameter:
                handle.remove()
                del self._hooks[name], self._identities[name]
        for name, parameter in parameters.items():
            if name not in self._hooks and (nn.parameter.is_lazy(parameter) or parameter.is_leaf):
                hook = partial(self._shield, self._accumulated, name)
                self._hooks[name] = (
                    parameter,
                    compat.autograd.on_gradient_accumulated(parameter, hook),
                )
                self._identities[name] = compat.autograd.identity(parameter)

    def follow_swaps(self) -> bool:
        """Revives the hooks that `torch.utils.swap_tensors` has cut off. False if none was."""
        swapped = False
        for name, (parameter, _) in self._hooks.items():
            if (identity := compat.autograd.identity(parameter)) != self._identities[name]:
                self._identities[name], swapped = identity, True
                compat.autograd.rearm_gradient_hooks(parameter)
        return swapped

    def await_end(self) -> None:
        """From any hook of a backward pass: has `finished` called at its end."""
        if (backward := compat.autograd.graph_task_id()) != self._awaited_backward:
            self._awaited_backward = backward
            # Queued twice, to come after those that are queued later, as DDP's all-reduce is.
            last = partial(self._shield, self._at_end)
            compat.autograd.after_backward(partial(compat.autograd.after_backward, last))

    def _accumulated(self, name: str, parameter: Tensor) -> None:
        self._reached(name)
        self.await_end()

    def _at_end(self) -> None:
        # A reentrant checkpoint runs a backward pass inside a node of the outer one.
        outer = compat.autograd.running_node()
        following = [node for node, _ in outer.next_functions if node is not None] if outer else []
        if not following:
            self._finished()
            return

        def resume(_: object) -> None:
            for handle in handles:
                handle.remove()
            self._shield(self.await_end)

        handles = [node.register_prehook(resume) for node in following]
