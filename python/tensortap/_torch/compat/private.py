"""Every use of a private PyTorch name, each with a fallback or a clear error."""

import importlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, reduce, wraps
from types import CodeType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tensortap._errors import Error


def _optional(path: str, root: object = torch) -> Any:
    return reduce(lambda owner, name: getattr(owner, name, None), path.split("."), root)


def _required(path: str) -> Any:
    if (found := _optional(path)) is None:
        raise Error(
            f"PyTorch {torch.__version__} has no torch.{path}, which capture needs. Use a "
            "version of PyTorch that tensortap's README names, or a newer tensortap."
        )
    return found


# Autograd

#: Numbers the backward pass under way, and is -1 outside one.
graph_task_id: Callable[[], int] = _required("_C._current_graph_task_id")
#: The autograd node that this thread is running, or None.
running_node: Callable[[], Any] = _required("_C._current_autograd_node")
#: The number that this thread's next autograd node will get.
next_node_number: Callable[[], int] = _required("_C._autograd._get_sequence_nr")
#: Runs a function when the backward pass under way has finished.
after_backward: Callable[[Callable[[], object]], None] = _required(
    "autograd.Variable._execution_engine.queue_callback"
)
_forward_ad_enabled = _required("_C._is_fwd_grad_enabled")


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def recomputing() -> bool:
    """Whether activation checkpointing is running a forward again. Hooks run without grad."""
    return graph_task_id() != -1 and torch.is_grad_enabled()


def inside_autograd_function() -> bool:
    """True in an autograd.Function's forward, which is where reentrant checkpointing runs."""
    return not _forward_ad_enabled() and not torch.is_inference_mode_enabled()


def hook_node(tensor: Tensor, hook: Callable[[Tensor | None], None]) -> None:
    """Like `register_hook`, which would also tie the tensor's later hooks, the user's too, to the
    node that it has now, even after an in-place op."""
    theirs = tensor._backward_hooks
    tensor._backward_hooks = None
    try:
        tensor.register_hook(hook)  # type: ignore[no-untyped-call]
    finally:
        tensor._backward_hooks = theirs


def view_base(tensor: Tensor) -> Tensor | None:
    return tensor._base


def version(tensor: Tensor) -> int:
    """Counts the in-place changes of a tensor and of those that share its memory."""
    return tensor._version


def change_detector(tensor: Tensor) -> Callable[[], bool]:
    """Tells whether `tensor` has since been changed in place, without keeping its memory."""
    with unobserved():
        witness = tensor.detach()  # shares the version counter, which outlasts the next line
        witness.data = witness.new_empty(0)
    before = version(witness)
    return lambda: version(witness) != before


def on_gradient_accumulated(parameter: Tensor, hook: Callable[[Tensor], object]) -> RemovableHandle:
    """Like register_post_accumulate_grad_hook, but also for a parameter that is frozen for now."""
    if parameter._post_accumulate_grad_hooks is None:
        parameter._post_accumulate_grad_hooks = OrderedDict()
    handle = RemovableHandle(parameter._post_accumulate_grad_hooks)
    parameter._post_accumulate_grad_hooks[handle.id] = hook
    return handle


def identity(tensor: Tensor) -> int:
    """Changes when `torch.utils.swap_tensors` gives it another's values and autograd hooks."""
    return int(tensor._cdata)


def rearm_gradient_hooks(parameter: Tensor) -> None:
    """After a swap, which leaves the hooks listed but never called."""
    parameter._post_accumulate_grad_hooks = parameter._post_accumulate_grad_hooks


def scaler_checks(scaler: object) -> Any:
    """Where a GradScaler notes overflows. Each `update()` replaces it. None if unknown."""
    return getattr(scaler, "_per_optimizer_states", None)


def overflow_flags(checks: Any) -> list[Tensor]:
    """One for each check that has run, and not zero if it found an overflow."""
    return [flag for state in checks.values() for flag in state["found_inf_per_device"].values()]


