"""A stage of torch.distributed.pipelining reduces and scales its gradients after the last backward
pass, and some schedules run those passes by `torch.autograd.grad`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensortap._torch.frameworks.fitting import Fitting, imported

_FINISHING = ("scale_grads", "perform_reduce_grad", "wait_for_gradient_reduction")


def adapt(fitting: Fitting) -> None:
    kind = imported("torch.distributed.pipelining.stage", "_PipelineStageBase")
    if kind is None:
        return
    known = fitting.layout.by_parameter()

    @contextmanager
    def finishing(stage: Any, *_: object) -> Iterator[None]:
        with fitting.gradients.unfinished():
            yield
        keys = map(id, stage.submod.parameters())
        fitting.gradients.reached(known[key][0] for key in keys if key in known)

    @contextmanager
    def running_backward(*_: object) -> Iterator[None]:
        fitting.passes.all_are_backward = True
        try:
            yield
        finally:
            fitting.passes.all_are_backward = False

    for name in filter(lambda name: hasattr(kind, name), _FINISHING):
        fitting.around(kind, name, finishing)
    fitting.around(kind, "backward_one_chunk", running_backward)
