"""What every way of capturing has in common."""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from harness.workloads import Trainer
from torch import Tensor
from torch.utils.hooks import RemovableHandle

Tensors = dict[str, Tensor]


def hook_activations(
    trainer: Trainer, take: Callable[[str, Tensor], None]
) -> list[RemovableHandle]:
    """Gives `take` each leaf module's output and its gradient."""

    def hook_for(name: str) -> Callable[..., None]:
        take_output, take_gradient = partial(take, f"act/{name}"), partial(take, f"act_grad/{name}")

        def hook(module: object, inputs: object, output: Tensor) -> None:
            take_output(output)
            output.register_hook(take_gradient)

        return hook

    return [each.register_forward_hook(hook_for(name)) for name, each in trainer.leaves().items()]


class Way:
    """Trains without capture. Each subclass adds its own."""

    label = "no capture, against itself"
    packages: tuple[str, ...] = ()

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
