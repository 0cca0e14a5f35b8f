"""Statistics and scalars are read in batches, whose size must not show in what is exported."""

import shutil
from operator import itemgetter

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from command_line import flip_a_bit, open_recorder
from export_runs import export
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensortap as tt
from tensortap._exchange.exporting import selection

TAPS = ["[a]", "[a]*", "[a]?", "b"]  # as patterns, they would not match themselves
STEPS, RESUMED_AT = 100, 70


def value(attempt, step, call):
    return attempt * 1000 + step + call / 4 + 0.125


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("batches")
    for attempt, steps in enumerate([range(90), range(RESUMED_AT, STEPS)]):
        with open_recorder(path, [tt.StatsListener("act/*")]) as recorder:
            for step in steps:
                with recorder.step(step):
                    recorder.log("loss", -value(attempt, step, 0))
                    for call in range(2):
                        for name in TAPS:
                            tt.tap(name, torch.full((call + 2,), value(attempt, step, call)))
    return path


def expected_rows():
    history = [(int(step >= RESUMED_AT), step) for step in range(STEPS)]
    taps = [
        (f"act/{name}", step, call, [call + 2], None, value(attempt, step, call))
        for name in TAPS
        for attempt, step in history
        for call in range(2)
    ]
    return taps + [("loss", step, 0, [], -value(each, step, 0), None) for each, step in history]


def rows_in(path):
    table = pq.read_table(path, columns=["name", "step", "call", "shape", "value", "mean"])
    return [tuple(row.values()) for row in table.to_pylist()]


def spy_on(monkeypatch, owner, name):
    """The results of the function's calls."""
    results, function = [], getattr(owner, name)

    def spy(*arguments, **keywords):
        results.append(function(*arguments, **keywords))
        return results[-1]

    monkeypatch.setattr(owner, name, spy)
    return results


@pytest.mark.parametrize("most", [1, 150], ids=["less than a step", "some steps"])
def test_a_full_batch_loses_and_repeats_nothing(run, tmp_path, monkeypatch, most):
    monkeypatch.setattr(selection, "_MOST_ROWS", most)
    batches = spy_on(monkeypatch, selection, "record_table")
    assert export(run, tmp_path / "x.parquet") == 0
    assert sorted(rows_in(tmp_path / "x.parquet"), key=itemgetter(0)) == expected_rows()
    assert max(len(batch) for batch in batches if batch) <= max(most, 2 * len(TAPS) + 1)
    assert (None in batches) == (most > 1)
    assert pq.ParquetFile(tmp_path / "x.parquet").num_row_groups > 1


def test_no_record_takes_a_query_of_its_own(run, tmp_path, monkeypatch):
    queries = spy_on(monkeypatch, selection, "records_at")
    assert export(run, tmp_path / "x.parquet") == export(run, tmp_path / "x.npz") == 0
    assert queries == []


def test_charts_show_what_series_gives(run, tmp_path):
    command = [run, tmp_path, "--format", "tensorboard", "--names", "act/b", "--stats", "all"]
    assert export(*command) == 0
    events = EventAccumulator(str(tmp_path)).Reload()
    for stat in ("count", "min", "mean", "std", "l2"):
        steps, values = tt.Reader(run).series("act/b", stat)
        points = [(point.step, point.value) for point in events.Scalars(f"act/b@{stat}")]
        assert points == list(zip(steps, np.float32(values), strict=True))


def test_damage_costs_only_the_records_of_its_chunk(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    (segment,) = copy.glob("rank-0/attempt-1/stats-*.h5")
    with h5py.File(segment) as file:
        _, chunk = file["records"].id.read_direct_chunk((0,))
    flip_a_bit(copy, "*.h5", chunk)
    assert export(copy, tmp_path / "x.parquet") == 1
    assert "(4 skipped for damage)" in capsys.readouterr().out
    spared = [row for row in expected_rows() if row[0] == "loss" or row[1] < RESUMED_AT]
    assert rows_in(tmp_path / "x.parquet") == spared
