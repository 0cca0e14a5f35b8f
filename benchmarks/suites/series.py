"""One name's curve of a million steps, from a new Reader, in a run with 200 names.

The other names are logged at every 20th step, which makes 1.6 GB. With --dense they are logged at
every step, which makes 29 GB. TensorBoard's loader parses every event, so its time is scaled by
the number of records from a smaller file with the same mix.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import checks
from harness.bench import Bench
from harness.figures import Figure
from harness.pairing import pair, timed
from harness.producer import Producer, name_of, stamp_of

import tensortap as tt

NAMES = 200
BYTES_PER_RECORD = 150
TENSORBOARD_RECORDS = 20_000


def _write_events(folder: Path, period: int) -> tuple[int, int]:
    """Returns the numbers of steps and of records."""
    from torch.utils.tensorboard import SummaryWriter

    step = records = 0
    with SummaryWriter(folder, max_queue=1000) as writer:
        while records < TENSORBOARD_RECORDS or step % period:
            for index in range(NAMES if step % period == 0 else 1):
                writer.add_scalar(name_of(index), stamp_of(step, index), step)
                records += 1
            step += 1
    return step, records


def _load_events(folder: Path, steps: int) -> None:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), {"scalars": 0}).Reload().Scalars(name_of(0))
    checks.require(len(events) == steps, "TensorBoard's curve is incomplete")


def _load_curve(run: Path, steps: int) -> float:
    curves = []
    seconds = timed(lambda: curves.append(tt.Reader(run).series(name_of(0))))
    every = np.arange(steps)
    checks.require(np.array_equal(curves[0], (every, stamp_of(every, 0))), "the curve differs")
    return seconds


def run(bench: Bench) -> Iterator[Figure]:
    steps, period = bench.size(1_000_000, 10_000), 1 if bench.dense else 20
    records = steps + (NAMES - 1) * steps // period
    bench.require_disk(records * BYTES_PER_RECORD)
    label, rounds = f"{records / 1e6:.3g} million records", bench.rounds(7)
    with bench.folder() as folder, bench.folder() as events:
        with Producer(folder, 4) as producer:
            producer.open("tensor", NAMES, period)
            producer.store(steps)
            producer.finish()
        try:
            event_steps, event_records = _write_events(events, period)
        except ImportError as error:
            yield Figure("measures", "", target="series_speed", note=str(error))
            seconds = [_load_curve(producer.run, steps) for _ in range(rounds + 1)][1:]
        else:
            pairs = pair(
                lambda: timed(_load_events, events, event_steps) * records / event_records,
                lambda: _load_curve(producer.run, steps),
                rounds,
            )
            yield Figure("measures", label, samples=pairs.speed_ratios, target="series_speed")
            seconds = pairs.seconds
    yield Figure("measures", label, "ms", [1e3 * each for each in seconds], "series_time")
