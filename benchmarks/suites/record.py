"""One call of `Recorder::record` with 64 bytes, in bursts, while the writer drains."""

from collections.abc import Iterator

from harness.bench import Bench
from harness.figures import Figure
from harness.pairing import pair
from harness.producer import Producer

NAMES = 32


def run(bench: Bench) -> Iterator[Figure]:
    tails = []
    with bench.folder() as folder, Producer(folder, 64) as producer:

        def median_call() -> float:
            median, tail = producer.advance("each", bench.size(2000, 100))
            producer.flush()
            tails.append(tail)
            return median

        with producer.recording("tensor", NAMES):
            pairs = pair(lambda: producer.seconds("clock", 100_000), median_call, bench.rounds(21))

    # The interval around a call includes one clock read of the stopwatch's own.
    for target, times in (("record_median", pairs.seconds), ("record_tail", tails[1:])):
        reads = [time / clock - 1 for time, clock in zip(times, pairs.baseline, strict=True)]
        yield Figure("measures", "", "clock reads", reads, target)
    yield Figure("limits", "reading the clock", "ns", [1e9 * each for each in pairs.baseline])
