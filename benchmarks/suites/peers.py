"""The MLP's step with each way that people capture today. The mlp suite has tensortap's own figures
for whole tensors and for statistics."""

from collections.abc import Iterator, Sequence

from harness import workloads
from harness.bench import Bench
from harness.figures import Figure
from harness.training import compare
from ways import background, files, lens, loggers, monitors, tapped, torch_statistics
from ways.way import Way


def _measure(bench: Bench, job: str, ways: Sequence[Way], steps: int) -> Iterator[Figure]:
    able = [way for way in ways if not way.why_not()]
    steps, rounds = bench.size(steps, 3), bench.rounds(5)
    pairs = compare(bench, workloads.mlp, able, steps=steps, rounds=rounds) if able else {}
    for way in ways:
        ratios = pairs[way].time_ratios if way in able else []
        yield Figure("peers", way.label, samples=ratios, group=job, note=way.why_not())


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(1e9)
    # A way that works in the background gets long samples, so that its last flush counts little.
    ways = [background.BackgroundProcess(), background.BackgroundThread()]
    yield from _measure(bench, "whole tensors", ways, steps=80)
    ways = [files.Safetensors(), files.Savez(), files.H5pyChunks()]
    ways += [files.TorchSave(), files.H5pyDatasets()]
    yield from _measure(bench, "whole tensors", ways, steps=20)
    ways = [torch_statistics.ThreeOps(), torch_statistics.SixOps()]
    yield from _measure(bench, "statistics", ways, steps=40)
    ways = [tapped.Histograms(), loggers.TensorBoard()]
    yield from _measure(bench, "histograms", ways, steps=30)
    ways = [tapped.ParameterHistograms(), loggers.WandbWatch()]
    yield from _measure(bench, "histograms of parameters and gradients", ways, steps=30)
    ways = [tapped.Fingerprints(), *map(monitors.DebugModeHashes, ("norm", "hash_tensor"))]
    yield from _measure(bench, "fingerprints", ways, steps=20)
    yield from _measure(bench, "whole tensors", [lens.TorchLens()], steps=5)
