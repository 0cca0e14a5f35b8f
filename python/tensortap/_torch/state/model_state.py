"""Takes what a model keeps between steps: parameters, their gradients, buffers, optimizer state."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.amp import GradScaler
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from tensortap._recorder_ext import WANT_WEIGHTS
from tensortap._torch import compat, tensors
from tensortap._torch.parts import tensor_parts
from tensortap._torch.sites import Sites
from tensortap._torch.state import scaling
from tensortap._torch.state.backward import BackwardWatch
from tensortap._torch.structure import Structure

_CLEARED = "it was cleared before the backward pass had ended"


@dataclass(slots=True)
class _Step:
    number: int
    parameters_taken: bool = False
    updated: bool = False
    #: In the order of backward, and true if the latest pass has reached it.
    with_gradient: dict[str, bool] = field(default_factory=dict)
    new_gradients: bool = False
    had_gradients: bool = False
    scaler_round: scaling.ScalerRound | None = None


class ModelState:
    def __init__(self, sites: Sites, structure: Structure) -> None:
        self.optimizers: list[Optimizer] = []
        self.scaler: GradScaler | None = None
        self._sites, self._session, self._structure = sites, sites.session, structure
        self._backward = BackwardWatch(self._session, self._gradient_arrived, self._take_gradients)
        self._open: list[_Step] = []
        self._latest: dict[str, _Step] = {}  # by mode, for a step that is entered again
        self._parameters_wanted = self._buffers_wanted = self._optimizers_wanted = False

    def select(self, structure: Structure) -> None:
        """Works out what the listeners that are due now want."""
        self._structure = structure
        prefix_is_due, discovering = self._session.prefix_is_due, self._session.is_discovery_step()
        self._parameters_wanted = discovering or prefix_is_due(b"param/")
        self._buffers_wanted = discovering or prefix_is_due(b"buffer/")
        self._optimizers_wanted = discovering or prefix_is_due(b"optim/")
        wanted = structure.parameters if prefix_is_due(b"grad/") else {}
        site = self._sites.get
        self._backward.hook({k: v for k, v in wanted.items() if site(f"grad/{k}").due_outputs()})
        for name, parameter in wanted.items():
            if (gradient := site(f"grad/{name}")).due_outputs() & WANT_WEIGHTS and not is_lazy(
                parameter
            ):
                tensors.give_weights(gradient, parameter)

    def detach(self) -> None:
        self._backward.hook({})

    def begin_step(self, number: int, mode: str) -> None:
        step = self._latest.get(mode)
        if step is None or step.number != number:
            step = self._latest[mode] = _Step(number)
        self._open.append(step)
        if self.scaler is not None and self._session.any_due():
            step.scaler_round = scaling.ScalerRound(self.scaler)

    def before_update(self) -> None:
        if not self._open or (step := self._open[-1]).updated:
            return
        step.updated = True
        if len(self.optimizers) == 1:  # the gradients are final
            self._session.flush_pending_gradients()
        self._take_state(step, final=True)

    def before_closure(self) -> None:
        """For `optimizer.step(closure)`, whose forward and backward are still to come. Gradients
        and buffers are left to the step's end, and the update changes neither."""
        if self._open:
            self._take_parameters(self._open[-1])

    def after_update(self) -> None:
        # What stays in .grad may be clipped by now, unless the update is part of backward.
        if self._open and compat.autograd.graph_task_id() == -1:
            self._open[-1].with_gradient.clear()

    def end_step(self) -> None:
        step = self._open.pop()
        if not self._session.any_due():
            return
        if step.new_gradients:
            self._take_gradients(step)
        if not step.had_gradients and self._backward.follow_swaps():
            self._session.warn_once(
                "swapped parameters",
                f"The parameters were swapped, as by torch.utils.swap_tensors, so step "
                f"{step.number} has no grad/*. Later steps do. To avoid this, convert or load the "
                "model before its first step.",
            )
        if not step.updated:
            self._take_state(step, final=False)
        if step.scaler_round is not None:
            step.scaler_round.log(self._session)
            step.scaler_round = None
        if self._session.is_discovery_step():
            self._announce()

    def _gradient_arrived(self, name: str) -> None:
        if self._open:
            step = self._open[-1]
            step.with_gradient[name] = True
            step.new_gradients = step.had_gradients = True

    def _take_gradients(self, step: _Step | None = None) -> None:
        step = step or (self._open[-1] if self._open else None)
        if step is None or not step.new_gradients:
            return
        step.new_gradients = False
        factor = None if self.scaler is None else scaling.unscaler(self.scaler)
        parameters, site = self._structure.parameters, self._sites.get
        reached, step.with_gradient = step.with_gradient, dict.fromkeys(step.with_gradient, False)
        for name, is_new in reached.items():
            if (parameter := parameters.get(name)) is None:
                continue
            if (gradient := parameter.grad) is not None:
                if factor is not None:
                    gradient = scaling.unscaled(gradient, factor)
                site(f"grad/{name}").take(gradient, 0, True)
            elif is_new:
                site(f"grad/{name}").skip(_CLEARED, 0, True)

    def _take_parameters(self, step: _Step) -> None:
        site = self._sites.get
        if not step.parameters_taken:  # only the update changes these
            step.parameters_taken = True
            if self._parameters_wanted:
                for name, parameter in self._parameters():
                    site(f"param/{name}").take(parameter, 0, False)
            if self._optimizers_wanted:
                for name, value in self._optimizer_state():
                    site(name).take(value, 0, False)

    def _take_state(self, step: _Step, *, final: bool) -> None:
        self._take_parameters(step)
        if self._buffers_wanted:
            for name, buffer in self._buffers():
                self._sites.get(name).take(buffer, 0, not final)

    def _announce(self) -> None:
        site = self._sites.get
        for name, parameter in self._parameters():
            tensors.announce(site(f"param/{name}"), parameter)
            if parameter.requires_grad:
                tensors.announce(site(f"grad/{name}"), parameter)
        for name, tensor in (*self._buffers(), *self._optimizer_state()):
            tensors.announce(site(name), tensor)

    def _parameters(self) -> Iterator[tuple[str, Tensor]]:
        return (item for item in self._structure.parameters.items() if not is_lazy(item[1]))

    def _buffers(self) -> Iterator[tuple[str, Tensor]]:
        for name, (owner, key) in self._structure.buffers.items():
            buffer = owner[key] if key in owner else None  # noqa: SIM401 (scripted ones lack get)
            if buffer is not None and not is_lazy(buffer):
                yield f"buffer/{name}", buffer

    def _optimizer_state(self) -> Iterator[tuple[str, Tensor]]:
        for optimizer in self.optimizers:
            for name, parameter in self._parameters():
                for key, value in optimizer.state.get(parameter, {}).items():
                    if isinstance(value, int | float):
                        dtype = torch.float64 if isinstance(value, float) else None
                        value = torch.tensor(value, dtype=dtype, device="cpu")
                    yield from tensor_parts(value, f"optim/{name}:{key}")