def scale_tensor(scaler: object) -> Tensor | None:
    """What `get_scale()` would wait for. None before the first loss is scaled, or if unknown."""
    return getattr(scaler, "_scale", None)


# Tensors

_without_functorch = _required("_C._DisableFuncTorch")
_GUARDS = [
    _required("_C._DisableTorchDispatch"),
    _required("_C.DisableTorchFunction"),
    _without_functorch,
    torch.no_grad,
]
_functorch = _required("_C._functorch")


class unobserved:
    """Hides Torch ops from autograd, functorch and every mode. Selective checkpointing counts
    the ops that it sees, and would hand the wrong results to backward."""

    def __enter__(self) -> None:
        self._guards = [guard() for guard in _GUARDS]
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *exception: object) -> None:
        while self._guards:
            self._guards.pop().__exit__(None, None, None)


without_autocast: Callable[[], AbstractContextManager[object]] = _required("_C._DisableAutocast")


def without_modes() -> AbstractContextManager[object]:
    """Hides Torch ops from dispatch modes, while tensor subclasses go on working."""
    manager: AbstractContextManager[object] = _required(
        "utils._python_dispatch._disable_current_modes"
    )()
    return manager


def unwrap_tensor(
    tensor: Tensor, hidden: Callable[[], AbstractContextManager[object]] = unobserved
) -> Tensor:
    """What is inside functorch's wrappers, with vmap's dimensions first, or a DTensor's shard."""
    if _functorch.is_batchedtensor(tensor) or _functorch.is_gradtrackingtensor(tensor):
        inner = _functorch.get_unwrapped(tensor)
        values = unwrap_tensor(inner, hidden)
        if not _functorch.is_batchedtensor(tensor):
            return values
        with hidden():
            outer_batches = values.dim() - inner.dim()
            return values.movedim(outer_batches + _functorch.maybe_get_bdim(tensor), outer_batches)
    if isinstance(shard := getattr(tensor, "_local_tensor", None), Tensor):
        return unwrap_tensor(shard, hidden)
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        with without_modes():
            return unwrap_tensor(tensor.trigger_wait(), hidden)  # type: ignore[attr-defined]
    return tensor


def overrides_dispatch(tensor: Tensor) -> bool:
    """Whether a subclass, and not the tensor's memory, decides what its values are."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_fake(tensor: Tensor) -> bool:
    """Whether it only claims to be on its device."""
    return hasattr(tensor, "fake_mode")


def is_zero_tensor(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


# Distributed


def is_dtensor(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "_local_tensor")


def split_factor(placement: Any) -> int | None:
    """Into how many pieces a dimension is cut before each piece is sharded: 1 for a plain Shard,
    more where FSDP2 shards what tensor parallelism has. None for any other placement."""
    if type(placement).__name__ == "_StridedShard":
        return int(placement.split_factor)
    return 1 if type(placement).__name__ == "Shard" else None


def is_sharded_in_mesh_order(dtensor: Tensor) -> bool:
    """Whether its placements apply from left to right, as they do unless it says otherwise."""
    order = _optional("_spec.shard_order", dtensor) or ()
    return all(list(entry.mesh_dims) == sorted(entry.mesh_dims) for entry in order)


def gathered_parameters(module: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
    """The whole parameters that FSDP2 has put into `module` and its submodules for the moment,
    each with the shard that the optimizer knows."""
    if not hasattr(type(module), "_get_fsdp_state"):
        return
    state = module._get_fsdp_state()  # type: ignore[operator]
    groups = getattr(state, "_fsdp_param_groups", None) or [_optional("_fsdp_param_group", state)]
    for group in groups:
        for each in getattr(group, "fsdp_params", ()):
            for key in ("_unsharded_param", "_sharded_post_forward_param"):
                if (gathered := getattr(each, key, None)) is not None:
                    yield gathered, each.sharded_param


# Modules

_STAND_IN = "_compiled_call_impl"
#: The submodule in which each wrapper class keeps the model's own module.
_WRAPPED = {
    "OptimizedModule": "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
}


def wrapped_module(module: nn.Module) -> nn.Module | None:
    for kind in type(module).__mro__:
        if kind.__name__ in _WRAPPED and kind.__module__.startswith("torch."):
            return module._modules.get(_WRAPPED[kind.__name__])
    return None


def members(module: nn.Module) -> tuple[Any, Any, Any]:
    """The live mappings of a module's own submodules, parameters and buffers."""
    return module._modules, module._parameters, module._buffers


