"""Times ways of capturing against plain training, and checks what each has stored."""

import gc
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import count

import torch
from ways.way import Tensors, Way, hook_activations

from harness import checks
from harness.bench import Bench
from harness.figures import Figure
from harness.pairing import Pairs, Sampler, alternate
from harness.workloads import Trainer, Workload


class Reference:
    """Repeats the contenders' steps in plain PyTorch, to know what they should have stored."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self._next = 0

    def advance(self, steps: int) -> dict[int, Tensors]:
        """The tensors of the first and the last of the next steps."""
        block = range(self._next, self._next + steps)
        self._next = block.stop
        taken = {}
        for number in block:
            if number in (block[0], block[-1]):
                taken[number] = self._take(number)
            else:
                self.trainer.step(number)
        return taken

    def _take(self, number: int) -> Tensors:
        parameters = dict(self.trainer.model.named_parameters())
        tensors = {f"param/{name}": each.detach().clone() for name, each in parameters.items()}

        def keep(name: str, tensor: torch.Tensor) -> None:
            tensors[name] = tensor.detach().clone()

        handles = hook_activations(self.trainer, keep)
        self.trainer.step(number)
        for handle in handles:
            handle.remove()
        return tensors | {f"grad/{name}": each.grad.clone() for name, each in parameters.items()}


def block_sampler(run: Callable[[range], float], steps: int) -> Sampler:
    starts = count(0, steps)

    def sample() -> float:
        start = next(starts)
        return run(range(start, start + steps))

    return sample


def compare(
    bench: Bench,
    workload: Workload,
    ways: Sequence[Way],
    *,
    steps: int,
    rounds: int,
    baseline: Way | None = None,
) -> dict[Way, Pairs]:
    """Each way trains a model of its own, `steps` steps and a flush at a time."""
    baseline = baseline or Way()
    reference = Reference(workload())
    with ExitStack() as stack:
        for way in (baseline, *ways):
            way.open(workload(), stack.enter_context(bench.folder()))
            stack.callback(way.close)

        def check_round() -> None:
            for number, tensors in reference.advance(steps).items():
                for way in ways:
                    way.check(number, {name: tensors[name] for name in way.names()})
            for way in ways:
                way.discard()
            # Otherwise, whoever next sets off a full collection pays for everyone's objects.
            gc.collect()
            gc.freeze()

        samplers = {way: block_sampler(way.run, steps) for way in ways}
        results = alternate(block_sampler(baseline.run, steps), samplers, rounds, check_round)
        for way in (baseline, *ways):
            way.check_all()
        for way in ways:
            checks.check_tensors(way.weights(), reference.trainer.model.state_dict())
    return results


def step_time(label: str, pairs: Sequence[Pairs], steps: int) -> Figure:
    """The baseline's."""
    times = [statistics.median(each) for each in zip(*(p.baseline for p in pairs), strict=True)]
    return Figure("limits", f"{label} without capture", "ms", [1e3 * t / steps for t in times])
