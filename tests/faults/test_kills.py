"""The trainer, the writer or both die."""

import os
import random
import signal
import time
from contextlib import suppress

import numpy as np
import pytest
from pattern import (
    SMALL,
    Trainer,
    command,
    ended,
    kill,
    process_state,
    rings_of,
    stop,
    wait_until,
    writer_of,
)
from puppet import Job

import tensortap as tt


def test_a_killed_trainer_loses_only_what_was_half_written(tmp_path):
    chance = random.Random(1)
    abandoned = kills = 0
    while kills < 6 or not abandoned:
        kills += 1
        assert kills < 200, "no kill fell inside a record"
        with Trainer(tmp_path / str(kills)) as trainer:
            trainer.record_more(chance.randrange(1, 200))
        status = trainer.check()
        assert status.state == "crashed"
        abandoned += status.abandoned


def test_a_killed_writer_is_restarted_and_stores_each_record_once(tmp_path):
    chance = random.Random(2)
    writers = set()
    with Trainer(tmp_path / "run", config={"ring.block_timeout": "100s"}) as trainer:
        for _ in range(5):
            trainer.record_more(chance.randrange(1, 100))
            writer = writer_of(trainer.run)
            writers.add(writer)
            kill(writer)
        trainer.finish()
    status = trainer.check()
    assert (status.state, status.stored, len(writers)) == ("finished", trainer.begun, 5)


@pytest.mark.parametrize("by", ["the command", "the next Recorder"])
def test_a_ring_that_outlives_both_is_recovered(tmp_path, by):
    run = tmp_path / "run"
    config = {"ring.on_full": "drop", "ring.size": "4MiB", "writer.commit_interval": "60s"}
    with Trainer(run, config=config) as trainer:
        stop(writer_of(run))
        trainer.drop_more(50)
        trainer.kill_with_writer()
    before = ended(run)
    assert before.state == "crashed"
    assert len(list(tt.Reader(run).follow(from_start=True))) == before.stored < trainer.recorded
    assert len(rings_of(run)) == 1
    assert "tensortap recover" in command("status", run).stdout

    if by == "the command":
        assert command("recover", run).returncode == 0
    else:
        tt.Recorder(run, config=SMALL).close()
    trainer.check()
    assert command("recover", run).returncode == 0
    assert command("verify", run).returncode == 0


@pytest.mark.parametrize("trouble", ["a logged NaN", "an infinite activation", "an exception"])
def test_a_step_that_goes_wrong_is_stored_before_training_goes_on(tmp_path, trouble):
    config = {"writer.commit_interval": "60s"}
    with Job(tmp_path, tt.StatsListener("*"), config) as job:
        job.train(3)
        with suppress(ZeroDivisionError), job.recorder.step(3):
            job.recorder.log("loss", float("nan") if trouble == "a logged NaN" else 1.0)
            if trouble == "an infinite activation":
                job.offer("act/a", np.float32([1, np.inf]))
            if trouble == "an exception":
                raise ZeroDivisionError
        # Without it, the writer would sleep for another minute.
        wait_until(lambda: tt.Reader(tmp_path).steps("loss") == [3], seconds=30)


def test_recover_leaves_a_live_run_alone(tmp_path):
    with Trainer(tmp_path / "run") as trainer:
        assert "still being recorded" in command("recover", trainer.run).stdout
        trainer.record_more(50)
        trainer.finish()
    assert trainer.check().state == "finished"


def test_a_ring_whose_name_is_unlinked_survives_a_writer_restart(tmp_path):
    with Trainer(tmp_path / "run", config={"ring.block_timeout": "100s"}) as trainer:
        (ring,) = rings_of(trainer.run)
        ring.unlink()
        kill(writer_of(trainer.run))
        trainer.record_more(200)
        trainer.finish()
    assert trainer.check().stored == trainer.begun


def test_signals_for_the_whole_job_do_not_stop_the_writer(tmp_path):
    with Trainer(tmp_path / "run") as trainer:
        writer = writer_of(trainer.run)
        assert os.getsid(writer) == writer
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            os.kill(writer, number)
        trainer.record_more(200)
        assert writer_of(trainer.run) == writer
        trainer.process.terminate()
        trainer.process.wait()
    assert trainer.check().state == "crashed"


def test_a_trainer_in_a_debugger_is_not_taken_for_dead(tmp_path):
    with Trainer(tmp_path / "run", config={"ring.block_timeout": "100s"}) as trainer:
        writer = writer_of(trainer.run)
        stop(trainer.process.pid)
        time.sleep(1.5)
        assert tt.Reader(trainer.run).status().state == "running"
        assert process_state(writer) != "Z"
        trainer.process.send_signal(signal.SIGCONT)
        trainer.record_more(50)
        assert trainer.finish() == []
    assert trainer.check().stored == trainer.begun
