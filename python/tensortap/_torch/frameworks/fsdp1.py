"""FullyShardedDataParallel joins parameters into flat ones, and gives each rank a range of each."""

from functools import partial
from typing import Any

from torch import Tensor

from tensortap._torch import compat
from tensortap._torch.frameworks.fitting import Fitting, imported
from tensortap._torch.state.layout import Held, Source
from tensortap._torch.state.shards import Axis, Span
from tensortap._torch.structure import ROOT


def adapt(fitting: Fitting) -> None:
    layout, modules = fitting.layout, fitting.structure.modules
    kind = imported("torch.distributed.fsdp", "FullyShardedDataParallel")
    if kind is None or not any(map(_is_flattened, fitting.structure.parameters.values())):
        return
    paths = {id(module): "" if path == ROOT else f"{path}." for path, module in modules.items()}
    found: dict[str, Held] = {}
    for handle in filter(None, (wrapper._handle for wrapper in fitting.wrappers(kind))):
        flat, names = handle.flat_param, []
        for index, info in enumerate(flat._param_infos):
            if id(info.module) in paths:
                names.append(paths[id(info.module)] + info.param_name)
                found[names[-1]] = _held(handle, index)
        reached = partial(fitting.session.shield, fitting.gradients.reached, names)
        hook = compat.autograd.on_gradient_accumulated(flat, lambda _, reached=reached: reached())  # type: ignore[misc]
        fitting.undo.callback(hook.remove)
    found |= {
        name: held
        for name, held in layout.held.items()
        if name not in found and not _is_flattened(held.parameter)
    }
    order = {path: position for position, path in enumerate(paths.values())}
    layout.held = dict(sorted(found.items(), key=lambda item: order[_path_of(item[0])]))


def _is_flattened(parameter: Tensor) -> bool:
    return getattr(parameter, "_fsdp_flattened", False)


def _path_of(name: str) -> str:
    return "".join(name.rpartition(".")[:2])


def _held(handle: Any, index: int) -> Held:
    flat = handle.flat_param
    info, shape = flat._shard_param_infos[index], tuple(flat._shapes[index])
    sharded = handle.uses_sharded_strategy
    axis = Axis.of(handle.process_group) if sharded else Axis((handle.rank,), 0)
    start, count = info.intra_param_start_idx or 0, info.numel_in_shard or 0
    row_major = not hasattr(flat, "_contiguities") or flat._contiguities[index]
    at = partial(Span, shape, axis, start, start + count, row_major=row_major)
    span = at(offset=info.offset_in_shard or 0)
    # With `use_orig_params`, the optimizer has views of the ranges.
    original = None if flat._params is None else flat._params[index]
    parameter = flat if original is None else original

    def gradient() -> Tensor | None:
        # Under `no_sync` it is not yet reduced, and has the size of the whole.
        found: Tensor | None = flat.grad
        reduced = found is not None and found.shape == flat._sharded_size
        return found if reduced and parameter.requires_grad else None

    return Held(
        parameter,
        shape,
        Source.cut_from(lambda: getattr(flat, "_local_shard", flat), span),
        Source.cut_from(gradient, span),
        master=parameter,
        master_span=span if original is None else at(),
        by_autograd=False,
    )
