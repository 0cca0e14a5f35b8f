"""The window, and what keeps it."""

import json
import random
import threading
import time

import numpy as np
import pytest
from pattern import command, ended, kill, rings_of, stop, wait_until, writer_of
from puppet import Job, Puppet, check_tensors, expected, window

import tensortap as tt


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def span(first, last):
    return list(range(first, last + 1))


def window_bytes(run):
    return sum(file.stat().st_size for file in run.rglob("window-*.h5"))


def summary(run):
    return [(t.source, t.step, t.first_step, t.last_step) for t in tt.Reader(run).triggers()]


def check_sound(run, state="finished"):
    status = ended(run)
    assert (status.state, status.stored) == (state, status.attempted)
    assert tt.Reader(run).gaps() == []
    assert command("verify", run).returncode == 0


def test_a_clean_end_discards_the_window_and_that_is_no_loss(run):
    with Job(run, tt.WindowListener("*", steps=4)) as job:
        job.train(30)
        job.recorder.flush()
        assert check_tensors(run)[-4:] == span(26, 29)
    assert (tt.Reader(run).names(), window_bytes(run), summary(run)) == ([], 0, [])
    check_sound(run)
    assert tt.Reader(run).status().stored == 90


def test_a_trigger_keeps_the_window_and_the_next_steps(run):
    with Job(run, tt.WindowListener("*", steps=4), {"window.steps_after": 2}) as job:
        job.train(20)
        job.train(1, lambda: job.recorder.trigger("the loss looks odd"))
        job.train(20)
        job.recorder.trigger("again")
        job.train(500)
    assert check_tensors(run) == span(16, 22) + span(36, 42)
    assert list(tt.Reader(run).series("one")[1]) == span(16, 22) + span(36, 42)
    assert summary(run) == [("recorder", 20, 16, 22), ("recorder", 40, 36, 42)]
    check_sound(run)
    assert "16..22  the loss looks odd" in command("status", run).stdout
    assert json.loads(command("status", run, "--json").stdout)["triggers"][1]["reason"] == "again"
    Job(run, config={"run.if_exists": "overwrite"}).recorder.close()
    assert [path.name for path in (run / "rank-0").iterdir() if path.is_dir()] == ["attempt-0"]


def test_each_listener_has_its_own_steps_and_a_tensor_is_stored_once(run):
    listeners = [
        tt.WindowListener("act/a", steps=2),
        tt.WindowListener("act/b", steps=3, every=10),
        tt.TensorListener("act/a", every=25),
    ]
    with Job(run, listeners) as job:
        job.train(101)
        job.recorder.trigger("now")
    steps = check_tensors(run)
    assert {0, 25, 50, 75, 99, 100} <= set(steps)
    assert 60 not in steps
    assert tt.Reader(run).steps("act/b")[-3:] == [80, 90, 100]
    assert tt.Reader(run).status().stored == 101 + 11


def test_an_exception_that_leaves_a_step_is_a_trigger(run):
    def fail(kind):
        def raise_it():
            raise kind("out of memory")

        with pytest.raises(kind):
            job.train(1, raise_it)

    with Job(run, tt.WindowListener("*", steps=2)) as job:
        job.train(10)
        fail(StopIteration)
        job.train(9)
        fail(RuntimeError)
        job.train(10)
    assert summary(run) == [("exception", 20, 18, 23)]
    assert tt.Reader(run).triggers()[0].reason == "RuntimeError: out of memory"
    check_sound(run)


def test_an_alert_is_a_trigger(run):
    with Job(run, [tt.WindowListener("*", steps=4), tt.StatsListener("*")]) as job:
        job.train(50)
        job.train(1, lambda: job.offer("act/c", np.array([1, np.nan], "f4")))
        job.train(500)
    assert summary(run) == [("alert", 50, 46, 53)]
    assert check_tensors(run) == span(46, 53)
    assert np.isnan(tt.Reader(run).load("act/c", 50).numpy()[1])


