"""Takes what a model keeps between steps: parameters, their gradients, buffers, optimizer state."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from torch import Tensor
from torch.amp import GradScaler
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from tensortap._recorder_ext import StateRow, take_rows
from tensortap._torch import compat, tensors
from tensortap._torch.frameworks.adapters import adapt
from tensortap._torch.frameworks.fitting import Fitting
from tensortap._torch.sites import Sites
from tensortap._torch.state import scaling
from tensortap._torch.state.gradients import Gradients, StepGradients
from tensortap._torch.state.layout import Layout, ShardRule
from tensortap._torch.state.optimizer_state import optimizer_state
from tensortap._torch.state.passes import Passes
from tensortap._torch.state.updates import MEASURES, Updates
from tensortap._torch.structure import Structure


@dataclass(slots=True)
class _Step:
    number: int
    token: int  # differs after a rollback
    gradients: StepGradients
    parameters_taken: bool = False
    buffers_offered: bool = False
    buffers_taken: bool = False
    scaler_round: scaling.ScalerRound | None = None


class ModelState:
    def __init__(self, sites: Sites, structure: Structure) -> None:
        #: The innermost ones, which hold the state.
        self.optimizers: list[Optimizer] = []
        #: Around a framework's whole update, which then counts as one step of that optimizer.
        self.framework_update: Callable[[Optimizer], AbstractContextManager[object]] = nullcontext
        self._sites, self._session, self._structure = sites, sites.session, structure
        self._layout = Layout(structure)
        self._gradients = Gradients(sites, self.optimizers, self._layout)
        self._updates = Updates(sites, self.optimizers, self._layout)
        self._passes = Passes(sites, self._gradients.backward_ended)
        self._fitting: Fitting | None = None
        self._shard_rule: ShardRule | None = None
        self._open: list[_Step] = []
        self._latest: dict[str, _Step] = {}  # by mode, for a step that is entered again
        self._parameter_rows: list[StateRow] = []
        self._buffers_wanted = self._optimizers_wanted = False
        self._framework_names: list[str] = []  # of the framework's update that is under way
        self._closure_runs = self._renewed_outside_steps = False

    @property
    def scaler(self) -> GradScaler | None:
        return self._gradients.scaler

    def use_scaler(self, scaler: GradScaler) -> None:
        self._gradients.scaler = scaler
        if self._open and self._open[-1].scaler_round is None and self._session.any_due():
            self._open[-1].scaler_round = scaling.ScalerRound(scaler)

    def add_optimizer(self, optimizer: Optimizer) -> None:
        if not any(optimizer is known for known in self.optimizers):
            self.optimizers.append(optimizer)
            self._updates.hook_optimizers()

    def remove_optimizer(self, optimizer: Optimizer) -> None:
        self.optimizers[:] = [each for each in self.optimizers if each is not optimizer]
        self._updates.unhook(optimizer)

    def use_shard_rule(self, rule: ShardRule) -> None:
        """Raises if the rule does, or gives what makes no sense."""
        try:
            self._lay_out().split_by(rule)
            self._shard_rule = rule
        finally:
            self._renew()

    def select(self, structure: Structure) -> None:
        """Works out what the listeners that are due now want."""
        if structure is not self._structure:
            self._structure = structure
            if not self._layout.fits(structure):
                self._lay_out()
        prefix_is_due = self._session.prefix_is_due
        self._buffers_wanted = prefix_is_due(b"buffer/")
        self._optimizers_wanted = prefix_is_due(b"optim/")
        self._parameter_rows = []
        for name, held in self._layout.held.items() if prefix_is_due(b"param/") else ():
            site = self._sites.get(f"param/{name}")
            if not is_lazy(held.parameter) and site.due_outputs():
                self._parameter_rows.append(
                    StateRow(site, held.value.read, held.place(held.value.span))
                )
        self._gradients.select(self._layout)
        self._updates.select(self._layout)

    def detach(self) -> None:
        self._gradients.detach()
        self._updates.detach()
        self._passes.detach()
        if self._fitting is not None:
            self._fitting.undo.close()

    def begin_step(self, number: int, mode: str) -> None:
        step = self._latest.get(mode)
        is_new_mode = step is None
        token = self._session.step_token()
        if step is None or (step.number, step.token) != (number, token):
            step = self._latest[mode] = _Step(number, token, StepGradients(mode))
        self._open.append(step)
        self._gradients.step = step.gradients
        self._passes.begin_step(mode)
        if self.scaler is not None and self._session.any_due():
            step.scaler_round = scaling.ScalerRound(self.scaler)
        # A framework may take a model over without changing its structure.
        if is_new_mode or self._renewed_outside_steps:
            self._renew()

    def suspend_step(self) -> None:
        """Just before another step begins inside this one."""
        self._gradients.take_pending()

    def take_state(self, *, final: bool = True) -> None:
        """Takes the open step's parameters, buffers and optimizer state, unless that is done."""
        if not self._open or not self._session.any_due():
            return
        step = self._open[-1]
        self._take_parameters(step)
        if self._buffers_wanted and not step.buffers_taken:
            for name, buffer in self._buffers():
                self._sites.get(name).take_at("", buffer, 0, not final or step.buffers_offered)
            step.buffers_offered = True
        step.buffers_taken |= final

    def before_update(self, optimizer: Optimizer, with_closure: bool) -> None:
        """A closure's forward and backward are still to come, so gradients and buffers wait."""
        if not self._open or not self._session.any_due():
            return
        names, self._closure_runs = self._names_updated_by(optimizer), with_closure
        if with_closure:
            self._take_parameters(self._open[-1])
        else:
            self._gradients.fix(optimizer, names)
            self.take_state()
        self._updates.before_update(names)

    def after_update(self, optimizer: Optimizer) -> None:
        if not self._open or not self._session.any_due():
            return
        if self._closure_runs:
            self._gradients.fix(None, self._names_updated_by(optimizer))
        self._updates.after_update()

    def gradient_versions(self) -> dict[str, int]:
        gradients = ((name, held.master.grad) for name, held in self._layout.held.items())
        return {name: compat.autograd.version(each) for name, each in gradients if each is not None}

    def backward_replayed(self, intact: dict[str, bool]) -> None:
        self._gradients.replayed(intact)

    def end_step(self) -> None:
        try:
            had_backward = self._passes.end_step()
            self._gradients.end_step()
            self._updates.end_step()
            if self._session.any_due():
                self._gradients.follow_swaps(had_backward)
                self._end_due_step(self._open[-1])
        finally:
            self._open.pop()
            self._gradients.step = self._open[-1].gradients if self._open else None

    def _end_due_step(self, step: _Step) -> None:
        self.take_state(final=False)
        if step.scaler_round is not None:
            step.scaler_round.log(self._session)
            step.scaler_round = None
        if self._session.is_discovery_step():
            self._announce()

    def _renew(self) -> None:
        self._renewed_outside_steps = not self._open  # where nothing is due
        self._lay_out()
        self.select(self._structure)

    def _lay_out(self) -> Layout:
        self._gradients.take_pending()
        if self._fitting is not None:
            self._fitting.undo.close()
        self._layout = Layout(self._structure)
        self._fitting = Fitting(
            self._session,
            self._structure,
            self._layout,
            self._gradients,
            self._passes,
            self._update,
        )
        adapt(self._fitting)
        if self._shard_rule is not None:
            self._session.shield(self._layout.split_by, self._shard_rule)
        return self._layout

    @contextmanager
    def _update(
        self, optimizers: list[Optimizer], names: list[str], scale: float | Tensor
    ) -> Iterator[None]:
        for optimizer in optimizers:
            self.add_optimizer(optimizer)
        if self._open and self._session.any_due():
            self._gradients.take_scaled(names, scale)
            scaling.log_scale(self._session, scale)
        self._framework_names = names
        try:
            with self.framework_update(optimizers[0]):
                yield
        finally:
            self._framework_names = []

    def _names_updated_by(self, optimizer: Optimizer) -> list[str]:
        """All, if the optimizer has copies of its own."""
        groups = getattr(optimizer, "param_groups", ())
        return self._framework_names or self._layout.names_in(groups) or list(self._layout.held)

    def _take_parameters(self, step: _Step) -> None:
        if step.parameters_taken:  # only the update changes these
            return
        step.parameters_taken = True
        if self._layout.has_grown():
            self._renew()
        take_rows(self._parameter_rows, False)
        if self._optimizers_wanted:
            for name, value, place in optimizer_state(self._layout, self.optimizers):
                self._sites.get(name).take_at(place, value, 0, False)

    def _announce(self) -> None:
        site, is_selected = self._sites.get, self._session.prefix_is_selected
        prefixes = ["grad/", *(each for each in MEASURES if is_selected(each.encode()))]
        for name, held in self._layout.held.items():
            if not is_lazy(held.parameter) and (value := held.value.read()) is not None:
                tensors.announce(site(f"param/{name}"), value)
                for prefix in prefixes if held.parameter.requires_grad else ():
                    tensors.announce(site(prefix + name), value)
        for name, buffer in self._buffers():
            tensors.announce(site(name), buffer)
        for name, value, _ in optimizer_state(self._layout, self.optimizers):
            tensors.announce(site(name), value)

    def _buffers(self) -> Iterator[tuple[str, Tensor]]:
        for name, (owner, key) in self._structure.buffers.items():
            buffer = owner[key] if key in owner else None  # noqa: SIM401 (scripted ones lack get)
            if buffer is not None and not is_lazy(buffer):
                yield f"buffer/{name}", buffer
