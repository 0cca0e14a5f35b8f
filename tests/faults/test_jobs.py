"""A run belongs to its job: who may open it, what a restart resumes, and where counting goes on."""

import os
import shutil
import subprocess
import sys
import warnings
from contextlib import ExitStack, suppress

import pytest
from pattern import SMALL, rings_of

import tensortap as tt


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def open_with(run, monkeypatch):
    """Opens a Recorder as a process with these variables would."""

    def opened(config=None, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            return tt.Recorder(run, config=SMALL | (config or {}))

    return opened


def log(recorder, value, steps):
    for step in steps:
        recorder.log("loss", value, step=step)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("fate", ["moved", "deleted", "emptied"])
def test_an_old_job_never_touches_the_run_that_took_its_path(run, fate):
    # With a limit, the old writer also looks for earlier attempts to shrink.
    old = tt.Recorder(run, config=SMALL | {"store.max_size": "4MiB"})
    log(old, -1.0, range(100))
    assert old.flush()
    (ring,) = rings_of(run)
    if fate == "moved":
        run.rename(run.with_name("moved"))
    else:
        shutil.rmtree(run if fate == "deleted" else run / "rank-0")
    with tt.Recorder(run, config=SMALL) as new:
        log(new, 7.0, range(300))
    before = contents(run)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        log(old, -1.0, range(100, 3000))
        for step in 3000, 3001, 3000:  # a rollback, which opens another attempt
            with old.step(step):
                old.log("loss", -1.0)
        old.close()
    assert contents(run) == before
    assert not ring.exists()
    if fate == "moved":
        moved = tt.Reader(run.with_name("moved"))
        assert moved.series("loss")[1].tolist() == [-1.0] * 3001
        assert (moved.status().state, moved.status().ranks[0].attempt) == ("finished", 1)
    else:
        assert any(f"{run}/rank-0/attempt-0 has been deleted" in str(w.message) for w in caught)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"SLURM_JOB_ID": 1, "WORLD_SIZE": 4}, {"SLURM_JOB_ID": 2, "WORLD_SIZE": 4}),
        ({"WORLD_SIZE": 2}, {"WORLD_SIZE": 4}),
    ],
)
def test_a_second_job_is_refused_on_every_rank_and_leaves_nothing(run, open_with, first, second):
    with open_with(RANK=0, **first):
        before = sorted(run.rglob("*"))
        for rank in range(4):
            with pytest.raises(tt.Error, match=f"being recorded by process {os.getpid()}"):
                open_with(RANK=rank, **second)
        assert sorted(run.rglob("*")) == before
        open_with(RANK=1, **first).close()
    open_with(RANK=3, **second).close()


def test_hosts_that_were_submitted_one_by_one_are_one_job(run, open_with):
    shared = {"WORLD_SIZE": 2, "MASTER_ADDR": "node7", "MASTER_PORT": 29500}
    with open_with(RANK=0, SLURM_JOB_ID=1, **shared), open_with(RANK=1, SLURM_JOB_ID=2, **shared):
        assert tt.Reader(run).ranks() == [0, 1]


@pytest.mark.parametrize(
    "launcher", [("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE")]
)
def test_mpi_gives_the_rank_inside_a_slurm_job(run, open_with, launcher):
    for rank in range(3):
        variables = dict(zip(launcher, (rank, 3), strict=True))
        open_with(SLURM_JOB_ID=7, SLURM_PROCID=0, SLURM_STEP_NUM_TASKS=1, **variables).close()
    assert tt.Reader(run).ranks() == [0, 1, 2]


@pytest.mark.parametrize(
    ("changes", "resumes"),
    [
        ({}, True),
        ({"TORCHELASTIC_RUN_ID": "another"}, False),
        ({"TORCHELASTIC_MAX_RESTARTS": 0}, False),
        ({"LOCAL_WORLD_SIZE": 2}, False),  # on one host, torchrun counts every restart
    ],
)
def test_a_host_that_did_not_fail_resumes_with_the_others(run, open_with, changes, resumes):
    job = {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "TORCHELASTIC_RUN_ID": "5f1c2a"}
    job |= {"TORCHELASTIC_MAX_RESTARTS": 3, "TORCHELASTIC_RESTART_COUNT": 0}
    for variables, steps in (job, range(5)), (job | changes, range(5, 8)):
        with open_with({"run.if_exists": "overwrite"}, **variables) as recorder:
            log(recorder, 1.0, steps)
    assert tt.Reader(run).steps("loss", rank=1) == list(range(0 if resumes else 5, 8))


