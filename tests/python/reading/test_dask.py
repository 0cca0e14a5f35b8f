"""Lazy arrays and frames, computed by the worker processes of a local cluster."""

import os

import numpy as np
import pandas as pd
import pytest
from command_line import open_recorder
from distributed import Client, LocalCluster

import tensortap as tt

VALUES = np.random.default_rng(0).normal(size=(2, 6, 4, 3)).astype(np.float32)  # by rank and step


@pytest.fixture
def run(run_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, steps in enumerate(VALUES):
        monkeypatch.setenv("RANK", str(rank))
        with open_recorder(run_path) as recorder:
            for step, values in enumerate(steps):
                recorder.log("x[0]", values, step=10 * step)
                recorder.log("x0", values.sum(), step=10 * step)
                recorder.log("growing", np.ones(step + 2), step=step)
    return tt.Reader(run_path)


def test_worker_processes_read_the_run_themselves(run):
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as c:
        seen = c.run(lambda reader: (os.getpid(), reader.ranks()), run).values()
        assert len({os.getpid(), *(pid for pid, _ in seen)}) == 3
        assert [ranks for _, ranks in seen] == [[0, 1], [0, 1]]

        steps, array = run.to_dask_array("x[0]", start=10, rank=1)
        assert (steps.tolist(), array.chunksize) == ([10, 20, 30, 40, 50], (1, 4, 3))
        np.testing.assert_array_equal(array.compute(), VALUES[1, 1:], strict=True)

        frame = run.to_dask_frame("x*", ["max", "count"], rank="all")
        assert frame.npartitions == 2
        table = frame.compute().reset_index(drop=True)
        pd.testing.assert_frame_equal(table, run.to_pandas("x*", ["max", "count"], rank="all"))
        highest = table[table["name"] == "x[0]"]["max"]
        np.testing.assert_array_equal(highest, VALUES.max(axis=(0, 2, 3)))

        # The cluster still holds the first frame's results, which must not serve the second.
        held = run.to_dask_frame("x0", rank=1).persist()
        assert len(held.compute()) == 6
        with open_recorder(run.path) as recorder:
            recorder.log("x0", 0.0, step=60)
        assert len(run.to_dask_frame("x0", rank=1).compute()) == 7


def test_an_array_reads_only_the_steps_that_are_computed_and_needs_one_shape(run):
    _, array = run.to_dask_array("growing")
    assert array[0].compute(scheduler="sync").tolist() == [1, 1]
    with pytest.raises(tt.BadValueError, match=r"is float64\[3\] at step 1, but was float64\[2\]"):
        array[1].compute(scheduler="sync")
    with pytest.raises(tt.BadValueError, match="no stored tensor"):
        run.to_dask_array("x0", start=100)


def test_a_frame_of_nothing_has_its_columns(run):
    frame = run.to_dask_frame("nothing").compute(scheduler="sync")
    assert (list(frame.columns), len(frame)) == (["name", "step", "value"], 0)
    with pytest.raises(tt.BadValueError, match="maximum"):
        run.to_dask_frame("x*", "maximum")
