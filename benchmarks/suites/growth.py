"""Time and memory must grow no faster than the job, and a reader must not slow the trainer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from harness import machine, usage, workloads
from harness.bench import KIB, Bench, size_text
from harness.figures import Figure
from harness.pairing import alternate, pair, timed
from harness.producer import Producer, name_of
from harness.training import compare
from ways import followed, tapped

import tensortap as tt


@dataclass(frozen=True)
class Job:
    kind: str
    size: int
    names: int
    steps: int


class _Runs:
    """Stores one job again and again, and keeps what else was seen of each run."""

    def __init__(self, bench: Bench, job: Job) -> None:
        self._bench, self._job = bench, job
        self.seen: dict[str, list[float]] = {}

    def __call__(self) -> float:
        job = self._job
        with self._bench.folder() as folder, Producer(folder, job.size) as producer:
            producer.open(job.kind, job.names)
            seconds = producer.store(job.steps)
            writer = usage.peak_mib_beyond_ring(usage.writer_pid(producer.run))
            trainer = usage.peak_mib_beyond_ring(producer.pid)
            producer.finish()
            listing = median(timed(tt.Reader(producer.run).steps, name_of(0)) for _ in range(3))
        seen = {"the writer's memory": writer, "the trainer's memory": trainer}
        for what, value in (seen | {"time to list one name's steps": listing}).items():
            self.seen.setdefault(what, []).append(value)
        return seconds


def _tenfold(bench: Bench, job: Job, what: str) -> Iterator[Figure]:
    small, large = _Runs(bench, job), _Runs(bench, replace(job, **{what: 10 * getattr(job, what)}))
    pairs = pair(small, large, bench.rounds(3))
    kind = "statistics" if job.kind == "stats" else "whole tensors"
    start = f"{job.steps:,} steps of {job.names} names of {size_text(job.size)}"
    group = f"{kind}, ten times the {what}, from {start}"
    yield Figure("growth", "time to store", samples=pairs.time_ratios, group=group)
    for label, values in large.seen.items():
        ratios = [many / few for many, few in zip(values, small.seen[label], strict=True)]
        yield Figure("growth", label, samples=ratios[1:], group=group)


def _threads(bench: Bench, size: int, steps: int) -> Iterator[Figure]:
    """The same records, shared out. The threads may use both cores."""
    with bench.folder() as folder, Producer(folder, size) as producer:

        def store(threads: int) -> float:
            with machine.both_cores(producer.pid):
                return producer.advance("threads", steps, threads)[0] + producer.flush()

        with producer.recording("tensor", names=8):
            contenders = {threads: partial(store, threads) for threads in (1, 2, 8)}
            results = alternate(partial(store, 1), contenders, bench.rounds(7))
    group = f"time to store {8 * steps:,} records of {size_text(size)}, against one thread"
    for threads, pairs in results.items():
        label = "1 thread, as a control" if threads == 1 else f"{threads} threads"
        yield Figure("growth", label, samples=pairs.time_ratios, group=group)


def _modules(bench: Bench) -> Iterator[Figure]:
    for depth in (8, 80):
        way, workload = tapped.Statistics(), partial(workloads.mlp, depth)
        steps = bench.size(800, 80) // depth
        pairs = compare(bench, workload, [way], steps=steps, rounds=bench.rounds(7))
        group = "MLP step with statistics, against no capture"
        yield Figure("growth", f"{depth} layers", samples=pairs[way].time_ratios, group=group)


def _live_reader(bench: Bench) -> Iterator[Figure]:
    ways = {
        "statistics": (followed.FollowedStatistics(), tapped.Statistics()),
        "whole tensors": (followed.FollowedWhole(), tapped.Whole()),
    }
    for label, (way, unread) in ways.items():
        steps, rounds = bench.size(100, 10), bench.rounds(15)
        pairs = compare(bench, workloads.mlp, [way], steps=steps, rounds=rounds, baseline=unread)
        group = "MLP step while a process follows every record, against no reader"
        yield Figure("growth", label, samples=pairs[way].time_ratios, group=group)


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(3e9)
    scale = bench.size(1, 20)
    for what in ("steps", "names", "size"):
        yield from _tenfold(bench, Job("tensor", 16 * KIB, 20, 200 // scale), what)
        yield from _tenfold(bench, Job("stats", 4 * KIB, 200, 500 // scale), what)
    yield from _threads(bench, 64, 20_000 // scale)
    yield from _threads(bench, 64 * KIB, 80 // scale)
    yield from _modules(bench)
    yield from _live_reader(bench)
