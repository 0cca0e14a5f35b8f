"""The Recorder of `tensortap run`, which goes with the script from one model to the next."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.optim import Optimizer

from tensortap._capture import process
from tensortap._recorder import Recorder
from tensortap._script import models
from tensortap._terminal import note
from tensortap._torch.attachment import Attachment, attach
from tensortap._torch.steps.update_watcher import UpdateWatcher
from tensortap._torch.steps.watching import Models
from tensortap._torch.structure import unwrap


class Capture:
    """`make_way` is called if the script opens a Recorder of its own after this one has."""

    def __init__(self, job: dict[str, Any], make_way: Callable[[], None]) -> None:
        self._job, self._make_way = job, make_way
        self._recorder: Recorder | None = None
        self._watcher: UpdateWatcher | None = None
        self._said: set[str] = set()

    def follow(
        self,
        optimizers: list[Optimizer],
        trained: set[int],
        called: nn.Module | None,
        *,
        missed: bool,
    ) -> None:
        """Captures the model of the `trained` parameters of these new optimizers. `called` is the
        module that is about to run, if that is known. `missed` says that a step has passed."""
        watcher = self._watcher
        if watcher is not None and trained <= models.held_by(watcher.attachment.model):
            attach(watcher.recording, watcher.attachment.model, optimizers, None)
            return
        owners = models.owners(trained, called)
        if not owners:
            self._note("an optimizer trains tensors of no nn.Module, which are not captured.")
            return
        if watcher is not None:
            self._note("the script trains another model now. Capture follows it, and counts on.")
        if missed:
            self._note(
                "the model was found only at its first update, since no module of it was "
                "called, so that step is missing."
            )
        model = owners[0]
        if len(owners) > 1:
            named = models.named(owners)
            self._note(f"capturing several models, under the names {', '.join(named)}.")
            model = Models(named)
        attachment = self._watch(model, optimizers, missed=missed)
        entry = None if called is None else attachment.entries.get(id(unwrap(called)))
        if entry is not None and entry.holders and not entry.is_main_part:
            attachment.hook_every_entry()

    def close(self) -> None:
        if self._recorder is not None:
            self._recorder.close()
        self._watcher = None

    def _watch(self, model: nn.Module, optimizers: list[Optimizer], *, missed: bool) -> Attachment:
        if self._recorder is None:
            job = self._job
            self._recorder = Recorder(
                job["out"], config=job["config"], first_step=job.get("first_step")
            )
            process.before_opening.append(self._make_way)
        recording = self._recorder._recording
        step = None if self._watcher is None else self._watcher.settled_step()
        recording.unhook()
        attachment = attach(recording, model, optimizers, None)
        counted = recording.counts_from_earlier_launches() and attachment.first_step() is not None
        if missed and not counted:
            step = (recording.next_training_step() if step is None else step) + 1
        self._watcher = UpdateWatcher(recording, attachment, step)
        return attachment

    def _note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            note(message)
