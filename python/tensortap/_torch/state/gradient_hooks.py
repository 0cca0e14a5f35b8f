"""Notes which parameters get a gradient, and in which order."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tensortap._torch import compat


class GradientHooks:
    def __init__(self) -> None:
        #: The hooks put their parameters here by name, without running Python code.
        self.reached: dict[str, Tensor | None] = {}
        self._hooks: dict[str, tuple[Tensor, RemovableHandle]] = {}
        self._identities: dict[str, int] = {}

    def hook(self, parameters: Mapping[str, Tensor]) -> None:
        """Hooks these parameters and no others."""
        for name, (parameter, handle) in list(self._hooks.items()):
            if parameters.get(name) is not parameter:
                handle.remove()
                del self._hooks[name], self._identities[name]
        for name, parameter in parameters.items():
            if name not in self._hooks and (nn.parameter.is_lazy(parameter) or parameter.is_leaf):
                note = partial(self.reached.__setitem__, name)
                self._hooks[name] = (
                    parameter,
                    compat.autograd.on_gradient_accumulated(parameter, note),
                )
                self._identities[name] = compat.autograd.identity(parameter)

    def follow_swaps(self) -> list[str]:
        """Revives the hooks that `torch.utils.swap_tensors` has cut off, and says whose."""
        swapped = []
        for name, (parameter, _) in self._hooks.items():
            if (identity := compat.autograd.identity(parameter)) != self._identities[name]:
                self._identities[name] = identity
                swapped.append(name)
                compat.autograd.rearm_gradient_hooks(parameter)
        return swapped
