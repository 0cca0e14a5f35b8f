"""The MLP's step beside each way that people capture today, like with like."""

import statistics
from collections.abc import Iterator, Sequence

from harness import workloads
from harness.bench import Bench
from harness.figures import Figure
from harness.training import compare
from ways import background, files, lens, loggers, tapped, torch_statistics
from ways.way import Way


def _measure(bench: Bench, job: str, ways: Sequence[Way], steps: int, rounds: int) -> list[Figure]:
    able = [way for way in ways if not way.why_not()]
    steps, rounds = bench.size(steps, 3), bench.rounds(rounds)
    pairs = compare(bench, workloads.mlp, able, steps=steps, rounds=rounds) if able else {}
    ratios = {way: pairs[way].time_ratios if way in able else [] for way in ways}
    return [
        Figure("peers", way.label, samples=ratios[way], group=job, note=way.why_not())
        for way in ways
    ]


def _against_best(figures: Sequence[Figure], target: str) -> Figure:
    ours, *peers = figures
    best = min((peer for peer in peers if peer.samples), key=lambda peer: peer.median)
    # A round's own divisor could be near zero by noise alone.
    added = statistics.median(best.samples) - 1
    shares = [(ratio - 1) / added for ratio in ours.samples] if added > 0 else []
    note = "" if shares else "the peer's cost was lost in the noise"
    return Figure("targets", best.label, "share", shares, target, note=note)


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(1e9)
    ways = [tapped.Whole(), background.BackgroundProcess(), background.BackgroundThread()]
    ways += [files.Safetensors(), files.Savez(), files.H5pyChunks()]
    ways += [files.TorchSave(), files.H5pyDatasets()]
    whole = _measure(bench, "whole tensors", ways, steps=80, rounds=9)
    yield from whole
    yield _against_best(whole, "added_whole")

    ways = [tapped.Statistics(), torch_statistics.ThreeOps(), torch_statistics.SixOps()]
    reduced = _measure(bench, "statistics", ways, steps=80, rounds=9)
    yield from reduced
    yield _against_best(reduced, "added_stats")

    ways = [tapped.Histograms(), loggers.TensorBoard()]
    yield from _measure(bench, "histograms", ways, steps=30, rounds=5)
    ways = [tapped.ParameterHistograms(), loggers.WandbWatch()]
    yield from _measure(bench, "histograms of parameters and gradients", ways, steps=30, rounds=5)
    yield from _measure(bench, "whole tensors", [lens.TorchLens()], steps=5, rounds=5)
