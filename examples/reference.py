"""What the examples check a run against: the same tensors, taken with plain PyTorch hooks."""

from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial

import torch
from torch import Tensor, nn

import tensortap as tt


class Reference:
    """Clones the outputs, gradients and parameters that match `patterns`, under tensortap's names.

    `step` tells the current step, which has at most one backward pass.
    """

    def __init__(self, model: nn.Module, patterns: list[str], step: Callable[[], int]) -> None:
        self._patterns, self._step = patterns, step
        self._tensors: dict[tuple[str, int, int], Tensor] = {}  # by name, step and call
        self._calls: Counter[tuple[str, int]] = Counter()
        self._step_in_backward: int | None = None
        self.recomputed = 0
        for name, module in model.named_modules():
            module.register_forward_hook(partial(self._at_output, name or "__root__"))
        for name, parameter in model.named_parameters():
            parameter.register_post_accumulate_grad_hook(partial(self._at_parameter, name))

    def _keep(self, name: str, tensor: Tensor, call: int = 0) -> None:
        if any(fnmatchcase(name, pattern) for pattern in self._patterns):
            self._tensors[name, self._step(), call] = tensor.detach().clone()

    def _at_output(self, name: str, module: nn.Module, inputs: object, output: object) -> None:
        if self._step_in_backward == self._step():  # checkpointing calls the module again
            self.recomputed += 1
        elif isinstance(output, tuple | dict):
            for key, part in output.items() if isinstance(output, dict) else enumerate(output):
                self._at_output(f"{name}:{key}", module, inputs, part)
        elif isinstance(output, Tensor):
            call = self._calls[name, self._step()]
            self._calls[name, self._step()] += 1
            self._keep(f"act/{name}", output, call)
            if output.requires_grad:
                output.register_hook(partial(self._at_gradient, name, call))

    def _at_gradient(self, name: str, call: int, gradient: Tensor) -> None:
        self._step_in_backward = self._step()
        self._keep(f"act_grad/{name}", gradient, call)

    def _at_parameter(self, name: str, parameter: Tensor) -> None:
        self._keep(f"param/{name}", parameter)
        self._keep(f"grad/{name}", parameter.grad)

    def matches(self, path: str) -> bool:
        """Whether the run's latest attempt has exactly these tensors and no others."""
        run = tt.Reader(path)
        attempt = run.status().ranks[0].attempt
        stored = {
            (record.name, record.step, record.call): record.tensor
            for record in run.follow(kind="tensor", attempt=attempt, from_start=True)
            if "/" in record.name  # the others are logged numbers
        }
        wrong = [
            key
            for key in sorted(stored.keys() | self._tensors.keys())
            if not _identical(stored.get(key), self._tensors.get(key))
        ]
        for name, step, call in wrong[:10]:
            print(f"{name} at step {step}, call {call} is missing, extra or different")
        dtypes = ", ".join(sorted({str(tensor.dtype) for tensor in stored.values()}))
        print(f"{len(stored)} tensors ({dtypes}), of which {len(wrong)} differ from the reference")
        return bool(stored) and not wrong


def _identical(a: Tensor | None, b: Tensor | None) -> bool:
    return a is not None and b is not None and a.dtype == b.dtype and torch.equal(a, b)
