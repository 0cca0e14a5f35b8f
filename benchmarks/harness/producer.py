"""The C++ producer, which records one tensor over and over."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import tensortap as tt
from harness import checks, machine
from harness.program import Program


def random_tensor(size: int, dtype: str = "float32") -> torch.Tensor:
    """`size` bytes of normally distributed values."""
    kind = getattr(torch, dtype)
    return torch.randn(size // kind.itemsize, generator=torch.Generator().manual_seed(0)).to(kind)


def name_of(index: int) -> str:
    return f"act/layer.{index}"


def stamp_of(step, index: int):
    """The first value of a whole tensor."""
    return (step * 7 + index) % 1_000_003


class Producer(Program):
    def __init__(self, folder: Path, size: int, dtype: str = "float32") -> None:
        super().__init__("bench_producer")
        self.tensor = random_tensor(size, dtype)
        self.run = folder / f"run-{self.pid}"
        source = folder / f"source-{self.pid}"
        self.tensor.view(torch.uint8).numpy().tofile(source)
        self.ask("load", source, dtype)
        source.unlink()

    def open(self, kind: str, names: int, period: int = 1) -> None:
        """The first name is recorded at each step, and the others at every `period`th."""
        self._kind, self._names, self._period, self.steps = kind, names, period, 0
        with machine.other_core(self.pid):
            self.ask("open", self.run, kind, names, period)
        self.flush()  # waits for the writer to start

    def advance(self, command: str, steps: int, *arguments: int) -> list[float]:
        self.steps += steps
        return self.ask(command, steps, *arguments)

    def flush(self) -> float:
        return self.seconds("flush")

    def store(self, steps: int) -> float:
        """The seconds to record and to flush."""
        return self.advance("record", steps)[0] + self.flush()

    def finish(self) -> None:
        """Ends the run and checks it."""
        self.ask("close")
        shared_steps = range(0, self.steps, self._period)
        checks.check_complete(self.run, self.steps + len(shared_steps) * (self._names - 1))
        run = tt.Reader(self.run)
        in_order = np.array_equal(run.steps(name_of(0)), np.arange(self.steps))
        checks.require(in_order, "steps are missing")
        for step in {0, shared_steps[len(shared_steps) // 2], shared_steps[-1]}:
            for index in {0, self._names - 1}:
                self._check_record(run, step, index)

    @contextmanager
    def recording(self, kind: str, names: int) -> Iterator[None]:
        """A run that is checked and deleted afterwards."""
        self.open(kind, names)
        yield
        self.finish()
        shutil.rmtree(self.run)

    def expected(self, step: int, index: int) -> torch.Tensor:
        tensor = self.tensor.clone()
        tensor[0] = stamp_of(step, index)
        return tensor

    def _check_record(self, run: tt.Reader, step: int, index: int) -> None:
        name = name_of(index)
        if self._kind == "stats":
            checks.check_stored_statistics(run, name, step, self.tensor)
        elif self._kind == "histogram":
            checks.check_stored_histogram(run, name, step, self.tensor)
        else:
            stored = run.load(name, step).tensor
            checks.check_tensors({name: stored}, {name: self.expected(step, index)})
