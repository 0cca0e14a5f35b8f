"""The Python Reader, with the files in the page cache."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import checks
from harness.bench import MIB, Bench, size_text
from harness.figures import Figure, per
from harness.pairing import pair, timed
from harness.producer import Producer, name_of, stamp_of

import tensortap as tt

NAMES = 200
LOOKUPS = 20


def _make_run(folder: Path, size: int, names: int, steps: int) -> Producer:
    with Producer(folder, size) as producer:
        producer.open("tensor", names)
        producer.store(steps)
        producer.finish()
    return producer


def _open_and_load(made: Producer) -> float:
    """At steps spread over the run, each with a new Reader."""

    def load(step: int, index: int) -> None:
        first = tt.Reader(made.run).load(name_of(index), step).numpy()[0]
        checks.require(first == stamp_of(step, index), "another record came")

    places = [(made.steps * i // LOOKUPS, NAMES * i // LOOKUPS) for i in range(LOOKUPS)]
    return sum(timed(load, step, index) for step, index in places)


def _large(bench: Bench, size: int) -> Iterator[Figure]:
    """Both sides return each tensor in new memory."""
    count = bench.size(256 * MIB, 32 * MIB) // size
    with bench.folder() as folder, open(folder / "raw", "w+b") as raw:
        made = _make_run(folder, size, 1, count)
        for step in range(count):
            raw.write(made.expected(step, 0).numpy())
        raw.flush()
        reader, name = tt.Reader(made.run), name_of(0)

        def pread() -> None:
            for step in range(count):
                os.pread(raw.fileno(), size, step * size)

        def load() -> None:
            for step in range(count):
                reader.load(name, step).numpy()

        pairs = pair(partial(timed, pread), partial(timed, load), bench.rounds(11))
    at = size_text(size)
    yield Figure("kernels", at, "x", pairs.speed_ratios, "read_large", "`load` / `pread`")
    yield Figure("limits", f"`pread` of {at}", "GB/s", per(count * size / 1e9, pairs.baseline))


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(1e9)
    steps = bench.size(1000, 50)
    with bench.folder() as folder:
        short, long = (_make_run(folder, 64, NAMES, each) for each in (steps, 10 * steps))
        pairs = pair(
            partial(_open_and_load, short), partial(_open_and_load, long), bench.rounds(15)
        )
    yield Figure("measures", "", samples=pairs.time_ratios, target="open_load")
    for size in bench.size((4 * MIB, 16 * MIB, 64 * MIB), (16 * MIB,)):
        yield from _large(bench, size)
