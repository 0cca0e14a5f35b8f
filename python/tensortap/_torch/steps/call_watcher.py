"""Steps that are the calls of a model."""

from types import FrameType

import torch
from torch.optim import Optimizer

from tensortap._capture.recording import Recording
from tensortap._torch.attachment import Attachment
from tensortap._torch.eager.entries import EntryModule
from tensortap._torch.steps.watcher import Watcher


class CallWatcher(Watcher):
    """Each call of the model is a step. A part that is called first, as `generate` calls an
    encoder, is in the step of the next call."""

    def __init__(self, recording: Recording, attachment: Attachment, step: int | None) -> None:
        self._over = False
        self._parts: set[int] = set()  # that were called alone in this step
        self._forward: FrameType | None = None  # that was called directly in this step
        super().__init__(recording, attachment, step)

    def count_anew(self) -> None:
        super().count_anew()
        self._over, self._parts, self._forward = False, set(), None

    def detach(self) -> None:
        super().detach()
        if self._step is not None:
            self.attachment.training.notes.write(
                None, self._step + (self._over or bool(self._parts))
            )

    def after_update(self, optimizer: Optimizer) -> None:
        self.end_idle_steps()

    def _is_over(self) -> bool:
        return self._over or self._forward is not None

    def _current_step(self) -> int:
        if self._step is None and self.recording.counts_from_earlier_launches():
            self._step = step = self.attachment.training.notes.step_after_calls()
            if step is not None:
                self._session.warn_once(
                    "first_step",
                    f"This run's earlier launches ended at step {step - 1}, so counting goes on at "
                    f"{step}. To begin elsewhere, give first_step.",
                )
        self._step = super()._current_step()
        return self._step

    def _advance(self) -> None:
        super()._advance()
        self._over, self._parts, self._forward = False, set(), None

    def _call_begins(self, entry: EntryModule, alone: bool) -> None:
        forward = entry.direct_forward() if entry.holders else None
        if forward is None or self._forward is None:
            is_new = self._is_over() or id(entry.module) in self._parts
        else:
            is_new = forward is not self._forward
        if is_new and alone:
            self._advance()
        self._forward = forward
        self._parts.add(id(entry.module))
        self.be_in(entry.mode(self.attachment.root))

    def _call_ends(self, entry: EntryModule) -> None:
        if entry.is_whole and self._forward is None:
            self._over = True
            if self._modes != ["train"] or not torch.is_grad_enabled():  # else backward may come
                self._end_steps()
