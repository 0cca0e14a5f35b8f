"""The disk or /dev/shm is full. Each scenario runs in a mount namespace of its own."""

import os
import resource
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from pattern import SMALL, Trainer, command, ended, rings_of, wait_until, writer_of

import tensortap as tt

MIB = 1 << 20


def on_small_file_system(scenario, mount_point, size, folder):
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "small", str(mount_point)]
    if subprocess.run([*unshare, *mount], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    script = '"$1" "$2" "$3" "$4" "$5" "$6" "$7" && shift 7 && exec "$@"'
    python = [sys.executable, __file__, scenario.__name__, str(folder)]
    subprocess.run([*unshare, "sh", "-c", script, "sh", *mount, *python], check=True)


def fill(folder):
    ballast = Path(folder, "ballast")
    with pytest.raises(OSError, match="No space"), ballast.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    return ballast


def problem(run):
    return tt.Reader(run).status().ranks[0].problem


def log_until_dropped(recorder, run, first_step):
    """Logs steps until the status has a drop, and returns the next step."""
    step = first_step
    while tt.Reader(run).status().dropped == 0:
        recorder.log("x", np.full(4096, step), step=step)
        recorder.flush()
        step += 1
    return step


def check_all_stored_values(run, attempted):
    status = ended(run)
    reader = tt.Reader(run)
    steps = reader.steps("x")
    assert (status.attempted, status.stored, status.abandoned) == (attempted, len(steps), 0)
    assert all((reader.load("x", step).numpy() == step).all() for step in steps)
    assert command("verify", run).returncode == 0
    assert rings_of(run) == []
    return steps


def disk_fills_and_empties(folder):
    run = folder / "run"
    with warnings.catch_warnings(record=True) as caught, tt.Recorder(run, config=SMALL) as recorder:
        warnings.simplefilter("always")
        recorder.log("x", np.full(4096, 0), step=0)
        recorder.flush()
        ballast = fill(folder)
        step = log_until_dropped(recorder, run, 1)
        assert "No space left" in problem(run) or "free" in problem(run)
        assert problem(run) in command("status", run).stdout
        assert (tt.Reader(run).load("x", 0).numpy() == 0).all()
        ballast.unlink()
        wait_until(lambda: not problem(run))
        recorder.log("x", np.full(4096, step), step=step)
    assert len(caught) == 1
    assert check_all_stored_values(run, step + 1)[-1] == step
    assert {gap.reason for gap in tt.Reader(run).gaps("x")} == {"cannot_store"}


def job_ends_on_a_full_disk(folder):
    run = folder / "run"
    with (
        pytest.warns(tt.CaptureWarning, match="recover"),
        tt.Recorder(run, config=SMALL) as recorder,
    ):
        ballast = fill(folder)
        step = log_until_dropped(recorder, run, 0)
    assert ended(run).losses["left_in_ring"] > 0
    assert command("recover", run).returncode != 0
    ballast.unlink()
    assert command("recover", run).returncode == 0
    assert check_all_stored_values(run, step)


def room_is_kept_for_checkpoints(folder):
    run = folder / "run"
    config = SMALL | {"store.min_free": "12MiB"}
    with pytest.warns(tt.CaptureWarning, match="store.min_free"):
        with tt.Recorder(run, config=config) as recorder:
            step = log_until_dropped(recorder, run, 0)
            assert "store.min_free" in problem(run)
            (folder / "checkpoint").write_bytes(bytes(11 * MIB))
            recorder.log("loss", 2.0, step=step)
            recorder.log("x", np.full(4096, np.nan), step=step)
    status, reader = ended(run), tt.Reader(run)
    assert (status.stored, status.losses, rings_of(run)) == (step, {"low_disk": 2}, [])
    assert reader.series("loss")[1].tolist() == [2]
    assert [(gap.name, gap.first_step, gap.count) for gap in reader.gaps()] == [("x", step - 1, 2)]


def shared_memory_is_small(folder):
    with pytest.raises(tt.Error, match=r"ring.size is 256 MiB, but /dev/shm has 64 MiB free"):
        tt.Recorder(folder / "large", config={"ring.size": "256MiB"})
    assert os.listdir("/dev/shm") == []

    run = folder / "run"
    large = np.arange(20 * MIB, dtype=np.int32)
    with pytest.warns(tt.CaptureWarning, match="/dev/shm"):
        with tt.Recorder(run, config={"store.min_free": 0}) as recorder:
            assert rings_of(run)[0].stat().st_size <= 16 * MIB
            fill("/dev/shm")
            recorder.log("large", large, step=0)
            for index in range(40):  # more text than the ring has room for without growing
                recorder.log(f"{index:04000}", index, step=0)
    status = ended(run)
    assert status.attempted == 41 and status.losses == {"no_memory": 41 - status.stored}
    assert np.array_equal(tt.Reader(run).load("large", 0).numpy(), large)


@pytest.mark.parametrize(
    "scenario", [disk_fills_and_empties, job_ends_on_a_full_disk, room_is_kept_for_checkpoints]
)
def test_training_goes_on_with_a_full_disk(tmp_path, scenario):
    on_small_file_system(scenario, tmp_path, "16m", tmp_path)


def test_the_default_ring_fits_dockers_shared_memory(tmp_path):
    on_small_file_system(shared_memory_is_small, "/dev/shm", "64m", tmp_path)


def test_storing_resumes_after_writes_have_failed(tmp_path):
    with Trainer(tmp_path / "run") as trainer:
        writer = writer_of(trainer.run)
        soft, hard = resource.prlimit(writer, resource.RLIMIT_FSIZE)
        resource.prlimit(writer, resource.RLIMIT_FSIZE, (8192, hard))
        trainer.drop_more(100)
        assert "File too large" in wait_until(lambda: problem(trainer.run))
        resource.prlimit(writer, resource.RLIMIT_FSIZE, (soft, hard))
        wait_until(lambda: not problem(trainer.run))
        trainer.record_more(100)
        assert len(trainer.finish()) == 1
    assert trainer.check().losses == {"cannot_store": trainer.dropped}


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
