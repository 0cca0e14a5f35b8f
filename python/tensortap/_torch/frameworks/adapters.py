"""Fits a model's layout to the frameworks that train it."""

from collections.abc import Callable

from tensortap._torch import compat
from tensortap._torch.frameworks import deepspeed, fsdp1, fsdp2, megatron, pipelining
from tensortap._torch.frameworks.fitting import Fitting

_ADAPTERS: dict[str, Callable[[Fitting], None]] = {
    "FSDP1": fsdp1.adapt,
    "FSDP2": fsdp2.adapt,
    "torch.distributed.pipelining": pipelining.adapt,
    "DeepSpeed": deepspeed.adapt,
    "Megatron Core": megatron.adapt,
}


def adapt(fitting: Fitting) -> None:
    for name, adapter in _ADAPTERS.items() if compat.distributed.is_initialized() else ():
        try:
            adapter(fitting)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            # The end of a backward pass then says nothing about the gradients.
            for held in fitting.layout.held.values():
                held.by_autograd = False
            fitting.session.warn_once(
                f"framework {name}",
                f"This version of {name} is not as tensortap expects ({error!r}), so grad/* is "
                "taken only where a torch optimizer receives it unchanged.",
            )
