"""A Parquet export and a `diff` of ten million statistics records, against pyarrow alone.

pyarrow writes the table that the export gave, with its default settings, and reads it back.
`diff` compares the run with itself, so it reads the records twice.
"""

from collections.abc import Iterator

import pyarrow.parquet as pq
from harness import checks
from harness.bench import Bench
from harness.figures import Figure
from harness.pairing import pair, timed
from harness.producer import Producer, name_of

import tensortap as tt
from tensortap._exchange.exporting import ExportOptions, export_run

NAMES = 2000
BYTES_PER_RECORD = 200


def run(bench: Bench) -> Iterator[Figure]:
    steps = bench.size(5000, 20)
    bench.require_disk(NAMES * steps * BYTES_PER_RECORD)
    with bench.folder() as folder:
        with Producer(folder, 256) as producer:
            producer.open("stats", NAMES)
            producer.store(steps)
            producer.finish()
        options = ExportOptions(folder / "ours.parquet", overwrite=True)
        export_run(producer.run, options)
        table = pq.read_table(options.out)
        checks.require(table.num_rows == NAMES * steps, "the table is incomplete")
        last = table.slice(table.num_rows - 1).to_pylist()[0]
        place = max(map(name_of, range(NAMES))), steps - 1
        checks.require((last["name"], last["step"]) == place, "the table ends elsewhere")
        stored = {key: last[key] for key in ("min", "max", "mean", "std", "l2", "count")}
        checks.check_statistics(last["name"], stored, producer.tensor, 1e-6)

        def write_and_read() -> None:
            pq.write_table(table, folder / "theirs.parquet")
            pq.read_table(folder / "theirs.parquet")

        pairs = pair(
            lambda: timed(write_and_read),
            lambda: timed(export_run, producer.run, options),
            bench.rounds(5),
        )

        def diff() -> None:
            found = tt.diff(producer.run, producer.run)
            checks.require(found.stats_compared == NAMES * steps, "diff left records out")

        diffs = pair(lambda: timed(write_and_read), lambda: timed(diff), bench.rounds(3))
    label = f"{NAMES * steps / 1e6:.3g} million records"
    yield Figure("targets", label, samples=pairs.time_ratios, target="parquet")
    yield Figure("targets", label, samples=diffs.time_ratios, target="diff")
