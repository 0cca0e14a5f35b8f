"""How calls, ranks, vectors and any reducer's records make a curve, against plain PyTorch."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from command_line import open_recorder

import tensortap as tt

VALUES = torch.randn(3, 2, 5, 4, generator=torch.Generator().manual_seed(0))  # by step and call
NAN = math.nan


def kurtosis(values):
    centred = values.double() - values.double().mean()
    return (centred.pow(4).mean() / centred.pow(2).mean() ** 2 - 3).item()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    listeners = [
        tt.StatsListener("act/x", extra="kurtosis"),
        tt.StatsListener("act/x", per=-1),
        tt.StatsListener(["act/one", "act/plain"]),
        tt.FingerprintListener("act/x"),
        tt.NormListener("act/x"),
        tt.TensorListener("act/whole"),
    ]
    with open_recorder(path, listeners) as recorder:
        for step, calls in enumerate(VALUES):
            with recorder.step(step):
                for values in calls:
                    for name in "x", "whole", "plain":
                        tt.tap(name, values)
                    recorder.log("loss", values[0, 0])
                tt.tap("one", torch.tensor([2.5, NAN, -math.inf][step]))
                recorder.log("load", torch.arange(step + 1.0))
    return tt.Reader(path)


def test_a_steps_numbers_give_their_mean_and_its_norms_their_root_of_squares(run):
    assert run.series("loss")[1] == pytest.approx(VALUES[:, :, 0, 0].mean(1).tolist())
    assert run.series("loss", call=0)[1].tolist() == VALUES[:, 0, 0, 0].tolist()
    assert run.load("loss", 1).tensor == VALUES[1, 1, 0, 0]
    for name in "norm/act/x", "norm/__all__":
        assert run.series(name)[1] == pytest.approx(VALUES.flatten(1).norm(dim=1).tolist())


def test_statistics_of_one_element_give_its_value(run):
    np.testing.assert_array_equal(run.series("act/one")[1], [2.5, NAN, -math.inf])
    assert run.series("act/plain")[0].size == 0


def test_statistics_along_an_axis_are_arrays(run):
    by_channel = VALUES.flatten(1, 2).double()
    np.testing.assert_allclose(run.series("per/act/x", "mean")[1], by_channel.mean(1), atol=1e-6)
    stats = run.stats("per/act/x", 2, call=1)
    np.testing.assert_array_equal(stats.absmax, VALUES[2, 1].abs().amax(0))
    np.testing.assert_array_equal(stats.count, np.full(4, 5), strict=True)
    assert repr(stats) == "Stats(each member an array of shape (4,))"
    assert run.names(kind="axis_stats") == ["per/act/x"]
    followed = list(run.follow("per/*", from_start=True))
    loaded = run.load("per/act/x", 2, kind="axis_stats")
    for record in followed[-1], loaded:
        np.testing.assert_array_equal(record.summary.statistics["absmax"], stats.absmax)


@pytest.mark.parametrize("name", ["act/x", "act/whole"])
def test_moments_and_fingerprints_come_from_their_records_or_from_the_tensor(run, name):
    expected = [kurtosis(calls) for calls in VALUES]
    assert run.series(name, "kurtosis")[1] == pytest.approx(expected, abs=1e-5)
    stats = pickle.loads(pickle.dumps(run.stats(name, 1)))
    assert stats.kurtosis == pytest.approx(expected[1], abs=1e-5)
    assert stats.absmin == VALUES[1].abs().min()
    fingerprint = run.fingerprint(name, 1, call=0)
    assert fingerprint.hash == run.fingerprint("act/x", 1, call=0).hash
    apart = fingerprint.distance(run.fingerprint(name, 2, call=0))
    assert apart == pytest.approx((VALUES[1, 0] - VALUES[2, 0]).norm().item(), rel=0.3)
    assert run.stats("act/plain", 1).kurtosis is run.fingerprint("act/plain", 1) is None


def test_vectors_are_padded_and_have_a_row_for_each_element_in_a_frame(run):
    np.testing.assert_array_equal(run.series("load")[1], [[0, NAN, NAN], [0, 1, NAN], [0, 1, 2]])
    frame = run.to_pandas(start=2)
    assert list(frame.columns) == ["name", "step", "index", "value"]
    assert frame["name"].unique().tolist() == [
        "act/one",
        "load",
        "loss",
        "norm/__all__",
        "norm/act/x",
    ]
    assert frame[frame["name"] == "load"][["index", "value"]].values.tolist() == [
        [0, 0],
        [1, 1],
        [2, 2],
    ]
    assert frame[frame["name"] == "loss"]["index"].isna().all()
    assert "index" not in run.to_pandas("loss")

    table = run.to_pandas("*act/[px]*", ["max", "kurtosis"])
    by_name = dict(list(table.groupby("name", observed=True)))
    assert by_name["per/act/x"]["max"].tolist() == VALUES.amax((1, 2)).flatten().tolist()
    assert by_name["act/plain"]["kurtosis"].isna().all()
    assert by_name["act/x"]["kurtosis"].notna().all()
    lazy = run.to_dask_frame("*act/[px]*", ["max", "kurtosis"]).compute(scheduler="sync")
    pd.testing.assert_frame_equal(lazy.reset_index(drop=True), table)


def test_ranks_merge_activations_and_refuse_gradients_that_are_no_replicas(run_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    listeners = [tt.StatsListener("*"), tt.StatsListener("*", per=-1), tt.NormListener("grad/*")]
    for rank, batches in enumerate(VALUES[:2, :]):
        monkeypatch.setenv("RANK", str(rank))
        model = torch.nn.Sequential(torch.nn.Linear(4, 1, bias=False))
        torch.nn.init.ones_(model[0].weight)
        with open_recorder(run_path, listeners) as recorder:
            recorder.attach(model)
            for step, batch in enumerate([VALUES[2, 0], batches[0]]):
                with recorder.step(step):
                    model.zero_grad()
                    model(batch).sum().backward()
    run = tt.Reader(run_path)
    outputs = VALUES[:2, 0].sum(-1)
    assert run.stats("per/act/0", 1, rank="all").max == pytest.approx([outputs.max().item()])
    assert run.stats("per/param/0.weight", 1, rank="all").count.tolist() == [1] * 4
    norm = VALUES[2, 0].sum(0).norm().item()
    assert run.series("norm/__all__", stop=1, rank="all")[1] == pytest.approx([norm])
    for name, stat in ("norm/__all__", None), ("grad/0.weight", "l2"), ("per/grad/0.weight", "l2"):
        with pytest.raises(tt.Error, match="differs between ranks 0 and 1 at step 1.*shards="):
            run.series(name, stat, rank="all")
