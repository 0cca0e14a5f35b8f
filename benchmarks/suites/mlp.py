"""The MLP's step from Python. Its tensors are small, so the cost of each hook shows."""

from collections.abc import Iterator

from harness import workloads
from harness.bench import Bench
from harness.figures import Figure
from harness.training import compare
from ways import tapped
from ways.way import EmptyHooks, Way


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(2e9)
    jobs = {
        tapped.Whole(): ("whole tensors", "mlp_whole"),
        tapped.Statistics(): ("statistics", "mlp_stats"),
        tapped.NothingDue(): ("nothing due", "mlp_idle"),
        EmptyHooks(): ("nothing due", ""),
        Way(): ("nothing due", ""),
    }
    steps = bench.size(100, 10)
    pairs = compare(bench, workloads.mlp, list(jobs), steps=steps, rounds=bench.rounds(21))
    for way, (job, target) in jobs.items():
        yield Figure("peers", way.label, "x", pairs[way].time_ratios, target, group=job)
