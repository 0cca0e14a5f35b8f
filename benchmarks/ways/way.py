"""What every way of capturing has in common."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest import mock

from harness.workloads import Trainer
from torch import Tensor
from torch.utils.hooks import RemovableHandle

Tensors = dict[str, Tensor]


def hook_activations(
    trainer: Trainer, take: Callable[[str, Tensor], None], containers: bool = False
) -> list[RemovableHandle]:
    """Gives `take` each leaf module's output, if that is one tensor, and its gradient."""

    def hook_for(name: str) -> Callable[..., None]:
        take_output, take_gradient = partial(take, f"act/{name}"), partial(take, f"act_grad/{name}")

        def hook(module: object, inputs: object, output: object) -> None:
            if type(output) is Tensor:
                take_output(output)
                output.register_hook(take_gradient)

        return hook

    modules = trainer.model.named_modules() if containers else trainer.leaves().items()
    return [each.register_forward_hook(hook_for(name or "__root__")) for name, each in modules]


def _without_global_hooks() -> AbstractContextManager[object]:
    """tensortap hooks every optimizer in the process, for which no baseline or peer should pay."""
    hooks = {"_global_optimizer_pre_hooks": {}, "_global_optimizer_post_hooks": {}}
    return mock.patch.multiple(import_module("torch.optim.optimizer"), **hooks)


class Way:
    """Trains without capture. Each subclass adds its own."""

    label = "no capture, against itself"
    packages: tuple[str, ...] = ()
    is_ours = False

    def why_not(self) -> str:
        """Why it cannot run here, or empty."""
        try:
            for package in self.packages:
                import_module(package)
        except ImportError as error:
            return str(error)
        return ""

    def open(self, trainer: Trainer, folder: Path) -> None:
        self.trainer, self.folder = trainer, folder
        self.start()

    def run(self, steps: range) -> float:
        with nullcontext() if self.is_ours else _without_global_hooks():
            start = time.perf_counter()
            for number in steps:
                self.step(number)
            self.flush()
            return time.perf_counter() - start

    def names(self) -> list[str]:
        """What it captures."""
        return self.trainer.activation_names()

    def weights(self) -> Tensors:
        return self.trainer.model.state_dict()

    def start(self) -> None:
        pass

    def step(self, number: int) -> None:
        self.trainer.step(number)

    def flush(self) -> None:
        """Returns once another process could read the steps so far."""

    def check(self, number: int, expected: Tensors) -> None:
        """Reads one of the latest steps back."""

    def discard(self) -> None:
        """Frees the disk of steps that have been checked."""

    def check_all(self) -> None:
        """After the last step."""

    def close(self) -> None:
        pass


class HookedWay(Way):
    def start(self) -> None:
        hook_activations(self.trainer, self.take)

    def take(self, name: str, tensor: Tensor) -> None:
        pass


class EmptyHooks(HookedWay):
    label = "empty Python hooks"
