"""The Recorder of `tensortap run`, which goes with the script from one model to the next."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from tensortap._capture import process
from tensortap._recorder import Recorder
from tensortap._script import models
from tensortap._terminal import note
from tensortap._torch.attachment import attach
from tensortap._torch.watcher import Watcher


class Capture:
    """`make_way` is called if the script opens a Recorder of its own after this one has."""

    def __init__(self, out: str, config: list[Any], make_way: Callable[[], None]) -> None:
        self._out, self._config, self._make_way = out, config, make_way
        self._recorder: Recorder | None = None
        self._model: nn.Module | None = None
        self._entries: list[list[nn.Module]] = []
        self._optimizers: list[Optimizer] = []
        self._said: set[str] = set()

    def follow(
        self, optimizers: list[Optimizer], scaler: GradScaler | None, called: nn.Module | None
    ) -> None:
        """Captures what these new optimizers train. `called` is the module that is about to run,
        or None after an update."""
        trained = models.trained_by(optimizers)
        if self._model is not None and trained <= models.held_by(self._model):
            kept = [old for old in self._optimizers if not models.trained_by([old]) & trained]
            self._watch(self._model, kept + optimizers, scaler, missed=called is None)
            return
        owners = models.owners(trained, called)
        if not owners:
            self._note("an optimizer trains tensors of no nn.Module, which are not captured.")
            return
        if self._model is not None:
            self._note("the script trains another model now. Capture follows it, and counts on.")
        if called is None:
            self._note(
                "the model was found only at its first update, as when a compiled function calls "
                "it, so that step is missing."
            )
        model = owners[0]
        if len(owners) > 1:
            named = models.named(owners)
            self._note(f"capturing several models, under the names {', '.join(named)}.")
            model, owners = models.Models(named), list(named.values())
        self._entries = [models.entries(owner, called) for owner in owners]
        self._watch(model, optimizers, scaler, missed=called is None)

    def close(self) -> None:
        if self._recorder is not None:
            self._recorder.close()
        self._model, self._entries, self._optimizers = None, [], []

    def _watch(
        self,
        model: nn.Module,
        optimizers: list[Optimizer],
        scaler: GradScaler | None,
        *,
        missed: bool,
    ) -> None:
        if self._recorder is None:
            self._recorder = Recorder(self._out, config=self._config)
            process.before_opening.append(self._make_way)
        recording, step = self._recorder._recording, 0
        if isinstance(earlier := recording.finder, Watcher):
            earlier.detach()
            recording.finder, step = None, earlier.next_step
            recording.detach()
        self._model, self._optimizers = model, optimizers
        attachment = attach(recording, model, optimizers, scaler)
        recording.finder = Watcher(recording, attachment, optimizers, self._entries, step + missed)

    def _note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            note(message)
