"""With default settings: how soon another process sees a record, and what an idle writer costs."""

import time
from collections.abc import Iterator

import numpy as np
from harness import checks, machine, usage
from harness.bench import KIB, Bench
from harness.figures import Figure
from harness.producer import Producer

import tensortap as tt

MEAN_PAUSE_MICROSECONDS = 1000


def _p99_milliseconds(producer: Producer, count: int) -> float:
    follower = tt.Reader(producer.run).follow(timeout=60)
    steps = range(producer.steps, producer.steps + count)
    producer.steps += count
    producer.send("paced", count, MEAN_PAUSE_MICROSECONDS)
    delays = []
    for step, record in zip(steps, follower, strict=False):
        delays.append(time.time_ns() - record.ns_since_epoch)
        checks.require(record.step == step, f"step {record.step} came instead of {step}")
    checks.require(len(delays) == count, "some records never became visible")
    producer.reply()
    return float(np.percentile(delays, 99)) / 1e6


def _idle_percent(writer: int, seconds: float) -> float:
    start, before = time.perf_counter(), usage.cpu_seconds(writer)
    time.sleep(seconds)
    return 100 * (usage.cpu_seconds(writer) - before) / (time.perf_counter() - start)


def run(bench: Bench) -> Iterator[Figure]:
    count, seconds = bench.size((1000, 1.0), (100, 0.2))
    with bench.folder() as folder, Producer(folder, 16 * KIB) as producer:
        # The producer keeps its core busy, so the reader shares the writer's.
        with producer.recording("tensor", names=1), machine.other_core():
            delays = [_p99_milliseconds(producer, count) for _ in range(bench.rounds(7))]
            writer = usage.writer_pid(producer.run)
            idle = [_idle_percent(writer, seconds) for _ in range(bench.rounds(5))]
    yield Figure("measures", "", "ms", delays, "visible")
    yield Figure("measures", "", "%", idle, "idle_writer")