def is_built(module: nn.Module) -> bool:
    """False until Module.__init__ has run."""
    return "_modules" in vars(module)


def can_intercept() -> bool:
    return _STAND_IN in vars(nn.Module) and hasattr(nn.Module, "_call_impl")


def set_interceptor(interceptor: object) -> None:
    setattr(nn.Module, _STAND_IN, interceptor)


class _HookTable:
    """Pickles and copies a module's table of hooks without ours."""

    def __init__(self, table: Any) -> None:
        self.table = table
        self.ours: set[int] = set()

    def __call__(self, protocol: int) -> tuple[object, ...]:
        theirs = [item for item in self.table.items() if item[0] not in self.ours]
        return type(self.table), (), None, None, iter(theirs)


def _tables(module: nn.Module) -> Iterator[Any]:
    yield from (module._forward_hooks, module._forward_hooks_always_called)
    yield from (module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs)


def run_first(module: nn.Module, handle: RemovableHandle) -> None:
    """Like `prepend=True`, after which the compiler of PyTorch 2.8 mixes up a module's hooks."""
    hooks = module._forward_pre_hooks
    for key in [key for key in hooks if key != handle.id]:
        hooks[key] = hooks.pop(key)


@contextmanager
def _without_our_hooks(model: nn.Module) -> Iterator[None]:
    tables = [table for module in model.modules() for table in _tables(module)]
    hiders = [vars(table).get("__reduce_ex__") for table in tables]
    saved = [(each, dict(each.table)) for each in hiders if isinstance(each, _HookTable)]
    for each, _ in saved:
        for key in each.ours:
            each.table.pop(key, None)
    try:
        yield
    finally:
        for each, hooks in saved:
            each.table.clear()
            each.table.update(hooks)


@cache
def _hide_from_torchscript() -> None:
    """`torch.jit.script` compiles a module's hooks with it, and would raise at ours."""
    if (create := _optional("jit._recursive.create_script_module")) is None:
        return

    @wraps(create)
    def create_script_module(nn_module: nn.Module, *args: object, **kwargs: object) -> object:
        with _without_our_hooks(nn_module):
            return create(nn_module, *args, **kwargs)

    _optional("jit._recursive").create_script_module = create_script_module


def hide_from_copies(module: nn.Module, handle: RemovableHandle) -> Callable[[], None]:
    """Keeps a forward hook out of the module's copies, pickles and TorchScript. Returns what
    removes it."""
    _hide_from_torchscript()
    tables = [table for table in _tables(module) if handle.id in table]
    for table in tables:
        vars(table).setdefault("__reduce_ex__", _HookTable(table)).ours.add(handle.id)

    def remove() -> None:
        handle.remove()
        for table in tables:
            table.__reduce_ex__.ours.discard(handle.id)
            if not table.__reduce_ex__.ours:
                del table.__reduce_ex__

    return remove


# Operators

#: Sees each operator below autograd, in backward too.
DispatchMode: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode


def changes_arguments(operator: Any) -> bool:
    return bool(operator._schema.is_mutable)


def sparse_values(tensor: Tensor) -> Tensor:
    """A COO tensor's own, even if it is not coalesced."""
    return tensor._values()


# torch.compile


@cache
def _dynamo() -> ModuleType:
    return importlib.import_module("torch._dynamo")


def compile_callbacks() -> list[Callable[..., None]] | None:
    """The functions that run before each compilation. `torch.compiler.reset()` empties it."""
    callbacks: list[Callable[..., None]] | None = _optional(
        "callback_handler.start_callbacks", _dynamo()
    )
    return callbacks


