"""Peers that compute statistics with Torch ops, and append them to a file once a step."""

import math

import numpy as np
import torch
from harness import checks
from torch import Tensor

from ways.way import HookedWay, Tensors


class SixOps(HookedWay):
    label = "six statistics by Torch ops"

    def reduce(self, tensor: Tensor) -> tuple[Tensor, ...]:
        std, mean = torch.std_mean(tensor, correction=0)
        return *tensor.aminmax(), mean, std, torch.linalg.vector_norm(tensor), tensor.isnan().sum()

    def interpret(self, row: np.ndarray, count: int) -> dict[str, float]:
        return dict(zip(("min", "max", "mean", "std", "l2"), row[:5], strict=True))

    def start(self) -> None:
        super().start()
        self._file = open(self.folder / "statistics", "wb")  # noqa: SIM115
        self._steps = 0

    def take(self, name: str, tensor: Tensor) -> None:
        self._taken[name] = self.reduce(tensor.detach())

    def step(self, number: int) -> None:
        self._taken: dict[str, tuple[Tensor, ...]] = {}
        self.trainer.step(number)
        numbers = [each.item() for row in self._taken.values() for each in row]
        self._file.write(np.array(numbers, np.float32))
        self._steps += 1

    def flush(self) -> None:
        self._file.flush()

    def check(self, number: int, expected: Tensors) -> None:
        table = np.fromfile(self._file.name, np.float32).reshape(self._steps, len(expected), -1)
        for name, row in zip(self._taken, table[number].astype(float), strict=True):
            tensor = expected[name]
            checks.check_statistics(name, self.interpret(row, tensor.numel()), tensor)

    def close(self) -> None:
        self._file.close()


class ThreeOps(SixOps):
    """The fewest ops from which the rest follows. It counts nothing, and one NaN spoils all."""

    label = "`aminmax`, `sum` and `dot` alone"

    def reduce(self, tensor: Tensor) -> tuple[Tensor, ...]:
        flat = tensor.reshape(-1)
        return *flat.aminmax(), flat.sum(), flat.dot(flat)

    def interpret(self, row: np.ndarray, count: int) -> dict[str, float]:
        low, high, total, squares = row
        mean, l2 = total / count, math.sqrt(squares)
        std = math.sqrt(max(squares / count - mean**2, 0))
        return {"min": low, "max": high, "mean": mean, "std": std, "l2": l2}
