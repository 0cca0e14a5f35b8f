"""A new Recorder cleans up the rings of dead jobs. Each test has a group of rings of its own."""

import os
import shutil
import struct
import time

import pytest
from pattern import SMALL, command, ended, kill, rings_of, stop, writer_of
from puppet import Puppet

import tensortap as tt

DAY = 86400


@pytest.fixture
def killed(tmp_path):
    """Gives the run of a job that was killed with its writer after 30 records, and its ring."""
    rings = []

    def kill_job(name, unstored):
        run = tmp_path / name
        with Puppet(run) as job:
            writer = writer_of(run)
            if unstored:
                stop(writer)
            job.tell("[rec.log('x', step, step=step) for step in range(30)]")
            if not unstored:
                assert job.tell("rec.flush()")
            stop(writer)
        kill(writer)
        rings.extend(rings_of(run))
        return run, rings[-1]

    yield kill_job
    for ring in rings:
        ring.unlink(missing_ok=True)


@pytest.fixture
def next_job(tmp_path):
    return lambda name="next": tt.Recorder(tmp_path / name, config=SMALL).close()


def age(ring, days):
    os.utime(ring, (time.time() - days * DAY,) * 2)


def check_recovered(run):
    status = ended(run)
    assert (status.attempted, status.stored, status.state) == (30, 30, "crashed")
    assert not status.ranks[0].last_records_unknown
    assert tt.Reader(run).series("x")[1].tolist() == list(range(30))
    assert rings_of(run) == []


def test_a_dead_ring_is_drained_into_its_own_run(killed, next_job):
    run, _ = killed("dead", unstored=True)
    assert tt.Reader(run).status().ranks[0].last_records_unknown
    assert "last records may be missing" in command("status", run).stdout
    next_job()
    check_recovered(run)


def test_a_ring_without_a_run_goes_once_it_has_nothing_unstored_or_is_a_week_old(killed, next_job):
    run, ring = killed("stored", unstored=False)
    shutil.rmtree(run)
    next_job()
    assert not ring.exists()

    run, ring = killed("unstored", unstored=True)
    shutil.rmtree(run)
    for days, stays in (0, True), (6, True), (8, False):
        age(ring, days)
        next_job()
        assert ring.exists() == stays


def test_a_ring_is_never_drained_into_the_run_that_took_its_path(killed, next_job, tmp_path):
    run, ring = killed("run", unstored=True)
    moved = run.rename(tmp_path / "moved")
    next_job("run")
    next_job()
    assert ring.exists() and tt.Reader(run).status().attempted == 0
    next_job("moved")
    assert tt.Reader(moved).series("x")[1].tolist() == list(range(30))
    assert not ring.exists()


def test_live_rings_other_versions_and_other_groups_are_left_alone(
    killed, next_job, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("TENSORTAP_RING_GROUP", os.environ["TENSORTAP_RING_GROUP"] + "-other")
        _, foreign = killed("foreign", unstored=False)
    _, newer = killed("newer", unstored=False)
    with newer.open("r+b") as file:
        file.seek(8)
        file.write(struct.pack("<I", 999))
    with tt.Recorder(tmp_path / "live", config=SMALL):
        (live,) = rings_of(tmp_path / "live")
        for ring in foreign, newer, live:
            age(ring, 30)
        next_job()
        assert foreign.exists() and newer.exists() and live.exists()