def test_an_alert_that_is_saved_late_is_a_trigger_all_the_same(run):
    with Job(run, [tt.WindowListener("*", steps=4), tt.StatsListener("*")]) as job:
        (obstacle := run / "rank-0/attempt-0/alerts.json").mkdir()
        job.train(10)
        job.train(1, lambda: job.offer("act/c", np.array([1, np.nan], "f4")))
        assert job.recorder.flush()
        obstacle.rmdir()
    assert summary(run) == [("alert", 10, 6, 10)]


def test_the_trainers_death_is_a_trigger(run):
    with Puppet(run, {"listeners": window(4)}) as puppet:
        puppet.tell("job.train(100)")
    check_sound(run, "crashed")
    assert check_tensors(run) == span(95, 99)
    assert summary(run) == [("crash", 99, 95, 99)]


def test_the_window_outlives_trainer_and_writer_both(run):
    with Puppet(run, {"listeners": window(4)}) as puppet:
        puppet.tell("[job.train(50), rec.flush()]")
        stop(writer := writer_of(run))
        puppet.tell("job.train(10)")
    kill(writer)
    assert check_tensors(run)[-4:] == span(46, 49)
    assert command("recover", run).returncode == 0
    assert check_tensors(run) == span(55, 59)
    assert summary(run) == [("crash", 59, 55, 59)]
    check_sound(run, "crashed")


def test_triggers_survive_a_writer_that_is_killed_at_any_point(run):
    chance = random.Random(3)
    config = {"listeners": window(3), "window.max_size": "8MiB", "ring.size": "256KiB"}
    triggered = []
    with Puppet(run, config, size=20_000, pause=0.002) as puppet:  # in fragments
        for _ in range(5):
            writer = writer_of(run)
            puppet.tell("job.train(12)")
            triggered.append(puppet.tell(f"[rec.trigger('{len(triggered)}'), job.step - 1][1]"))
            time.sleep(chance.uniform(0, 0.02))
            kill(writer)
        puppet.tell("job.train(100)")
        last = puppet.tell("job.step - 1")
        puppet.finish()
    check_sound(run)
    steps = check_tensors(run, 20_000)
    assert [trigger.step for trigger in tt.Reader(run).triggers()] == triggered
    assert all(set(span(step - 3, step + 3)) <= set(steps) for step in triggered)
    assert last not in steps


def test_readers_never_err_while_the_window_ages(run):
    config = {"window.max_size": "1MiB", "ring.size": "256KiB"}
    seen, missed, errors = [], [], []

    def read():
        try:
            while reader.status().state == "running":
                for step in reader.steps("act/a")[:3]:
                    record = reader.load("act/a", step)
                    assert not record or np.array_equal(
                        record.numpy(), expected("act/a", step, size)
                    )
                    (seen if record else missed).append(step)
        except BaseException as error:
            errors.append(error)

    size = 30_000
    with Puppet(run, config | {"listeners": window(2)}, size, pause=0.001) as puppet:
        reader = tt.Reader(run)
        thread = threading.Thread(target=read)
        thread.start()
        followed = []
        for record in reader.follow("act/a", from_start=True):
            assert np.array_equal(record.numpy(), expected("act/a", record.step, size))
            followed.append(record.step)
            if len(followed) in (30, 60):
                puppet.tell("rec.trigger('keep')")
            if len(followed) == 120:
                puppet.finish()
        thread.join()
    assert errors == []
    assert followed == sorted(set(followed))
    assert max(seen) > 30
    assert len(check_tensors(run, size)) < len(followed)
    check_sound(run)


def test_short_steps_age_without_a_segment_each(run):
    with Puppet(run, {"listeners": window(2)}, pause=0.001) as puppet:
        reader = tt.Reader(run)
        wait_until(lambda: reader.steps("one")[:1] > [300])
        steps = puppet.tell("[rec.trigger('now'), rec.flush(), job.step][2]")
        puppet.finish()
    assert max(int(file.stem.split("-")[1]) for file in run.rglob("window-*.h5")) < steps / 10