def test_a_restart_by_the_same_torchrun_resumes_without_an_id(run):
    code = f"""import sys, tensortap as tt
with tt.Recorder({str(run)!r}, config={SMALL | {"run.if_exists": "overwrite"}}) as recorder:
    recorder.log("loss", 1.0, step=int(sys.argv[1]))"""
    env = os.environ | {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_RESTART_COUNT": "0"}
    for step in "01":
        subprocess.run([sys.executable, "-c", code, step], env=env, check=True)
    assert tt.Reader(run).steps("loss") == [0, 1]


def train(recorder, count):
    """Takes steps with no number, and returns where they began."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tt.CaptureWarning)
        for _ in range(count):
            with recorder.step():
                recorder.log("loss", 1.0)
    assert recorder.flush()
    return recorder._session.next_training_step() - count


@pytest.mark.parametrize("side_by_side", [True, False])
def test_every_rank_counts_on_from_the_same_step(open_with, side_by_side):
    expected = 0
    for order in [0, 1, 2], [2, 0, 1], [1, 0], [3, 1, 0, 2]:
        with ExitStack() as still_open:
            for rank in order:  # each has trained before the next one opens the run
                recorder = still_open.enter_context(open_with(RANK=rank, WORLD_SIZE=len(order)))
                assert train(recorder, 3 + rank) == expected, (order, rank)
                if not side_by_side:
                    recorder.close()
        expected += 3 + max(order)


def test_counting_goes_on_from_the_history_that_counts(open_with):
    with warnings.catch_warnings(), suppress(ZeroDivisionError), open_with() as recorder:
        warnings.simplefilter("ignore", tt.CaptureWarning)
        for step in 0, 10, 50, 10, 11:  # with a rollback, and none records anything
            with recorder.step(step):
                pass
        with recorder.step(900, "validate"):
            recorder.log("loss", 1.0)
        raise ZeroDivisionError
    with open_with() as recorder, recorder.step(500, "validate"):
        recorder.log("loss", 1.0)
    with open_with() as recorder:
        assert train(recorder, 1) == 12
    with open_with({"run.if_exists": "overwrite"}) as recorder:
        assert train(recorder, 1) == 0


def test_ranks_that_open_at_the_same_moment_agree(run, open_with):
    with open_with() as recorder:
        train(recorder, 7)
    code = f"""import sys, tensortap as tt
print(flush=True), sys.stdin.read()
with tt.Recorder({str(run)!r}, config={SMALL}) as recorder, recorder.step():
    recorder.log("late", 1.0)"""
    ranks = [
        subprocess.Popen(
            [sys.executable, "-Wignore", "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"RANK": str(rank), "WORLD_SIZE": "4"},
        )
        for rank in range(4)
    ]
    for process in ranks:
        process.stdout.readline()
    for process in ranks:
        process.stdin.close()
    for process in ranks:
        assert process.wait(120) == 0
        process.stdout.close()
    assert [tt.Reader(run).steps("late", rank=rank) for rank in range(4)] == [[7]] * 4


def test_overwriting_removes_what_tensortap_wrote_and_nothing_else(run, open_with):
    with open_with() as recorder:
        log(recorder, float("nan"), range(3))
    attempt = run / "rank-0/attempt-0"
    users = ["tensors-100.pt", "stats-1.h5", "ledger.csv", "params.yaml.bak", "gaps.json.tmp"]
    half_written = ["gaps.json.0123456789abcdef.tmp", "stats-000007.h5.draft"]
    for name in users + half_written:
        (attempt / name).write_text("text")
    open_with({"run.if_exists": "overwrite"}).close()
    (left,) = run.glob("rank-0/overwritten-*")
    assert sorted(file.name for file in left.iterdir()) == sorted(users)
    assert tt.Reader(run).status().attempted == 0
