"""From the first record to the flush that says the last is committed."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from harness import checks, machine
from harness.bench import MIB, Bench
from harness.figures import Figure, per
from harness.pairing import pair, timed
from harness.producer import Producer

NAMES = 32


def _write_raw(path: Path, data: np.ndarray, count: int) -> float:
    def write() -> None:
        with open(path, "wb", buffering=0) as file:
            for _ in range(count):
                file.write(data)

    with machine.other_core():
        seconds = timed(write)
    checks.require(path.stat().st_size == count * data.nbytes, "a write was cut short")
    path.unlink()
    return seconds


def _write_datasets(path: Path, data: np.ndarray, count: int) -> float:
    with h5py.File(path, "w", libver="latest") as file:

        def write() -> None:
            for number in range(count):
                file.create_dataset(str(number), data=data)
            file.flush()

        seconds = timed(write)
        checks.require(np.array_equal(file[str(count - 1)], data), "h5py's data differs")
    return seconds


def _large(bench: Bench, folder: Path) -> Iterator[Figure]:
    steps = bench.size(16, 1)  # twice what the ring holds
    with Producer(folder, MIB) as producer:

        def store() -> float:
            with producer.recording("tensor", NAMES):
                return producer.store(steps)

        data = producer.tensor.numpy()
        pairs = pair(
            lambda: _write_raw(folder / "raw", data, steps * NAMES), store, bench.rounds(9)
        )
    yield Figure("measures", "", samples=pairs.speed_ratios, target="store_large")
    speeds = per(steps * NAMES * MIB / 1e9, pairs.baseline)
    yield Figure("limits", "buffered `write` of 1 MiB", "GB/s", speeds)


def _small(bench: Bench, folder: Path) -> Iterator[Figure]:
    steps, datasets = bench.size((16_000, 2000), (300, 100))
    with Producer(folder, 64) as producer, producer.recording("tensor", NAMES):
        data = producer.tensor.numpy()
        pairs = pair(
            lambda: _write_datasets(folder / "small.h5", data, datasets) / datasets,
            lambda: producer.store(steps) / (steps * NAMES),
            bench.rounds(9),
        )
    yield Figure("measures", "", samples=pairs.speed_ratios, target="store_small")
    yield Figure("limits", "h5py datasets of 64 bytes", "thousand/s", per(1e-3, pairs.baseline))


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(2e9)
    with bench.folder() as folder:
        yield from _large(bench, folder)
        yield from _small(bench, folder)
