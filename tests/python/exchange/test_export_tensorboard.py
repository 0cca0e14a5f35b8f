"""Event files, read back by TensorBoard's own loader."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from export_runs import DTYPES, LOSSES, ODD_NAMES, STEPS, VALUES, WILD, awkward_run, export
from numpy.testing import assert_allclose, assert_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import tensortap as tt


def load(folder):
    keep_all = {"scalars": 0, "histograms": 0}
    with np.errstate(over="ignore"):  # in TensorBoard's percentiles of `huge`
        return EventAccumulator(str(folder), keep_all).Reload()


def curve(events, tag):
    known = tag in events.Tags()["scalars"]
    return [(point.step, point.value) for point in events.Scalars(tag)] if known else []


@pytest.fixture(scope="module", params=[[], ["--follow"]], ids=["once", "follow"])
def out(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "out"
    assert (
        export(awkward_run(), out, "--format", "tensorboard", "--stats", "all", *request.param) == 0
    )
    return out


@pytest.fixture(scope="module")
def events(out):
    return load(out)


def test_scalars_keep_their_names_and_times(events):
    assert_equal(curve(events, "loss"), list(zip(STEPS, np.float32(LOSSES), strict=True)))
    recorded = tt.Reader(awkward_run()).load("loss", 10).ns_since_epoch
    assert events.Scalars("loss")[1].wall_time == recorded / 1e9
    assert curve(events, "retyped") == [(0, *tt.Reader(awkward_run()).series("retyped")[1])]
    escaped = {"x@mean": "x%40mean", "x%40mean": "x%2540mean"}
    found = [curve(events, escaped.get(name, name)) for name in ODD_NAMES]
    assert found == [[(0, number)] for number in range(len(ODD_NAMES))]


def test_a_resumed_run_shows_one_history(events):
    assert curve(events, "attempt") == [(0, 0), (10, 1)]


@pytest.mark.parametrize("name", ["act/fc", "x"], ids=["stored by call", "from the tensor"])
def test_statistics_and_histograms_cover_the_step(events, name):
    assert_allclose(curve(events, f"{name}@std"), np.c_[STEPS, VALUES.std(axis=(1, 2))], 1e-6)
    points = events.Histograms(f"{name}@histogram")
    assert [point.step for point in points] == STEPS
    for point, values in zip(points, VALUES, strict=True):
        bins = point.histogram_value
        assert bins.num == 6
        assert np.histogram(values, [bins.min, *bins.bucket_limit])[0].tolist() == bins.bucket


def test_every_dtype_and_odd_value_has_statistics(events):
    for dtype in DTYPES:
        largest = {"bool": 1, "float4_e2m1fn_x2": 2}.get(dtype, 4)
        assert curve(events, f"dtype/{dtype}@max") == [(0, largest)]
    counts = {"wild@posinf": 1, "act/nan@nan": 2, "sparse@zero": 4, "huge@max": np.inf}
    assert {tag: curve(events, tag)[0][1] for tag in counts} == counts
    assert curve(events, "grad/weight@count") == [(20, 4)]
    assert events.Histograms("wild@histogram")[0].histogram_value.num == 2
    assert np.isfinite(events.Histograms("huge@histogram")[0].histogram_value.bucket_limit).all()
    assert "act/nan@histogram" not in events.Tags()["histograms"]


def test_other_modes_and_ranks_are_runs_of_their_own(out):
    assert list(out.parent.iterdir()) == [out]
    assert {path.name: curve(load(path), "loss") for path in out.iterdir() if path.is_dir()} == {
        "validate.rank0": [(20, 7)],
        "%3D%2E%2E%2Fval.rank0": [(20, 8)],
        "train.rank3": [(0, 9)],
    }


@pytest.mark.parametrize("follow", [[], ["--follow"]])
def test_overwrite_replaces_only_our_event_files(tmp_path, follow):
    theirs = tmp_path / "events.out.tfevents.1.trainer"
    theirs.touch()
    command = [awkward_run(), tmp_path, "--format", "tensorboard", *follow, "--names", "loss"]
    assert (export(*command), export(*command)) == (0, 2)
    assert export(*command, "--mode", "validate", "--overwrite") == 0
    assert theirs.exists() and len(list(tmp_path.rglob("events.*"))) == 2
    assert curve(load(tmp_path), "loss") == [(20, 7)]


def test_few_statistics_are_sent_unless_more_are_asked_for(tmp_path):
    for out, options in {"usual": [], "chosen": ["--stats", "l2,nan"]}.items():
        command = [awkward_run(), tmp_path / out, "--format", "tensorboard", "--names", "act/*"]
        assert export(*command, *options) == 0
    usual = {f"act/{name}@{stat}" for name in ("fc", "nan") for stat in ("mean", "rms", "absmax")}
    assert set(load(tmp_path / "usual").Tags()["scalars"]) == {*usual, "act/nan@nan"}
    chosen = {f"act/{name}@{stat}" for name in ("fc", "nan") for stat in ("l2", "nan")}
    assert set(load(tmp_path / "chosen").Tags()["scalars"]) == chosen


def test_a_short_vector_has_a_curve_for_each_index(events):
    assert_equal([curve(events, f"wild[{i}]") for i in range(5)], [[(0, x)] for x in WILD])


@contextmanager
def following(run, out):
    command = ["-m", "tensortap", "export", run, out, "--format", "tensorboard", "--follow"]
    command += ["--wait", "--stats", "count"]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(out, tag, point):
    deadline = time.monotonic() + 120
    while not out.exists() or point not in curve(load(out), tag):
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_follow_shows_a_live_run_and_ends_with_it(record, run_path, tmp_path):
    out = tmp_path / "out"
    with following(run_path, out) as process:
        assert b"waiting for" in process.stderr.readline()
        recorder = record(tt.StatsListener("act/*"))
        with recorder.step(0):
            tt.tap("fc", torch.ones(2))
        wait_for(out, "act/fc@count", (0, 2))  # with no later step to push it out
        with recorder.step(0):
            tt.tap("fc", torch.ones(3))
        recorder.log("loss", 0.5, step=1)
        assert process.poll() is None
        recorder.close()
        assert process.wait(120) == 0
    assert curve(load(out), "act/fc@count") == [(0, 2), (0, 5)]
    assert curve(load(out), "loss") == [(1, 0.5)]


def test_follow_leaves_out_what_a_restart_has_taken_over(record, run_path, tmp_path):
    with record() as recorder:
        for step in range(4):
            recorder.log("loss", 0, step=step)
    recorder = record()
    recorder.log("loss", 1, step=1)
    recorder.flush()
    with following(run_path, tmp_path / "out") as process:
        wait_for(tmp_path / "out", "loss", (1, 1))
        recorder.close()
        assert process.wait(120) == 0
    (path,) = (tmp_path / "out").iterdir()
    written = [event for event in LegacyEventFileLoader(str(path)).Load() if event.summary.value]
    assert [event.step for event in written] == [0, 1]


def test_ctrl_c_leaves_what_follow_has_read(record, run_path, tmp_path):
    recorder = record()
    for step in range(2):
        recorder.log("loss", step, step=step)
    recorder.flush()
    handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # an ignored one is inherited
    with following(run_path, tmp_path / "out") as process:
        signal.signal(signal.SIGINT, handler)
        wait_for(tmp_path / "out", "loss", (0, 0))
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == -signal.SIGINT
    assert curve(load(tmp_path / "out"), "loss") == [(0, 0), (1, 1)]