def test_the_size_limit_wins_over_the_steps_and_the_trigger_says_so(run):
    with Job(run, tt.WindowListener("*", steps=1000), {"window.max_size": "1MiB"}, 10_000) as job:
        job.train(200)
        job.recorder.flush()
        assert 700_000 < window_bytes(run) < 1_400_000
        job.recorder.trigger("now")
    (trigger,) = tt.Reader(run).triggers()
    assert "window.max_size" in trigger.note
    assert check_tensors(run, 10_000) == span(trigger.first_step, 199)
    check_sound(run)


@pytest.mark.parametrize("pause", [0, 10], ids=["every step", "now and then"])
def test_repeated_triggers_cannot_fill_the_disk(run, pause):
    config = {"window.max_size": "1MiB", "window.max_kept": "1MiB"}
    for _ in range(2):
        with Job(run, tt.WindowListener("*", steps=2), config, 10_000) as job:
            job.train(10)
            while job.step < 200:
                job.train(1, lambda: job.recorder.trigger("again"))
                job.train(pause)
    assert window_bytes(run) < 1_500_000
    assert check_tensors(run, 10_000, attempt=0)[:6] == span(8, 13)
    # Not always the last: no steps follow that one, so it may fit where the others did not.
    refused = [each for each in tt.Reader(run).triggers(attempt=0) if each.first_step is None]
    assert max(each.count for each in refused) > 5
    assert all("window.max_kept" in each.note for each in refused)
    assert "window.max_kept" in command("status", run).stdout
    check_sound(run)


@pytest.mark.filterwarnings("ignore::tensortap.CaptureWarning")
def test_preempted_and_killed_jobs_give_way_and_a_failure_always_has_room(run):
    config = {"listeners": [window(2)], "window.max_kept": "300KiB"}  # about two windows
    for attempt in range(4):
        with Puppet(run, config, size=10_000) as puppet:
            puppet.tell("[job.train(5), rec.flush()]")
            if attempt % 2:
                stop(writer := writer_of(run))
            else:
                puppet.process.terminate()
                puppet.process.wait()
        if attempt % 2:
            kill(writer)
            for ring in rings_of(run):
                ring.unlink()
        ended(run)
    reader = tt.Reader(run)
    assert [bool(reader.steps("act/a", attempt=attempt)) for attempt in (0, 3)] == [False, True]
    assert "discarded" in reader.triggers(attempt=0)[0].note

    for attempt in (4, 5, 6):
        with Job(run, None, config, 10_000) as job:
            for _ in range(4):  # more than there is room for
                job.train(8)
                job.recorder.trigger(f"look at {job.step}")
                job.recorder.flush()
            job.train(8)
            job.train(1, lambda: job.recorder.log("loss", np.nan))
        assert check_tensors(run, 10_000, attempt=attempt)[-3:] == span(38, 40)
        assert window_bytes(run) < 700_000
    assert check_tensors(run, 10_000, attempt=4)[0] == 5, "what the user asked for stays"
    assert reader.steps("act/a", attempt=3) == reader.steps("act/a", attempt=5) == []


def test_store_max_size_never_expires_a_kept_window(run):
    listeners = [tt.WindowListener("act/b", steps=2), tt.TensorListener("act/a")]
    with Job(run, listeners, {"store.max_size": "2MiB"}, 10_000) as job:
        job.train(5, lambda: job.step == 4 and job.recorder.trigger("early"))
        job.train(200)
    assert tt.Reader(run).steps("act/b") == span(1, 6)
    assert 100 not in tt.Reader(run).steps("act/a")


def test_mistakes_are_named(run):
    with pytest.raises(tt.BadValueError, match="steps must be from 1"):
        tt.WindowListener("*", steps=0)
    with pytest.raises(tt.BadValueError, match="of type window"):
        Job(run, config={"listeners": {"type": "tensor", "patterns": "*", "steps": 3}})
    with Job(run) as job, pytest.warns(tt.CaptureWarning, match="without a WindowListener"):
        job.recorder.trigger("early")
    assert summary(run) == [("recorder", None, None, None)]
