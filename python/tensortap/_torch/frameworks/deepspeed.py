"""DeepSpeed reduces gradients after backward, and unscales and clips them inside its update.

Its optimizers keep flat float32 copies of the parameters. With ZeRO, a rank has one range of each
copy and of its gradient, and in stage 3 of the parameters too.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate
from typing import Any

from torch import Tensor

from tensortap._torch.frameworks.fitting import Fitting, imported
from tensortap._torch.state.layout import Held, Source
from tensortap._torch.state.shards import Axis, Span

_Known = dict[int, tuple[str, Held]]


def adapt(fitting: Fitting) -> None:
    kind = imported("deepspeed.runtime.engine", "DeepSpeedEngine")
    if kind is None:
        return
    for held in fitting.layout.held.values():
        if hasattr(held.parameter, "ds_tensor"):
            span = _stage_3_span(held.parameter)
            held.shape = span.shape
            held.value = Source.cut_from(partial(getattr, held.parameter, "ds_tensor"), span)
    known = fitting.layout.by_parameter()
    for engine in fitting.wrappers(kind):
        if (inner := getattr(engine, "basic_optimizer", None)) is None:
            continue
        names = []
        for name, held in filter(None, (known.get(id(each)) for each in engine.parameters())):
            held.by_autograd = False
            names.append(name)
        _find_copies(engine.optimizer, known)
        update = partial(_update, fitting, engine.optimizer, inner, names)
        fitting.around(engine, "_take_model_step", update)


def _update(
    fitting: Fitting, optimizer: Any, inner: Any, names: list[str], *_: object
) -> AbstractContextManager[None]:
    scale = optimizer._get_loss_scale() if hasattr(optimizer, "_get_loss_scale") else 1.0
    return fitting.update([inner], names, float(scale))


def _find_copies(optimizer: Any, known: _Known) -> None:
    if hasattr(optimizer, "fp32_partitioned_groups_flat"):
        _stage_3(optimizer, known)
    elif hasattr(optimizer, "single_partition_of_fp32_groups"):
        masters, flats = optimizer.single_partition_of_fp32_groups, optimizer.bit16_groups_flat
        for index, held, span in _ranges(optimizer, optimizer.bit16_groups, flats, known):
            held.master, held.master_span = masters[index], span
            if optimizer.cpu_offload:
                held.gradient = Source.cut_from(partial(getattr, held.master, "grad"), span)
            else:
                held.gradient = _in_pieces(partial(_averaged, optimizer, index), span)
    elif hasattr(optimizer, "fp32_groups_flat_partition"):  # bfloat16 with float32 gradients
        masters, flats = optimizer.fp32_groups_flat_partition, optimizer.bf16_groups_flat
        for index, held, span in _ranges(optimizer, optimizer.bf16_groups, flats, known):
            held.master, held.master_span = masters[index], span
            gradients = partial(optimizer.fp32_groups_gradient_flat_partition.__getitem__, index)
            held.gradient = Source.cut_from(gradients, span)
    elif hasattr(optimizer, "fp32_groups_flat"):  # 16 bits without ZeRO
        for group, master in zip(optimizer.fp16_groups, optimizer.fp32_groups_flat, strict=True):
            for held, position in _positions(group, [each.numel() for each in group], known):
                span = Span.within(held.parameter.shape, None, position, master.numel())
                held.master, held.master_span = master, span
    elif hasattr(optimizer, "fp32_groups"):  # the same, with a copy of each parameter
        for group, masters in zip(optimizer.fp16_groups, optimizer.fp32_groups, strict=True):
            for parameter, master in zip(group, masters, strict=True):
                if id(parameter) in known:
                    known[id(parameter)][1].master = master


def _positions(group: list[Tensor], sizes: list[int], known: _Known) -> Iterator[tuple[Held, int]]:
    for parameter, position in zip(group, accumulate(sizes, initial=0), strict=False):
        if id(parameter) in known:
            yield known[id(parameter)][1], position


def _ranges(
    optimizer: Any, groups: list[list[Tensor]], flats: list[Tensor], known: _Known
) -> Iterator[tuple[int, Held, Span]]:
    """The parameters are views of their group's flat buffer, which the ranks share equally."""
    for index, (group, flat) in enumerate(zip(groups, flats, strict=True)):
        axis = Axis.of(optimizer.real_dp_process_group[index])
        size = flat.numel() // len(axis.ranks)
        for parameter in filter(lambda each: id(each) in known, group):
            position = int(parameter.storage_offset() - flat.storage_offset()) - axis.index * size
            yield index, known[id(parameter)][1], Span.within(parameter.shape, axis, position, size)


def _averaged(optimizer: Any, index: int) -> list[Tensor] | None:
    pieces: list[Tensor] | None = optimizer.averaged_gradients.get(index)
    return pieces


def _in_pieces(pieces: Callable[[], list[Tensor] | None], span: Span) -> Source:
    """Of a flat gradient that is a list of tensors, one of which holds the span."""
    found: list[int] = []  # the piece, and where it begins

    def read() -> Tensor | None:
        if not (now := pieces()):
            return None
        if not found:
            starts = list(accumulate((each.numel() for each in now[:-1]), initial=0))
            piece = bisect_right(starts, span.offset) - 1
            found[:] = piece, starts[piece]
        return span.of(now[found[0]], start=found[1])

    return Source(read, span)


def _stage_3_span(parameter: Any, offset: int = 0) -> Span:
    axis, size = Axis.of(parameter.ds_process_group), parameter.ds_tensor.ds_numel
    own = Span.within(parameter.ds_shape, axis, -axis.index * size, size)
    return Span(own.shape, axis, own.start, own.stop, offset)


def _stage_3(optimizer: Any, known: _Known) -> None:
    for index, group in enumerate(optimizer.fp16_groups):
        master = optimizer.fp32_partitioned_groups_flat[index]
        for held, position in _positions(group, [each.ds_tensor.ds_numel for each in group], known):
            span = _stage_3_span(held.parameter, position)
            held.master, held.master_span = master, span
            if optimizer.offload_optimizer:
                held.gradient = Source.cut_from(partial(_offloaded, master), span)
            else:
                held.gradient = _in_pieces(partial(_averaged, optimizer, index), span)


def _offloaded(master: Tensor) -> Tensor:
    """What is swapped out to disk has no elements, and is counted as lost."""
    return master.new_empty(0) if master.grad is None else master.grad
