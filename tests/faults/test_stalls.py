"""The writer is stopped, slow, or cannot start."""

import os
import shutil
import signal
import threading
import time
import warnings

import numpy as np
import pytest
from pattern import SMALL, Trainer, command, ended, rings_of, stop, wait_until, writer_of

import tensortap as tt

QUICK = {"ring.block_timeout": "300ms"}


def test_a_stalled_writer_costs_one_wait_and_capture_resumes_with_it(tmp_path):
    with Trainer(tmp_path / "run", config=QUICK) as trainer:
        writer = writer_of(trainer.run)
        stop(writer)
        # At one timeout each, these would take far longer than the test may.
        trainer.drop_more(5000)
        os.kill(writer, signal.SIGCONT)
        trainer.record_more(500)
        (warning,) = trainer.finish()
    assert "stalled for 300ms" in warning
    assert trainer.check().losses == {"writer_stalled": trainer.dropped}
    assert "writer_stalled" in command("status", trainer.run).stdout


@pytest.fixture
def broken_writer(tmp_path):
    """The environment for a writer that fails until the returned file is removed."""
    broken = tmp_path / "broken"
    broken.touch()
    script = tmp_path / "writer.sh"
    real = shutil.which("tensortap-writer")
    script.write_text(f'#!/bin/sh\n[ -e "{broken}" ] && exit 7\nexec "{real}" "$@"\n')
    script.chmod(0o755)
    return {"TENSORTAP_WRITER": str(script)}, broken


def test_a_writer_that_dies_at_every_start_is_reported_and_retried(tmp_path, broken_writer):
    env, broken = broken_writer
    with Trainer(tmp_path / "run", config=QUICK, env=env) as trainer:
        trainer.drop_more(5000)
        reader = tt.Reader(trainer.run)
        wait_until(lambda: reader.status().dropped > 0)
        assert "exited with status 7" in reader.status().ranks[0].problem
        broken.unlink()
        wait_until(lambda: reader.status().stored > 100)
        (warning,) = trainer.finish()
    assert "exited with status 7" in warning
    assert trainer.check().state == "finished"


def test_what_no_writer_ever_stored_waits_for_recover(tmp_path, broken_writer):
    with Trainer(tmp_path / "run", steps=50, config=QUICK, env=broken_writer[0]) as trainer:
        wait_until(lambda: trainer.recorded + trainer.dropped == 150)
        (warning,) = trainer.finish()
    assert "tensortap recover" in warning
    status = ended(trainer.run)
    assert (status.state, status.attempted, status.stored) == ("finished", 150, 0)
    assert status.losses == {"writer_stalled": trainer.dropped, "left_in_ring": trainer.recorded}
    assert command("recover", trainer.run).returncode == 0
    assert trainer.check().abandoned == 0


def test_a_run_is_not_finished_while_another_writer_may_yet_store(
    tmp_path, broken_writer, monkeypatch
):
    env, broken = broken_writer
    monkeypatch.setenv("TENSORTAP_WRITER", env["TENSORTAP_WRITER"])
    run = tmp_path / "run"
    recorder = tt.Recorder(run, config=SMALL | {"ring.block_timeout": "100s"})
    recorder.log("x", 1, step=0)
    closing = threading.Thread(target=recorder.close)
    closing.start()
    reports = {}  # the trainer makes one after each writer that fails

    def has_reported_thrice():
        (rank,) = tt.Reader(run).status().ranks
        reports[rank.heartbeat_ns] = rank.state
        return len(reports) > 3 or rank.state != "running"

    wait_until(has_reported_thrice)
    broken.unlink()
    closing.join()
    assert set(reports.values()) == {"running"}
    assert (ended(run).state, ended(run).stored) == ("finished", 1)


def test_a_run_whose_writer_is_still_starting_is_not_taken_for_ended(tmp_path):
    gate, script = tmp_path / "gate", tmp_path / "writer.sh"
    os.mkfifo(gate)
    script.write_text(f'#!/bin/sh\nread line < "{gate}"\nexec tensortap-writer "$@"\n')
    script.chmod(0o755)
    with Trainer(tmp_path / "run", env={"TENSORTAP_WRITER": str(script)}) as trainer:
        trainer.record_more(1)
    state = tt.Reader(trainer.run).status().state
    gate.write_text("go\n")
    assert (state, trainer.check().state) == ("running", "crashed")


def test_closing_does_not_wait_for_a_stalled_writer_which_finishes_later(tmp_path):
    with Trainer(tmp_path / "run", config=QUICK) as trainer:
        writer = writer_of(trainer.run)
        stop(writer)
        trainer.drop_more(1)
        assert len(trainer.finish()) == 1
    os.kill(writer, signal.SIGCONT)
    assert trainer.check().state == "finished"


def test_a_slow_disk_gets_one_warning_and_the_wait_frees_the_gil(tmp_path):
    run = tmp_path / "run"
    done = threading.Event()

    def slow_down(writer):
        while not done.is_set():
            stop(writer)
            time.sleep(0.1)
            os.kill(writer, signal.SIGCONT)
            time.sleep(0.003)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with tt.Recorder(run, config=SMALL | {"ring.block_timeout": "100s"}) as recorder:
            brake = threading.Thread(target=slow_down, args=(writer_of(run),))
            brake.start()
            steps = 0
            while not caught and steps < 100_000:
                recorder.log("x", np.zeros(4096), step=steps)
                steps += 1
            recorder.log("x", np.zeros(100_000), step=steps)
            done.set()
            brake.join()
    (warning,) = caught
    assert "% of the last" in str(warning.message) and "ring.on_full" in str(warning.message)
    assert ended(run).stored == steps + 1
    assert rings_of(run) == []
