"""DDP, FSDP2 and tensor parallelism under one real torchrun, against a single process."""

import dataclasses
import fcntl
import json
import os
import shutil
from urllib.request import urlopen

import numpy as np
import pytest
import ranks_job
import torch
from browser import serving
from command_line import report, tensortap
from launcher import torchrun
from ranks_job import RANKS, STEPS, WHOLE

import tensortap as tt

WAYS = ["ddp", "fsdp", "hsdp", "tp", "fsdp_tp"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One launch, also where pytest-xdist spreads these tests over its workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "torchrun"
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            torchrun(RANKS, ranks_job.__file__, folder)
    return folder


@pytest.fixture(scope="module")
def expected():
    """Each step's tensors by name, from plain PyTorch."""
    model, steps = ranks_job.new_model(), []
    optimizer = ranks_job.new_optimizer(model)
    for step in range(STEPS):
        up = model.up(ranks_job.batch(step))
        up.retain_grad()
        model.head(model.down(up.tanh())).square().mean().backward()
        seen = {"act/up": up, "act_grad/up": up.grad}
        for name, parameter in model.named_parameters():
            seen |= {f"param/{name}": parameter, f"grad/{name}": parameter.grad}
            for key, value in optimizer.state[parameter].items():
                seen[f"optim/{name}:{key}"] = value
        steps.append({name: value.detach().numpy().copy() for name, value in seen.items()})
        for parameter in model.parameters():
            parameter.grad.mul_(0.5)
        optimizer.step()
        optimizer.zero_grad()
    return steps


def state_in(tensors):
    return {name: value for name, value in tensors.items() if not name.startswith("act")}


def assert_describes(stats, values):
    wanted = values.size, values.min(), values.max(), values.mean(), values.std()
    assert (stats.count, stats.min, stats.max, stats.mean, stats.std) == pytest.approx(wanted)


@pytest.mark.parametrize("way", WAYS)
def test_the_models_state_is_reassembled_under_its_own_names(runs, expected, way):
    run = tt.Reader(runs / way)
    assert run.ranks() == list(range(RANKS))
    assert (run.status().state, run.status().dropped) == ("finished", 0)
    names = [name for kind in ("grad", "optim", "param") for name in run.names(f"{kind}/*")]
    assert names == sorted(state_in(expected[-1]))
    for step, tensors in enumerate(expected):
        for name, values in state_in(tensors).items():
            whole = run.load(name, step, rank="all").numpy()
            np.testing.assert_allclose(whole, values, rtol=1e-10, strict=True, err_msg=name)
    gathered = run.load("param/up.weight", 0, mode="validate", rank="all")
    np.testing.assert_allclose(gathered.numpy(), expected[1]["param/up.weight"], strict=True)


@pytest.mark.parametrize("way", WAYS)
def test_statistics_are_those_of_the_whole_and_count_replicas_once(runs, expected, way):
    run = tt.Reader(runs / way)
    for name in [*state_in(expected[-1]), "act/up"]:
        values = expected[-1][name]
        assert_describes(run.stats(name, STEPS - 1, rank="all"), values)
        histogram = run.histogram(name, STEPS - 1, rank="all")
        assert histogram.counts.tolist() == np.histogram(values, histogram.edges)[0].tolist()
        norms = [np.linalg.norm(tensors[name]) for tensors in expected if name in tensors]
        assert run.series(name, "l2", rank="all")[1] == pytest.approx(norms)


@pytest.mark.parametrize("way", WAYS)
def test_statistics_along_an_axis_and_fingerprints_are_those_of_the_whole(runs, expected, way):
    run, tensors = tt.Reader(runs / way), expected[-1]

    def last(name, stat):
        return run.series(name, stat, rank="all")[1][-1]

    for name in ("grad/up.weight", "grad/down.weight", "act/up"):
        values = tensors[name]
        assert last(f"columns/{name}", "std") == pytest.approx(values.std(0))
        fourth = ((values - values.mean(0)) ** 4).mean(0) / values.var(0) ** 2
        assert last(f"columns/{name}", "kurtosis") + 3 == pytest.approx(fourth, rel=1e-4)
        if name != "act/up":
            assert last(f"rows/{name}", "max") == pytest.approx(values.max(1))
    for name in run.names("param/*"):
        merged = run.fingerprint(f"print/{name}", 0, rank="all")
        whole = tt.Reader(runs / "ddp").fingerprint(name, 0, rank=0)  # from the tensor itself
        assert (merged.hash, merged.count) == (whole.hash, whole.count)
        assert merged.norm == pytest.approx(np.linalg.norm(expected[0][name]), rel=1e-5)
        assert merged.distance(whole) < 1e-5 * whole.norm


@pytest.mark.parametrize("way", WAYS)
def test_norms_are_those_of_the_whole(runs, expected, way):
    run, squares = tt.Reader(runs / way), 0
    for name in run.names("grad/*"):
        norms = np.array([np.linalg.norm(tensors[name]) for tensors in expected])
        assert run.series(f"grad_norm/{name}", rank="all")[1] == pytest.approx(norms)
        squares += norms**2
    assert run.series("grad_norm/__all__", rank="all")[1] == pytest.approx(np.sqrt(squares))
    assert run.load("grad_norm/__all__", 1, rank="all").numpy() == pytest.approx(squares[1] ** 0.5)
    assert run.stats("grad_norm/__all__", 1, rank="all").max == pytest.approx(squares[1] ** 0.5)
    norms = [np.linalg.norm(tensors["act/up"]) for tensors in expected]
    assert run.series("norm/__all__", rank="all")[1] == pytest.approx(norms)


@pytest.mark.parametrize("way", WAYS)
def test_operators_are_the_models_and_not_the_frameworks(runs, expected, way):
    run = tt.Reader(runs / way)
    linear = [f"op/{name}:linear" for name in ("down", "head", "up")]
    assert run.names("op/*") == ["op/__root__:tanh", *linear]
    assert_describes(run.stats("op/up:linear", 1, rank="all"), expected[1]["act/up"])
    passed_back = run.load("act_grad/up", 1, rank=1).numpy()
    assert_describes(run.stats("op_grad/__root__:tanh_backward", 1, rank=1), passed_back)


def test_each_rank_stores_only_its_own_shard(runs, expected):
    run = tt.Reader(runs / "fsdp")
    for name, rows in {"param/up.weight": [2, 2, 2, 1], "grad/head.weight": [1, 0, 0, 0]}.items():
        assert [run.load(name, 0, rank=rank).shape[0] for rank in range(RANKS)] == rows


def test_activations_are_reassembled_only_where_they_are_shards(runs, expected):
    for name in "act/up", "act_grad/up":
        whole = tt.Reader(runs / "tp").load(name, 1, rank="all")
        np.testing.assert_allclose(whole.numpy(), expected[1][name], strict=True)
    for way in "ddp", "fsdp_tp":
        with pytest.raises(tt.BadValueError, match="different data as act/up at step 1"):
            tt.Reader(runs / way).load("act/up", 1, rank="all")
    with pytest.raises(tt.BadValueError, match="different data as loss"):
        tt.Reader(runs / "ddp").series("loss", rank="all")


def test_every_placement_gives_the_whole_or_says_why_not(runs):
    run = tt.Reader(runs / "placements")
    assert len(run.names("whole/*")) == 8
    for name in run.names("whole/*"):
        assert torch.equal(run.load(name, 0, rank="all").tensor, WHOLE), name
        assert_describes(run.stats(name, 0, rank="all"), WHOLE.double().numpy())
    if torch.__version__ < "2.10":  # which has two ways to cut it
        with pytest.raises(tt.Error, match="the placements do not tell where"):
            run.load("uneven", 0, rank="all")
    else:
        assert torch.equal(run.load("uneven", 0, rank="all").tensor, WHOLE)
    assert run.stats("whole/copies", 1, rank="all").count == RANKS * WHOLE.numel()  # no DTensor
    for ask in run.load, run.stats, run.histogram:
        with pytest.raises(tt.Error, match="partial is a Partial DTensor"):
            ask("partial", 0, rank="all")
    assert run.stats("ragged", 0, rank="all").count == 1 + 2 + 3 + 4
    with pytest.raises(tt.Error, match=r"rank 0 takes it for float32 \[4\], and rank 1 for"):
        run.load("ragged", 0, rank="all")


def test_a_rank_that_is_left_out_stores_nothing_and_is_named_as_missing(runs):
    run, full = tt.Reader(runs / "without_2"), tt.Reader(runs / "fsdp")
    assert sorted(path.name for path in run.path.glob("rank-*")) == ["rank-0", "rank-1", "rank-3"]
    assert run.stats("grad/up.weight", 2, rank=3) == full.stats("grad/up.weight", 2, rank=3)
    for ask in run.load, run.stats, run.histogram:
        with pytest.raises(tt.Error, match="grad/up.weight at step 1 lacks the shard of rank 2"):
            ask("grad/up.weight", 1, rank="all")
    with pytest.raises(tt.Error, match="at step 0 lacks the shard of rank 2"):
        run.series("grad_norm/__all__", rank="all")


def test_another_replica_stands_in_for_a_missing_rank(runs, expected, tmp_path):
    run = tt.Reader(shutil.copytree(runs / "hsdp", tmp_path / "copy"))
    shutil.rmtree(run.path / "rank-1")
    whole = run.load("grad/up.weight", 1, rank="all")
    np.testing.assert_allclose(whole.numpy(), expected[1]["grad/up.weight"])
    shutil.rmtree(run.path / "rank-3")
    with pytest.raises(tt.Error, match="lacks the shard of rank 1"):
        run.load("grad/up.weight", 1, rank="all")


@pytest.mark.parametrize("way", WAYS)
def test_shards_are_not_taken_for_replicas_that_differ(runs, way):
    assert tt.diagnose(runs / way).replica_mismatch is None


def test_the_command_shows_the_whole(runs):
    shown = report("show", runs / "fsdp", "grad/up.weight", 1, "--rank", "all")
    stats = tt.Reader(runs / "ddp").stats("grad/up.weight", 1)
    assert shown["shape"] == [7, 5]
    assert shown["stats"] == pytest.approx(dataclasses.asdict(stats))
    assert report("show", runs / "ddp", "act/up", 1, "--rank", "all")["stats"]["count"] == 8 * 7
    missing = tensortap("show", runs / "without_2", "grad/up.bias", "--rank", "all", status=2)
    assert "lacks the shard of rank 2" in missing.stderr


def test_a_sharded_models_call_is_replayed_in_one_process(runs):
    found = tt.replay(runs / "window", ranks_job.Model().double(), module="", step=2, rank=3)
    assert (found.replayed.output, found.replayed.backward, found.not_kept) == ("same", True, [])


def test_the_dashboard_shows_the_whole_or_else_the_lowest_rank(runs):
    with serving(runs / "fsdp", "--no-token") as url:

        def ask(what, name):
            with urlopen(f"{url.rstrip('/')}/api/{what}?rank=all&name={name}") as response:
                return json.load(response)

        assert ask("tensor", "grad/up.weight")["shape"] == [7, 5]
        assert ask("tensor", "act/up")["shape"] == [2, 7]
        for name, rank in ("grad_norm/__all__", "all"), ("loss", 0):
            values = tt.Reader(runs / "fsdp").series(name, rank=rank)[1]
            assert ask("curves", name)["curves"]["value"][1] == values.tolist()
