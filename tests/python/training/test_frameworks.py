"""FSDP, pipelines, DeepSpeed and parameters split by hand on two ranks, against one process."""

import fcntl
import os
import subprocess
import sys
from functools import cache

import frameworks_job as job
import numpy as np
import pytest
import torch
from update_reference import measured_update

import tensortap as tt

pytestmark = pytest.mark.needs_torch("2.8")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One launch, also where pytest-xdist spreads these tests over its workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "frameworks"
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            folder.mkdir()
            command = [sys.executable, job.__file__, folder]
            done = subprocess.run(command, capture_output=True, text=True, timeout=280)
            assert done.returncode == 0, done.stderr
            assert "CaptureWarning" not in done.stderr, done.stderr
    return folder


@cache
def in_one_process(idle_update=False):
    model, steps = job.new_model().double(), []
    optimizer = job.new_optimizer(model.parameters())
    if idle_update:
        (0 * model(job.batch(0).double()).sum()).backward()
        measured_update(model, optimizer)
    for step in range(job.STEPS):
        job.loss_of(model(job.batch(step).double())).backward()
        steps.append(measured_update(model, optimizer, job.MAX_NORM))
    return steps


def check_state(run, expected, tolerance):
    """`tolerance` is for the distance from a tensor, as a share of its norm."""
    assert (run.status().state, run.status().dropped) == ("finished", 0)
    names = [name for family in job.FAMILIES for name in run.names(f"{family}/*")]
    assert sorted(names) == sorted(expected[-1])
    for step, tensors in enumerate(expected):
        for name, values in tensors.items():
            whole = run.load(name, step, rank="all").tensor
            assert whole.shape == values.shape, name
            assert (whole - values).norm() <= tolerance * values.norm(), (name, step)
    for name, values in expected[-1].items():
        stats = run.stats(name, job.STEPS - 1, rank="all")
        assert stats.count == values.numel(), name
        assert stats.l2 == pytest.approx(values.norm().item(), rel=tolerance), name
    norms = [
        torch.cat([each.flatten() for name, each in tensors.items() if name[:5] == "grad/"]).norm()
        for tensors in expected
    ]
    assert run.series("norm/__all__", rank="all")[1] == pytest.approx(
        np.array(norms), rel=tolerance
    )
    ratios = [
        each["update/down.weight"].norm() / each["param/down.weight"].norm() for each in expected
    ]
    stored = run.series("update/down.weight", "ratio", rank="all")[1]
    assert stored == pytest.approx(np.array(ratios), rel=tolerance)


@pytest.mark.parametrize("way", job.IN_FLOAT32)
def test_the_state_and_its_update_are_those_of_one_process(runs, way):
    check_state(tt.Reader(runs / way), in_one_process(), 1e-4)


@pytest.mark.parametrize("way", job.IN_16_BITS)
def test_gradients_of_16_bits_are_unscaled_and_updates_are_of_the_float32_copy(runs, way):
    run = tt.Reader(runs / way)
    # Without ZeRO, DeepSpeed makes the optimizer's state by an update from gradients of zero.
    expected = in_one_process(idle_update=way.startswith("zero_0"))
    check_state(run, expected, 0.05 if "bfloat16" in way else 0.01)
    if way.endswith("_float16"):
        assert run.series("scaler/scale")[1].tolist() == [128] * job.STEPS


def test_a_gradient_that_only_another_rank_made_is_taken_before_clipping(runs):
    model, run = job.Experts(), tt.Reader(runs / "unused_parameters")
    for rank in range(job.RANKS):
        (job.loss_of(model(job.batch(1), rank)) / job.RANKS).backward()
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(run.load(f"grad/{name}", 1, rank=0).tensor, parameter.grad)


def test_a_flat_shard_is_a_range_and_may_be_empty(runs):
    run = tt.Reader(runs / "zero_3")
    for name, sizes in {"param/embed.weight": [13, 12], "grad/head.bias": [1, 0]}.items():
        shapes = [run.load(name, 0, rank=rank).shape for rank in range(job.RANKS)]
        assert shapes == [(size,) for size in sizes]


@pytest.mark.parametrize("way", ["pipeline", "pipeline_zero_bubble"])
def test_each_micro_batch_has_one_gradient_of_an_activation(runs, way):
    gradient = tt.Reader(runs / way).stats("act_grad/head", 1, rank=1)
    assert gradient.count == len(job.batch(1))


@pytest.mark.parametrize("way", ["tensor_parallel", "megatron_tensor_parallel"])
def test_under_tensor_parallelism_a_replicated_output_counts_once(runs, way):
    model, run = job.new_model(), tt.Reader(runs / way)
    for name, layers in {"embed": 1, "up": 2, "tanh": 3, "down": 4}.items():
        values = model[:layers](job.batch(0)).detach().numpy()
        stats = run.stats(f"act/{name}", 0, rank="all")
        assert (stats.count, stats.l2) == pytest.approx((values.size, np.linalg.norm(values)))
