"""Statistics along an axis and extra moments, as examples of any reducer, in every export."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from command_line import open_recorder
from export_runs import export
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensortap as tt
from tensortap._exchange.exporting import table_columns
from tensortap._exchange.exporting.options import REDUCER_STATISTICS
from tensortap._exchange.importing import ImportOptions, import_files

VALUES = np.random.default_rng(0).standard_normal((3, 2, 5, 4))  # step, call, token, channel
WIDE = np.arange(100.0)[None]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("reducers")
    listeners = [tt.StatsListener("act/*", per=-1), tt.StatsListener("act/x", extra="absmean")]
    with open_recorder(path, listeners) as recorder:
        for step, calls in enumerate(VALUES):
            with recorder.step(step):
                for values in calls:
                    tt.tap("x", torch.from_numpy(values))
                tt.tap("wide", torch.from_numpy(WIDE[:, step:]))
    return path


def largest_in(path):
    if path.suffix == ".npz":
        return np.load(path)["per/act/x@axis_stats"]["max"]
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["axis_stats/per/act/x/values"]["max"]
    place = REDUCER_STATISTICS["axis_stats"].index("max")
    return load_file(path)["per/act/x@axis_stats"][..., place]


@pytest.mark.parametrize("name", ["x.npz", "x.h5", "x.safetensors"])
def test_files_of_arrays_hold_them_and_give_them_back(run, tmp_path, name):
    assert export(run, tmp_path / name) == 0
    assert_array_equal(largest_in(tmp_path / name), VALUES.max(axis=2).reshape(6, 4))
    done = import_files(tmp_path / name, tmp_path / "copy", ImportOptions())
    assert (done.imported, done.skipped) == (tt.Reader(run).status().stored, 0)
    copy = tt.Reader(tmp_path / "copy")
    assert_array_equal(copy.series("per/act/x", "max")[1], VALUES.max(axis=(1, 2)))
    assert_array_equal(copy.series("per/act/wide", "min", start=2)[1], WIDE[:, 2:])
    assert_allclose(copy.series("act/x", "absmean")[1], abs(VALUES).mean(axis=(1, 2, 3)))


def test_a_table_has_a_row_for_each_index(run, tmp_path, monkeypatch):
    monkeypatch.setattr(table_columns, "_MOST_CELLS", 10)
    assert export(run, tmp_path / "x.parquet") == 0
    table = pq.read_table(tmp_path / "x.parquet").to_pandas()
    rows = table[table.name == "per/act/x"]
    assert list(zip(rows.step, rows.call, rows["index"], strict=True)) == list(np.ndindex(3, 2, 4))
    assert_array_equal(rows["max"], VALUES.max(axis=2).ravel())
    assert (set(rows["count"]), rows.absmean.count(), table.value.count()) == ({5}, 0, 0)
    moments = table[table.kind == "moments"]
    assert_allclose(moments.absmean, abs(VALUES).mean(axis=(2, 3)).ravel())
    assert moments["index"].count() == 0


def test_charts_have_a_curve_for_each_index_of_a_short_axis(run, tmp_path):
    assert export(run, tmp_path, "--format", "tensorboard") == 0
    events = EventAccumulator(str(tmp_path), {"histograms": 0}).Reload()

    def values(tag):
        return [point.value for point in events.Scalars(tag)]

    assert_allclose(values("per/act/x@absmax[3]"), abs(VALUES[..., 3]).max(axis=(1, 2)), 1e-6)
    assert_allclose(values("act/x@absmean"), abs(VALUES).mean(axis=(1, 2, 3)), 1e-6)
    wide = [point.histogram_value for point in events.Histograms("per/act/wide@mean")]
    assert [(bins.num, bins.min, bins.max) for bins in wide] == [(100 - n, n, 99) for n in range(3)]
