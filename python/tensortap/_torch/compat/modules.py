"""A module's members, wrappers and calls."""

from typing import Any

from torch import nn

STAND_IN = "_compiled_call_impl"
#: The submodule in which each wrapper keeps the model's own module, by its package and class.
_WRAPPED = {
    ("torch", "OptimizedModule"): "_orig_mod",
    ("torch", "ActivationWrapper"): "_checkpoint_wrapped_module",
    ("torch", "FullyShardedDataParallel"): "_fsdp_wrapped_module",
    ("torch", "DistributedDataParallel"): "module",
    ("torch", "DataParallel"): "module",
    ("deepspeed", "DeepSpeedEngine"): "module",
    ("megatron", "DistributedDataParallel"): "module",
    ("megatron", "Float16Module"): "module",
}


def wrapped_module(module: nn.Module) -> nn.Module | None:
    for kind in type(module).__mro__:
        if key := _WRAPPED.get((kind.__module__.partition(".")[0], kind.__name__)):
            return module._modules.get(key)
    return None


def members(module: nn.Module) -> tuple[Any, Any, Any]:
    """The live mappings of a module's own submodules, parameters and buffers."""
    return module._modules, module._parameters, module._buffers


def is_built(module: nn.Module) -> bool:
    """False until Module.__init__ has run."""
    return "_modules" in vars(module)


def is_compiled(module: nn.Module) -> bool:
    """Whether `torch.compile` has returned it, or its `compile` has been called."""
    return type(module).__name__ == "OptimizedModule" or vars(module).get(STAND_IN) is not None


def can_intercept() -> bool:
    return STAND_IN in vars(nn.Module) and hasattr(nn.Module, "_call_impl")


def set_interceptor(interceptor: object) -> None:
    setattr(nn.Module, STAND_IN, interceptor)
