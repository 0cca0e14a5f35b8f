"""A callback for Lightning, imported as `lightning` or as `pytorch_lightning`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tensortap._recorder.trainer import TrainerCapture, never_raises

__all__ = ["RecorderCallback"]


def _callback_classes() -> tuple[type, ...]:
    """Each of the two packages accepts only callbacks that derive from its own class."""
    packages = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
    installed = [module for package, module in packages.items() if find_spec(package)]
    return tuple(import_module(module).Callback for module in installed or ["lightning.pytorch"])


def _hyperparameters(trainer: Any, module: Any) -> dict[str, object]:
    names = "max_epochs", "max_steps", "accumulate_grad_batches", "gradient_clip_val", "precision"
    return {**{name: getattr(trainer, name, None) for name in names}, **module.hparams}


class RecorderCallback(TrainerCapture, *_callback_classes()):  # type: ignore[misc]
    """`RecorderCallback(path, listeners=None, *, config=None, meta=None)` takes the Recorder's
    arguments. `meta` adds to the trainer's own.

    A step has the `trainer.global_step` of its batches, so the first is 0.
    """

    _last_step = 0
    _known_metrics: dict[str, object] | None = None

    @never_raises
    def on_train_start(self, trainer: Any, module: Any) -> None:
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        self._open(module, _hyperparameters(trainer, module), trainer.optimizers, scaler)
        self._last_step = max(trainer.global_step - 1, 0)
        self._new_metrics(trainer)

    @never_raises
    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._log(self._new_metrics(trainer), self._last_step)  # those of the epoch before

    @never_raises
    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._last_step = trainer.global_step
        self._begin(trainer.global_step, "train")

    @never_raises
    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step != self._last_step:  # else it is accumulating
            self._log(self._new_metrics(trainer), self._last_step)
            self._end_steps()

    @never_raises
    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._end_steps()
        self._new_metrics(trainer)  # the epoch's come again, with what the module adds after this

    @never_raises
    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._log(self._new_metrics(trainer), self._last_step)

    @never_raises
    def on_validation_start(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._begin_evaluation(trainer, module, "validate")

    @never_raises
    def on_validation_batch_start(self, *_: Any, **__: Any) -> None:
        self._evaluation_runs()

    on_test_batch_start = on_predict_batch_start = on_validation_batch_start

    @never_raises
    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._end_evaluation(trainer)

    @never_raises
    def on_test_start(self, trainer: Any, module: Any) -> None:
        self._begin_evaluation(trainer, module, "test")

    @never_raises
    def on_test_end(self, trainer: Any, module: Any) -> None:
        self._end_evaluation(trainer)

    @never_raises
    def on_predict_start(self, trainer: Any, module: Any) -> None:
        self._begin_evaluation(trainer, module, "predict")

    @never_raises
    def on_predict_end(self, trainer: Any, module: Any) -> None:
        self._end_evaluation(trainer)

    @never_raises
    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._close(exception)

    @never_raises
    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        self._known_metrics = None
        self._close()

    def _begin_evaluation(self, trainer: Any, module: Any, mode: str) -> None:
        self._open(module, _hyperparameters(trainer, module))
        self._new_metrics(trainer)
        self._begin(trainer.global_step, mode)

    def _end_evaluation(self, trainer: Any) -> None:
        self._log(self._new_metrics(trainer), trainer.global_step)
        self._end()

    def _new_metrics(self, trainer: Any) -> dict[str, object]:
        """`logged_metrics` keeps every loop's last values. The current ones are new objects."""
        known = self._known_metrics or {}
        self._known_metrics = now = dict(trainer.logged_metrics)
        return {name: value for name, value in now.items() if value is not known.get(name)}
