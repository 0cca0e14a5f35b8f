"""The MLP's step from Python. Its tensors are small, so the cost of each hook shows."""

from collections.abc import Iterator

from harness import workloads
from harness.bench import Bench
from harness.figures import Figure
from harness.training import compare, step_time
from ways import tapped
from ways.way import EmptyHooks, Way


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(2e9)
    ours = {
        tapped.Whole(): "mlp_whole",
        tapped.Statistics(): "mlp_stats",
        tapped.NothingDue(): "mlp_idle",
    }
    limits = [EmptyHooks(), Way()]
    steps = bench.size(100, 10)
    pairs = compare(bench, workloads.mlp, [*ours, *limits], steps=steps, rounds=bench.rounds(21))
    for way, target in ours.items():
        yield Figure("targets", "", samples=pairs[way].time_ratios, target=target)
    yield step_time("MLP step", list(pairs.values()), steps)
    for way in limits:
        yield Figure("limits", f"MLP step, {way.label}", samples=pairs[way].time_ratios)
