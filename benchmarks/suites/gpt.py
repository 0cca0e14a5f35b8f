"""The GPT's step. Its tensors are large, so the cost of each byte shows."""

from collections.abc import Iterator
from functools import partial

from harness import workloads
from harness.bench import Bench
from harness.figures import Figure
from harness.training import compare, step_time
from ways import files, tapped, torch_statistics
from ways.way import EmptyHooks


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(3e9)
    workload = partial(workloads.gpt, batch=bench.size(8, 1))
    whole, statistics, hooks = tapped.Whole(), tapped.Statistics(), EmptyHooks()
    ways = [whole, statistics, hooks]
    pairs = compare(bench, workload, ways, steps=1, rounds=bench.rounds(15))
    yield step_time("GPT step", list(pairs.values()), 1)
    yield Figure("limits", f"GPT step, {hooks.label}", samples=pairs[hooks].time_ratios)

    # The peers are far enough from 1 to need fewer rounds.
    jobs = {
        "whole tensors": (whole, files.Safetensors(), files.Savez(), files.H5pyChunks()),
        "statistics": (statistics, torch_statistics.SixOps(), torch_statistics.ThreeOps()),
    }
    peers = [way for ways in jobs.values() for way in ways[1:] if not way.why_not()]
    pairs |= compare(bench, workload, peers, steps=1, rounds=bench.rounds(5))
    targets = {whole: "gpt_whole", statistics: "gpt_stats"}
    for job, ways in jobs.items():
        for way in ways:
            ratios = pairs[way].time_ratios if way in pairs else []
            target = targets.get(way, "")
            yield Figure("gpt", way.label, "x", ratios, target, group=job, note=way.why_not())
