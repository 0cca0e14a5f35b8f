"""The default listeners on real models, eager and compiled, against the same without capture."""

import os
from collections.abc import Iterator
from functools import partial
from statistics import median

import torch
from harness import checks, pretrained
from harness.bench import Bench
from harness.figures import Figure
from harness.machine import ROOT
from harness.pairing import Pairs, pair
from harness.training import block_sampler
from harness.workloads import Trainer, Workload
from ways import tapped
from ways.way import Way

import tensortap as tt


class _Defaults(tapped.Defaults):
    def check_one_more_step(self) -> None:
        """Dropout and fusion rule out a twin, so the model's own tensors are the reference."""
        trainer, number = self.trainer, self.steps
        parameters = dict(trainer.model.named_parameters())
        expected = {f"param/{name}": each.detach().clone() for name, each in parameters.items()}
        loss = trainer.loss

        def keep_output(output: object, targets: torch.Tensor) -> torch.Tensor:
            name = "act/__root__" if torch.is_tensor(output) else "act/__root__:logits"
            expected[name] = getattr(output, "logits", output).detach()
            return loss(output, targets)

        trainer.loss = keep_output
        self.run(range(number, number + 1))
        expected |= {f"grad/{name}": each.grad for name, each in parameters.items()}
        self.check(number, expected)
        for kind in ("act", "act_grad"):
            checks.require(len(self.reader.names(f"{kind}/*")) > 50, f"{kind}/* is incomplete")
        self.check_all()


def _measure(bench: Bench, workload: Workload, compiled: bool) -> tuple[Pairs, int]:
    def prepare(trainer: Trainer) -> Trainer:
        if compiled:
            trainer.model.compile(backend=bench.size("inductor", "aot_eager"))
        return trainer

    plain, ours = Way(), _Defaults()
    with bench.folder() as folder:
        plain.open(prepare(workload()), folder)
        ours.open(prepare(workload()), folder)
        try:
            pairs = pair(block_sampler(plain.run, 1), block_sampler(ours.run, 1), bench.rounds(9))
            ours.check_one_more_step()
            return pairs, len(tt.Reader(ours.path).names())
        finally:
            ours.close()


def run(bench: Bench) -> Iterator[Figure]:
    # Compiling takes most of the first run's time.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(ROOT / "build" / "bench" / "inductor")
    tokens, images = bench.size(((2, 128), (8, 224)), ((1, 8), (2, 64)))
    models = {
        f"`{pretrained.DISTILGPT2}`, {tokens[0]} x {tokens[1]} tokens": partial(
            pretrained.distilgpt2, *tokens
        ),
        f"`{pretrained.RESNET18}`, {images[0]} images of {images[1]} x {images[1]}": partial(
            pretrained.resnet18, *images
        ),
    }
    # Eager goes first, since compiling changes how the process's modules are hooked.
    for label, compiled in (("eager", False), ("compiled", True)):
        for name, workload in models.items():
            pairs, names = _measure(bench, workload, compiled)
            step = median(pairs.baseline)
            note = f"{names} names, in a step of {step:.2f} s"
            yield Figure("models", label, samples=pairs.time_ratios, group=name, note=note)