def forget_compiled_code() -> bool:
    """Has all that was compiled compile again at its next call. False if there was nothing."""
    seen = _optional("convert_frame.input_codes.seen", _dynamo())
    if seen is not None and not seen:
        return False
    getattr(_dynamo(), "reset_code_caches", torch.compiler.reset)()
    return True


def guard_on_hooks(guard: bool) -> bool:
    """Sets whether a graph is compiled again for a module with other hooks. Returns the old value.

    Without that, a block with hooks can silently run the graph of a like block that has none.
    """
    config = _dynamo().config
    before = not getattr(config, "skip_nnmodule_hook_guards", False)
    if before != guard and hasattr(config, "skip_nnmodule_hook_guards"):
        config.skip_nnmodule_hook_guards = not guard
    return before


def never_compile_alone(code: CodeType) -> None:
    """The function is still traced as part of a graph, but never starts one of its own."""
    if (skip := _optional("eval_frame.skip_code", _dynamo())) is not None:
        skip(code)


def compiling() -> bool:
    """Whether this thread's tensors are the compiler's stand-ins."""
    return _required("_guards.TracingContext").try_get() is not None


def _export_flag() -> bool:
    return getattr(torch.compiler, "_is_exporting_flag", False)


#: Whether `torch.export` is tracing. Where the flag exists, `is_exporting` may say so in
#: torch.compile too.
exporting: Callable[[], bool] = (
    _export_flag
    if hasattr(torch.compiler, "_is_exporting_flag")
    else getattr(torch.compiler, "is_exporting", _export_flag)
)


def keep_operators_in_inductor() -> None:
    """An older Inductor drops an operator that returns nothing, side effect or not."""
    if (kernel := _optional("FallbackKernel", sys.modules.get("torch._inductor.ir"))) is not None:
        _count_ours_as_side_effects(kernel)


@cache
def _count_ours_as_side_effects(kernel: Any) -> None:
    theirs = kernel.has_side_effects
    kernel.has_side_effects = lambda self: (
        _optional("op_overload.namespace", self) == "tensortap" or theirs(self)
    )


def left_compiled_graph(tensor: Tensor) -> bool:
    """Whether a compiled graph returned it, or what it is a view of, with a gradient to come."""
    node = (tensor if tensor._base is None else tensor._base).grad_fn
    return type(node).__name__ == "CompiledFunctionBackward"


def recording_graph() -> bool:
    """Whether ops are being recorded, and not just run to learn their shapes."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


@contextmanager
def traced_values(tensor: Tensor) -> Iterator[Tensor | None]:
    """What an operator can take of `tensor` within this block, or None for an opaque subclass."""
    with _without_functorch():
        values = tensor.detach() if hasattr(tensor, "to_local") else tensor
        values = unwrap_tensor(
            values.to_local() if hasattr(values, "to_local") else values, nullcontext
        )
        yield None if hasattr(values, "__tensor_flatten__") else values.detach()


def for_the_extension() -> dict[str, object]:
    """What the extension needs to handle plain tensors without Python."""
    carrier = None  # without it, gradients are hooked from Python
    if hasattr(_optional("_C._FunctionBase"), "_register_hook_dict"):
        with unobserved(), torch.inference_mode(False):
            carrier = torch.empty(0, device="cpu", requires_grad=True)
    return {
        # Without it, tensors are read through data_ptr().
        "exchange": getattr(Tensor, "__dlpack_c_exchange_api__", None),
        "graph_task_id": graph_task_id,
        "set_eval_frame": _required("_C._dynamo.eval_frame.set_eval_frame"),
        "carrier": carrier,
        "base": "_base",
        "backward_hooks": "_backward_hooks",
        "register_hook_dict": "_register_hook_dict",
        "call_impl": "_call_impl",
        "compiled_call_impl": _STAND_IN,
    }
