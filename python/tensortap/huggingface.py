"""A callback for the Hugging Face Trainer."""

import sys
from functools import partial
from types import FrameType
from typing import Any

from torch.nn import DataParallel
from transformers import Trainer, TrainerCallback

from tensortap._recorder.trainer import TrainerCapture, never_raises

__all__ = ["RecorderCallback"]


def _calling_trainer() -> Any:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


class RecorderCallback(TrainerCapture, TrainerCallback):  # type: ignore[misc]
    """`RecorderCallback(path, listeners=None, *, config=None, meta=None)` takes the Recorder's
    arguments. `meta` adds to the trainer's own.

    A step has the `global_step` that the Trainer reports for it, so the first is 1.
    """

    _training = False

    @never_raises
    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._wrap(_calling_trainer())

    @never_raises
    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._close()  # auto_find_batch_size begins again after running out of memory
        self._wrap(trainer := _calling_trainer())
        self._training = True
        wrapped, optimizer = getattr(trainer, "model_wrapped", None), given["optimizer"]
        model = wrapped if isinstance(wrapped, DataParallel) else given["model"]
        self._open(model, args.to_dict(), [optimizer], getattr(optimizer, "scaler", None))

    @never_raises
    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._begin(state.global_step + 1, "train")

    @never_raises
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end_steps()

    @never_raises
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        step, _mode = self._open_step() or (state.global_step, "train")
        self._log(logs or {}, step)

    @never_raises
    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._evaluation_runs()

    @never_raises
    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end_evaluation()

    @never_raises
    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        self._log(metrics or {}, state.global_step)  # these do not pass through on_log
        self._end_evaluation()

    @never_raises
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._training = False
        self._close()

    def _end_evaluation(self) -> None:
        if (step := self._open_step()) and step[1] != "train":
            self._end()
        if not self._training:
            self._close()

    def _wrap(self, trainer: Any) -> None:
        """Callbacks are told neither of an exception nor that an evaluation begins."""
        for name, wrapper in (("train", self._train), ("evaluation_loop", self._evaluate)):
            if trainer is not None and getattr(getattr(trainer, name), "func", None) != wrapper:
                inner = vars(trainer).get(name) or partial(getattr(type(trainer), name), trainer)
                setattr(trainer, name, partial(wrapper, trainer, inner))

    def _train(self, trainer: Any, train: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return train(*args, **kwargs)
        except BaseException as exception:
            self._training = False
            self._close(exception)
            raise

    @never_raises
    def _begin_evaluation(self, trainer: Any, description: object) -> None:
        if self in trainer.callback_handler.callbacks:
            self._open(trainer.model, trainer.args.to_dict())
            mode = "predict" if description == "Prediction" else "validate"
            self._begin(trainer.state.global_step, mode)

    def _evaluate(self, trainer: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._begin_evaluation(trainer, args[1] if len(args) > 1 else kwargs.get("description"))
        try:
            return loop(*args, **kwargs)
        except BaseException as exception:
            if not self._training:
                self._close(exception)
            raise
