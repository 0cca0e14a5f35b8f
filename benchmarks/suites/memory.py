"""Peak resident memory beyond the ring, early in a run and at ten times its length."""

import os
from collections.abc import Iterator

from harness import checks, machine, usage, workloads
from harness.bench import MIB, Bench, size_text
from harness.figures import Figure
from harness.producer import Producer

import tensortap as tt


def _figures(job: str, length: str, writer: float, trainer: float) -> Iterator[Figure]:
    yield Figure("memory", f"writer, {length}", "MiB", [writer], "writer_memory", job)
    yield Figure("memory", f"trainer, {length}", "MiB", [trainer], "trainer_memory", job)


def _python(bench: Bench) -> Iterator[Figure]:
    """What the Recorder adds to a process that has trained already, its imports included."""
    trainer, pid, steps = workloads.mlp(), os.getpid(), bench.size(400, 10)
    for number in range(50):
        trainer.step(number)
    usage.forget_peak(pid)
    before = usage.resident_mib(pid)
    peaks = {}
    with bench.folder() as run:
        listeners = [tt.StatsListener("*"), tt.TensorListener("act*", every=10)]
        with machine.other_core():
            recorder = tt.Recorder(run, listeners)
        with recorder:
            recorder.attach(trainer.model, trainer.optimizer)
            for number in range(10 * steps):
                with recorder.step(number):
                    trainer.step(number)
                if number + 1 in (steps, 10 * steps):
                    recorder.flush()
                    own = usage.peak_mib_beyond_ring(pid) - before
                    peaks[number + 1] = usage.peak_mib_beyond_ring(usage.writer_pid(run)), own
        checks.check_complete(run)
    for length, (writer, own) in peaks.items():
        yield from _figures("MLP from Python", f"{length:,} steps", writer, own)


def _cpp(bench: Bench, size: int, names: int, steps: int) -> Iterator[Figure]:
    """The whole process counts."""
    with bench.folder() as folder, Producer(folder, size) as producer:
        with producer.recording("tensor", names):
            for more in (steps, 9 * steps):
                producer.store(more)
                pids = usage.writer_pid(producer.run), producer.pid
                peaks = map(usage.peak_mib_beyond_ring, pids)
                length = f"{producer.steps * names:,} records"
                yield from _figures(f"{size_text(size)} from C++", length, *peaks)


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(3e9)
    yield from _python(bench)
    yield from _cpp(bench, 64, 200, bench.size(5000, 50))
    yield from _cpp(bench, MIB, 2, bench.size(100, 2))
