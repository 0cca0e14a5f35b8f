"""How ranks find their place in a run, start again, and are reported when they fail."""

import json
import textwrap
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import numpy as np
import pytest
from browser import serving
from command_line import open_recorder, report, tensortap
from launcher import torchrun

import tensortap as tt


@pytest.fixture
def as_rank(run_path, monkeypatch):
    @contextmanager
    def opened(rank, ranks, listeners=None, **config):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        with open_recorder(run_path, listeners, config) as recorder:
            yield recorder

    return opened


def test_slurm_gives_the_rank_unless_torchrun_does(run_path, monkeypatch, as_rank):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    for task in 3, 1:
        monkeypatch.setenv("SLURM_PROCID", str(task))
        with open_recorder(run_path, config={"run.if_exists": "error"}) as recorder:
            recorder.log("task", task, step=0)
    assert "2 ranks of the job never opened the run, or not yet: 0, 2" in status_of(run_path)
    with as_rank(2, 4) as recorder:
        recorder.log("task", 2, step=0)
    run = tt.Reader(run_path)
    assert [run.load("task", 0, rank=rank).numpy() for rank in run.ranks()] == [1, 2, 3]


def status_of(path, status=0):
    return tensortap("status", path, status=status).stdout


def test_a_rank_that_is_left_out_takes_every_call_and_leaves_nothing(run_path, as_rank):
    with as_rank(0, 3, **{"capture.ranks": [2, 1]}) as recorder:
        with recorder.step(0), recorder.scoped({"ring.on_full": "drop"}):
            recorder.log("x", 1)
            recorder.trigger("why not")
            assert recorder.get("ring.on_full") == "drop"
        assert recorder.flush()
        assert recorder.get("capture.ranks") == [1, 2]
    assert not run_path.exists()


def test_overwriting_also_removes_the_ranks_that_no_longer_record(run_path, as_rank):
    for config in {}, {"capture.ranks": 1, "run.if_exists": "overwrite"}:
        for rank in range(3):
            with as_rank(rank, 3, **config) as recorder:
                recorder.log("x", len(config), step=0)
    assert tt.Reader(run_path).ranks() == [1]
    assert tt.Reader(run_path).load("x", 0, rank="all").numpy() == 2
    assert "never opened" not in status_of(run_path)


def test_capture_ranks_must_name_ranks_of_the_job(as_rank):
    for bad in -1, "some", [0, 1.5]:
        with pytest.raises(tt.BadValueError, match="capture.ranks"):
            with as_rank(0, 2, **{"capture.ranks": bad}):
                pass
    with pytest.warns(tt.CaptureWarning, match="last rank is 1, so nothing is recorded"):
        with as_rank(0, 2, **{"capture.ranks": 2}):
            pass


def test_a_restart_by_torchrun_resumes_the_run_that_it_was_told_to_overwrite(tmp_path, run_path):
    script = tmp_path / "job.py"
    code = """
        import os, signal, sys, time
        import tensortap as tt

        rank, restarts = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        config = {"ring.size": "1MiB", "run.if_exists": "overwrite"}
        with tt.Recorder(sys.argv[1], config=config) as recorder:
            for step in range(2, 5) if restarts else range(4):
                recorder.log("x", 10 * restarts + rank, step=step)
            while not restarts:  # until torchrun ends it
                if rank == 1 and tt.Reader(sys.argv[1]).load("x", 3, rank=0):
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(0.01)
    """
    script.write_text(textwrap.dedent(code))
    torchrun(2, "--max-restarts=1", script, run_path)
    run = tt.Reader(run_path)
    assert run.series("x", "mean", rank="all")[1].tolist() == [0.5, 0.5, 10.5, 10.5, 10.5]
    status = run.status()
    assert (status.state, status.stored, status.first_crashed) == ("finished", 14, None)
    assert [rank.attempt for rank in status.ranks] == [1, 1]


def test_only_the_job_that_began_a_run_may_resume_it_against_if_exists(monkeypatch, as_rank):
    def start(job, restarts):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        with as_rank(0, 1, **{"run.if_exists": "error"}):
            pass

    start("7", "0")
    for job, restarts in ("7", "0"), ("8", "0"), ("8", "1"):
        with pytest.raises(tt.Error, match="already holds a run"):
            start(job, restarts)
    start("7", "1")


def crash(opened, cause):
    with suppress(RuntimeError), opened as recorder:
        recorder.log("loss", 1.0, step=0)
        raise RuntimeError(cause)


def test_ranks_that_a_smaller_restart_leaves_behind_do_not_decide_the_state(run_path, as_rank):
    for rank in range(3):
        crash(as_rank(rank, 3), "a host is gone")
    for rank in range(2):
        with as_rank(rank, 2) as recorder:
            recorder.log("loss", 2.0, step=0)
    run = tt.Reader(run_path)
    assert run.status().state == "finished"
    assert "Rank 2 crashed" not in status_of(run_path)
    assert (run.stats("loss", 0, rank="all").count, run.stats("loss", 0, rank="all").min) == (2, 2)


def test_every_report_names_the_first_crash_and_the_odd_replica(run_path, as_rank):
    # Rank 1 ends first by the clock, but only because it has lost a peer.
    for rank, cause in (1, "Connection closed by peer"), (2, "out of memory"), (0, "stopped"):
        with suppress(RuntimeError), as_rank(rank, 3, tt.StatsListener("*")) as recorder:
            weights = torch_model(recorder)
            for step in range(4):
                weights += 1 if (rank, step) != (1, 2) else 2
                with recorder.step(step):
                    pass
            raise RuntimeError(cause)
    odd = "param/weight on rank 1 is not the same as on the others at step 2"
    assert tt.Reader(run_path).status().first_crashed == 2
    assert "Rank 2 crashed first: RuntimeError: out of memory" in status_of(run_path, 1)
    assert odd in report("status", run_path, status=1)["replica_mismatch"]
    diagnosis = " ".join(str(tt.diagnose(run_path)).split())
    assert odd in diagnosis
    assert "Rank 2 crashed first at step 3" in diagnosis
    with serving(run_path, "--no-token") as url, urlopen(f"{url.rstrip('/')}/api/runs") as response:
        (shown,) = json.load(response)
    assert shown["first_crashed"] == 2
    assert odd in shown["replica_mismatch"]


def torch_model(recorder):
    """Attaches one, and returns its weights as an array."""
    import torch

    model = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
    recorder.attach(model)
    return model.weight.zero_().numpy()


def test_masked_shards_come_back_with_their_mask(run_path):
    import torch
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    whole = torch.arange(1.0, 17).reshape(4, 4)
    config = {"selective_grad": {"init_method": "topk", "fraction": 0.25}}
    for rank, columns in enumerate(whole.chunk(2, dim=1)):
        torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
        try:
            # Named apart, or PyTorch's caches would give this rank the last one's mesh.
            mesh = init_device_mesh("cpu", (2,), mesh_dim_names=(f"of {rank}",))
            shard = DTensor.from_local(columns, mesh, [Shard(1)])
            model = torch.nn.ParameterDict({"w": shard})
            with open_recorder(run_path, tt.TensorListener("grad/*"), config) as recorder:
                recorder.attach(model)
                with recorder.step(0):
                    model["w"].backward(shard)
        finally:
            torch.distributed.destroy_process_group()
    record = tt.Reader(run_path).load("grad/w", 0, rank="all")
    np.testing.assert_array_equal(record.mask, whole > 12)
    np.testing.assert_array_equal(record.numpy(), whole * (whole > 12))
