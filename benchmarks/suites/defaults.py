"""One line of `tt.watch` with nothing configured, beside the libraries that do the same job."""

from collections.abc import Iterator
from functools import partial

import torch
from harness import machine, workloads
from harness.bench import Bench
from harness.figures import Figure
from harness.training import against_twin
from harness.workloads import Workload
from ways import monitors, tapped


def _row(bench: Bench, name: str, workload: Workload, target: str, steps: int) -> Iterator[Figure]:
    figure, ours = partial(Figure, "defaults", group=name), tapped.Defaults()
    pairs = against_twin(bench, workload, ours, steps=steps, rounds=bench.rounds(21))
    yield figure("without capture", "ms", [1e3 * each / steps for each in pairs.baseline])
    yield figure(ours.label, samples=pairs.time_ratios, target=target)
    # The peers are far enough from 1 to need less time.
    briefly = partial(against_twin, steps=max(steps // 10, 1), rounds=bench.rounds(3))
    for peer in (monitors.NvidiaInspect(), monitors.ModuleMonitor()):
        ratios = [] if peer.why_not() else briefly(bench, workload, peer).time_ratios
        yield figure(peer.label, samples=ratios, note=peer.why_not())


def run(bench: Bench) -> Iterator[Figure]:
    llama = partial(workloads.llama, *bench.size((4, 128), (1, 8)))
    accumulating = partial(workloads.llama, 1, bench.size(32, 4), passes=bench.size(8, 2))
    resnet = partial(workloads.resnet, *bench.size((8, 96), (2, 32)))
    yield from _row(bench, "Llama", llama, "defaults_llama", 1)
    yield from _row(bench, "Llama, 8 micro-batches", accumulating, "defaults_accumulation", 1)
    yield from _row(bench, "ResNet-18", resnet, "", 1)
    yield from _row(bench, "MLP", workloads.mlp, "defaults_mlp", bench.size(100, 10))
    with machine.both_cores():
        torch.set_num_threads(2)
        yield from _row(bench, "Llama, two threads", llama, "defaults_threads", 1)
        yield from _row(bench, "ResNet-18, two threads", resnet, "defaults_threads", 1)
