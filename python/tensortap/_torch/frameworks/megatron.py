"""Megatron Core splits parameters by hand, and keeps their gradients in `main_grad`, which is
complete when its optimizer's step begins. Its distributed optimizer has one range of each."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from tensortap._torch.frameworks.fitting import Fitting, imported, instances
from tensortap._torch.state.layout import Held, Source
from tensortap._torch.state.shards import Axis, Span, Split

_Known = dict[int, tuple[str, Held]]


def adapt(fitting: Fitting) -> None:
    groups = imported("megatron.core", "parallel_state")
    if groups is None or not groups.model_parallel_is_initialized():
        return
    tensor_axis = Axis.of(groups.get_tensor_model_parallel_group())
    fitting.note_tensor_parallel(list(tensor_axis.ranks))
    for held in fitting.layout.held.values():
        _place(held, groups, tensor_axis)
    kind = imported("megatron.core.optimizer.optimizer", "MegatronOptimizer")
    optimizers, known = [] if kind is None else instances(kind), fitting.layout.by_parameter()
    chained = {id(link) for each in optimizers for link in getattr(each, "chained_optimizers", ())}
    for outermost in (each for each in optimizers if id(each) not in chained):
        links = list(_links(outermost))
        if names := [name for link in links for name in _find_copies(link, known)]:
            fitting.around(outermost, "step", partial(_update, fitting, links, names))


def _place(held: Held, groups: Any, axis: Axis) -> None:
    parameter: Any = held.parameter
    if not getattr(parameter, "allreduce", True):  # an expert's
        held.splits.append(Split(Axis.of(groups.get_expert_model_parallel_group()), None))
        axis = Axis.of(groups.get_expert_tensor_parallel_group())
    if getattr(parameter, "tensor_model_parallel", False):
        dim = parameter.partition_dim % parameter.dim()
        held.splits.append(Split(axis, dim, parameter.partition_stride))
    # The last pipeline stage's copy of a tied embedding.
    held.duplicate = bool(getattr(parameter, "shared", False))
    if hasattr(parameter, "main_grad"):
        held.gradient, held.by_autograd = Source(partial(getattr, parameter, "main_grad")), False


def _links(optimizer: Any) -> Iterator[Any]:
    if hasattr(optimizer, "chained_optimizers"):
        for link in optimizer.chained_optimizers:
            yield from _links(link)
    elif not getattr(optimizer, "is_stub_optimizer", False):
        yield optimizer


def _update(fitting: Fitting, links: list[Any], names: list[str]) -> AbstractContextManager[None]:
    scale = links[0].get_loss_scale() if getattr(links[0], "grad_scaler", None) else 1.0
    return fitting.update([link.optimizer for link in links], names, scale)


def _find_copies(link: Any, known: _Known) -> Iterator[str]:
    """Gives the names of the parameters that it updates."""
    masters = [each for group in link.optimizer.param_groups for each in group["params"]]
    if hasattr(link, "model_param_gbuf_map"):
        axis = Axis.of(link.data_parallel_group)
        for parameter in (each for buffer in link.buffers for each in buffer.params):
            if id(parameter) in known:
                _find_range(link, known[id(parameter)][1], axis, masters)
                yield known[id(parameter)][0]
        return
    copied = zip(
        getattr(link, "float16_groups", ()),
        getattr(link, "fp32_from_float16_groups", ()),
        strict=True,
    )
    originals = {id(copy): each for both in copied for each, copy in zip(*both, strict=True)}
    for master in masters:
        if (key := id(originals.get(id(master), master))) in known:
            name, held = known[key]
            held.master, held.by_autograd = master, False
            yield name


def _find_range(link: Any, held: Held, axis: Axis, masters: list[Any]) -> None:
    parameter = held.parameter
    if parameter in link.model_param_gbuf_map:
        own = link._get_model_param_range_map(parameter)["param"]
        group, position = link.model_param_group_index_map[parameter]
        held.master = link.optimizer.param_groups[group]["params"][position]
        held.master_span = Span(tuple(parameter.shape), axis, own.start, own.end)
    else:  # any of the optimizer's tensors will do for taking no elements of it
        held.master = masters[0] if masters else parameter
        held.master_span = Span(tuple(parameter.shape), axis, 0, 0)
    in_gradient = replace(held.master_span, offset=held.master_span.start)
    held.gradient = Source.cut_from(held.gradient.read, in_gradient)
