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
from harness.pairing import Pairs, Sampler, alternate, pair
from harness.workloads import Trainer, Workload


def step_and_take(trainer: Trainer, number: int) -> Tensors:
    """What the default listeners select, by plain hooks. A module's calls are joined."""
    parameters = dict(trainer.model.named_parameters())
    calls = {f"param/{name}": [each.detach().clone()] for name, each in parameters.items()}

    def keep(name: str, tensor: torch.Tensor) -> None:
        calls.setdefault(name, []).append(tensor.detach().clone())

    handles = hook_activations(trainer, keep, containers=True)
    trainer.step(number)
    for handle in handles:
        handle.remove()
    calls |= {f"grad/{name}": [each.grad] for name, each in parameters.items()}
    return {name: torch.cat(each) for name, each in calls.items()}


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
                taken[number] = step_and_take(self.trainer, number)
            else:
                self.trainer.step(number)
        return taken


def block_sampler(run: Callable[[range], float], steps: int, first: int = 0) -> Sampler:
    starts = count(first, steps)

    def sample() -> float:
        start = next(starts)
        return run(range(start, start + steps))

    return sample


def _settle_garbage() -> None:
    """Otherwise, whoever next sets off a full collection pays for everyone's objects."""
    gc.collect()
    gc.freeze()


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
            _settle_garbage()

        samplers = {way: block_sampler(way.run, steps) for way in ways}
        results = alternate(block_sampler(baseline.run, steps), samplers, rounds, check_round)
        for way in (baseline, *ways):
            way.check_all()
        for way in ways:
            checks.check_tensors(way.weights(), reference.trainer.model.state_dict())
    return results


def against_twin(bench: Bench, workload: Workload, way: Way, *, steps: int, rounds: int) -> Pairs:
    """For steps that are too long to repeat for the check. The baseline stays one step behind, and
    is then the reference for the way's last timed step."""
    plain = Way()
    with bench.folder() as folder, ExitStack() as stack:
        plain.open(workload(), folder)
        way.open(workload(), folder)
        stack.callback(way.close)
        way.run(range(1))
        _settle_garbage()
        pairs = pair(block_sampler(plain.run, steps), block_sampler(way.run, steps, 1), rounds)
        last = steps * (rounds + 1)
        way.check(last, step_and_take(plain.trainer, last))
        way.check_all()
        checks.check_tensors(way.weights(), plain.weights())
    gc.unfreeze()
    return pairs


def step_time(label: str, pairs: Sequence[Pairs], steps: int) -> Figure:
    """The baseline's."""
    times = [statistics.median(each) for each in zip(*(p.baseline for p in pairs), strict=True)]
    return Figure("limits", f"{label} without capture", "ms", [1e3 * t / steps for t in times])
