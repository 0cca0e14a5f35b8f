"""What trains an attached model: its optimizers and its scaler, whether given or found."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Protocol

from torch import nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from tensortap._capture.recording import Recording
from tensortap._torch import compat
from tensortap._torch.gpu.graphs import Graphs
from tensortap._torch.state.model_state import ModelState
from tensortap._torch.steps import scalers
from tensortap._torch.steps.counting import CountNotes, update_count
from tensortap._torch.steps.optimizers import parameters_of
from tensortap._torch.steps.updates import Updates


class StepEnder(Protocol):
    """What a Watcher needs to hear of."""

    def before_update(self, optimizer: Optimizer, with_closure: bool) -> None: ...
    def after_update(self, optimizer: Optimizer) -> None: ...
    def loss_scaled(self) -> None: ...
    def unseen_call(self) -> AbstractContextManager[None]: ...
    def step_to_resume_at(self) -> int: ...


class Training:
    """Passes each update on to the model's state and to the Watcher. `refresh` brings the hooks in
    line with the model."""

    def __init__(
        self,
        recording: Recording,
        model: nn.Module,
        state: ModelState,
        refresh: Callable[[], None],
    ) -> None:
        self.scaler: GradScaler | None = None
        self.watcher: StepEnder | None = None
        self.notes = CountNotes(recording.session)
        self._recording, self._session = recording, recording.session
        self._model, self._state, self._refresh = model, state, refresh
        self._optimizers: dict[Optimizer, Callable[[], object]] = {}  # with what unhooks each
        self._updated_step: int | None = None
        self._updated_outside_steps = False
        self.updates = Updates(self._session, self)
        state.framework_update = self.updates.as_one_update
        self._undo = ExitStack()
        self._undo.callback(self.updates.detach)
        self._graphs = Graphs(self._session, self)
        self._undo.callback(self._graphs.detach)
        self._undo.callback(scalers.subscribe(partial(self._session.shield, self._loss_scaled)))

    def detach(self) -> None:
        self._undo.close()
        self.note_count()
        while self._optimizers:
            self._optimizers.popitem()[1]()
        self.watcher = None
        if self._updated_outside_steps and self._recording.last_step is None:
            self._session.warn_once(
                "no step",
                "The model was trained, but never inside a step, so none of it was captured. Put "
                "each iteration inside `with recorder.step():`, or use tensortap.watch.",
            )

    def use_scaler(self, scaler: GradScaler) -> None:
        self.scaler = scaler
        self._state.use_scaler(scaler)

    def first_step(self) -> int | None:
        count = update_count(self._optimizers)
        return None if count is None else self.notes.step_after(count)

    def note_count(self, *, saved: bool = False) -> None:
        recording = self._recording
        if not recording.has_trained or (count := update_count(self._optimizers)) is None:
            return
        if self.watcher is not None:
            step = self.watcher.step_to_resume_at()
        else:
            step = recording.next_training_step()
            if recording.steps[:1] == [(step - 1, "train")] and self._updated_step != step - 1:
                step -= 1
        self.notes.write(count, step, saved=saved)

    def parameter_ids(self) -> set[int]:
        modules = self._model.modules()
        gathered = (x for module in modules for x in compat.distributed.gathered_parameters(module))
        return {*map(id, self._model.parameters()), *(id(shard) for _, shard in gathered)}

    def optimizer_found(self, optimizer: Optimizer) -> None:
        taken_over = set(map(id, parameters_of(optimizer)))
        for old in list(self._optimizers):
            if taken_over.issuperset(map(id, parameters_of(old))):
                self._optimizers.pop(old)()
                self._state.remove_optimizer(old)
                self.updates.known.discard(old)  # if it steps again, it is found again
        self._optimizers[optimizer] = self._hear_of_checkpoints(optimizer)
        self._state.add_optimizer(optimizer)
        self._session.expect_updates()

    def before_update(self, optimizer: Optimizer, with_closure: bool) -> None:
        if self._graphs.takes_update(optimizer):
            return
        if self.watcher is not None:
            self.watcher.before_update(optimizer, with_closure)
        if not self._recording.steps:
            self._updated_outside_steps = True
        elif self._session.any_due():
            self._refresh()
            self._state.before_update(optimizer, with_closure)

    def after_update(self, optimizer: Optimizer) -> None:
        if self._graphs.takes_update(optimizer):
            return
        try:
            if steps := self._recording.steps:
                self._updated_step = steps[0][0]
            if self._session.any_due():
                self._state.after_update(optimizer)
        finally:
            self._session.note_update()
            if self.watcher is not None:
                self.watcher.after_update(optimizer)

    def gradient_versions(self) -> dict[str, int]:
        return self._state.gradient_versions()

    @contextmanager
    def replay(self, optimizers: list[Optimizer], gradients: dict[str, bool]) -> Iterator[None]:
        """Around that of a CUDA graph with these updates. `gradients` tells of each that it makes
        whether the graph leaves it as backward did."""
        if self.scaler is not None and optimizers:  # it has unscaled them, and changed its scale
            gradients = dict.fromkeys(gradients, False)
        with self.watcher.unseen_call() if self.watcher is not None else nullcontext():
            for optimizer in optimizers:
                self.before_update(optimizer, True)
            yield
        self._state.backward_replayed(gradients)
        for optimizer in optimizers:
            self.after_update(optimizer)

    def _hear_of_checkpoints(self, optimizer: Optimizer) -> Callable[[], object]:
        def saving(_: Optimizer) -> None:
            self._session.shield(partial(self.note_count, saved=True))

        try:
            return optimizer.register_state_dict_pre_hook(saving).remove
        except AttributeError:  # it has skipped Optimizer.__init__
            return lambda: None

    def _loss_scaled(self, scaler: GradScaler, loss: object) -> None:
        if scaler is not self.scaler:
            if scalers.trains_another_model(loss, self.parameter_ids()):
                return
            self.use_scaler(scaler)
        if self.watcher is not None:
            self.watcher.loss_scaled()
