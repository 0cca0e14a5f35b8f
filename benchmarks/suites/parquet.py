"""`to_pandas`, a Parquet export and a `diff` of ten million statistics records, against pyarrow.

pyarrow writes the table that the export gave, with its default settings, and reads it back.
`diff` compares the run with itself, so it reads the records twice.
"""

from collections.abc import Iterator
from functools import partial

import pandas  # noqa: F401 - so that to_pandas is not timed with it
import pyarrow.parquet as pq
from harness import checks
from harness.bench import Bench
from harness.figures import Figure
from harness.pairing import alternate, timed
from harness.producer import Producer, name_of

import tensortap as tt
from tensortap._exchange.exporting import ExportOptions, export_run
from tensortap._exchange.layout import STATISTICS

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

        def to_pandas() -> None:
            frame = tt.Reader(producer.run).to_pandas("*", STATISTICS)
            checks.require(len(frame) == NAMES * steps, "the frame is incomplete")
            checks.require(frame["std"].iloc[-1] == last["std"], "the frame differs")

        def diff() -> None:
            found = tt.diff(producer.run, producer.run)
            checks.require(found.stats_compared == NAMES * steps, "diff left records out")

        contenders = {
            "to_pandas": partial(timed, to_pandas),
            "parquet": partial(timed, export_run, producer.run, options),
            "diff": partial(timed, diff),
        }
        # The first export has brought the run into the page cache.
        found = alternate(
            partial(timed, write_and_read), contenders, bench.rounds(3), warm_up=False
        )
    label = f"{NAMES * steps / 1e6:.3g} million records"
    for target, pairs in found.items():
        yield Figure("measures", label, samples=pairs.time_ratios, target=target)
    yield Figure("limits", "pyarrow writing and reading the table", "s", found["parquet"].baseline)
