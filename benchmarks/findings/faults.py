"""Finite faults to plant in the Llama's training, each with what `diagnose` should say."""

import copy
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn import functional

import tensortap as tt
from findings.training import Job, llama

GARBAGE_ROWS = [3, 11]

COMMON_STEPS = 300
_SCHEDULE_LENGTH = 1500


@dataclass(frozen=True)
class Fault:
    plant: Callable[[Job, int], None]
    """Takes the number of steps since the fault began."""
    origin: str
    module: str | None = None
    """The reported module must be this one, or lie in it."""
    steps: int = 10
    """How long training goes on with it."""
    lateness: range = range(1)
    """By how many steps the reported beginning may follow the true one, which is 0."""


def _rate_burst(job: Job, age: int) -> None:
    job.boost = 40 if age < 3 else 1


def _garbage(job: Job, age: int) -> None:
    if age == 0:
        job.batch[GARBAGE_ROWS] = torch.randint(256, (len(GARBAGE_ROWS), job.batch.size(1)))


def _scaled_weights(job: Job, age: int) -> None:
    if age == 0:
        job.model.model.layers[1].mlp.down_proj.weight.data *= 8


def _growing_logits(job: Job, age: int) -> None:
    """Each step's queries are a tenth larger than the last's, with the weights as they were."""
    queries = job.model.model.layers[1].self_attn.q_proj
    queries.forward = lambda x: functional.linear(x, queries.weight) * 1.1 ** (age + 1)


def _slow_divergence(job: Job, age: int) -> None:
    job.boost = 1.05 ** (age + 1)


FAULTS = {
    "rate-burst": Fault(_rate_burst, "update"),
    "garbage-rows": Fault(_garbage, "data"),
    # Scaled before a step is the same as changed by the update of the step before.
    "scaled-weights": Fault(
        _scaled_weights, "update", "model.layers.1.mlp.down_proj", 10, range(-1, 0)
    ),
    "growing-logits": Fault(
        _growing_logits, "forward", "model.layers.1.self_attn", 45, range(-3, 4)
    ),
    "slow-divergence": Fault(_slow_divergence, "update", None, 130, range(-10, 11)),
}


def _listeners() -> list[tt.Listener]:
    """The default one, and statistics by sample of two gradients."""
    return [
        tt.StatsListener(["act/*", "act_grad/*", "param/*", "grad/*"]),
        tt.StatsListener(["act_grad/model.embed_tokens", "act_grad/lm_head"], per=0),
    ]


def train_with_each(folder: Path, seed: int) -> Iterator[tuple[str, Path, int]]:
    """Gives each fault's name, run and first step. The runs resume one common beginning."""
    beginning = llama(seed)
    beginning.train(folder / f"beginning-{seed}", range(COMMON_STEPS), _SCHEDULE_LENGTH)
    for number, (name, fault) in enumerate(FAULTS.items()):
        job = llama(100 * seed + number)  # for batches of its own
        job.model.load_state_dict(beginning.model.state_dict())
        job.optimizer.load_state_dict(copy.deepcopy(beginning.optimizer.state_dict()))
        run = shutil.copytree(folder / f"beginning-{seed}", folder / f"{name}-{seed}")
        first = COMMON_STEPS + 50 + seed % 7

        def plant(job: Job, step: int, fault: Fault = fault, first: int = first) -> None:
            if step >= first:
                fault.plant(job, step - first)

        steps = range(COMMON_STEPS, first + fault.steps)
        job.train(run, steps, _SCHEDULE_LENGTH, plant, _listeners())
        yield name, run, first
