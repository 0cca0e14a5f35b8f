"""The MLP's step from C++. Python repeats the steps to check what was stored."""

from collections.abc import Iterator

import torch
from harness import checks, machine, workloads
from harness.bench import Bench
from harness.figures import Figure
from harness.pairing import pair
from harness.program import Program
from harness.training import Reference, step_time

import tensortap as tt


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(2e9)
    steps, rounds = bench.size(100, 10), bench.rounds(21)
    trainer = workloads.mlp()
    with bench.folder() as folder:
        start = [*trainer.model.parameters(), trainer.inputs, trainer.targets]
        torch.cat([each.detach().flatten() for each in start]).numpy().tofile(folder / "start")
        with Program("bench_mlp_trainer") as program:
            program.ask("load", folder / "start")
            with machine.other_core(program.pid):
                program.ask("open", folder / "run")
            pairs = pair(
                lambda: program.seconds("plain", steps),
                lambda: program.seconds("tapped", steps),
                rounds,
            )

        names, total = trainer.activation_names(), steps * (rounds + 1)
        checks.check_complete(folder / "run", total * len(names))
        reader = tt.Reader(folder / "run")
        for number, tensors in Reference(trainer).advance(total).items():
            stored = {name: reader.load(name, number).tensor for name in reader.names()}
            checks.check_tensors(stored, {name: tensors[name] for name in names})
    yield Figure("measures", "", samples=pairs.time_ratios, target="mlp_cpp")
    yield step_time("MLP step from C++", [pairs], steps)
