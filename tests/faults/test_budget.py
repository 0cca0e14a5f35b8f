"""`capture.max_overhead`. These count skipped steps, which load can only make more of."""

import time

import pytest
from pattern import command, ended
from puppet import Job, check_tensors, expected

import tensortap as tt


class Slow(tt.Listener):
    def __init__(self, seconds):
        super().__init__("act/*", name="slow", exclude="*")  # a Job has no torch.Tensor to give
        self.seconds, self.begun, self.ended = seconds, [], []

    def on_step_begin(self, step):
        self.begun.append(step)

    def on_step_end(self, step):
        self.ended.append(step)
        if self.seconds:
            time.sleep(self.seconds)


def test_a_costly_listener_sits_out_steps_and_comes_back(tmp_path):
    slow = Slow(0.1)
    with Job(tmp_path, slow, {"capture.max_overhead": "20%"}) as job:
        job.train(100, lambda: time.sleep(0.002))
        taken = len(slow.begun)
        assert taken < 50
        slow.seconds = 0
        while slow.begun[-20:] != list(range(job.step - 20, job.step)):
            assert job.step < 10_000
            job.train(1, lambda: time.sleep(0.002))
    assert slow.begun == slow.ended
    (gap,) = tt.Reader(tmp_path).gaps()
    assert (gap.name, gap.reason, gap.count) == ("slow", "over_budget", job.step - len(slow.begun))


def test_steps_are_whole_and_each_skipped_record_is_counted(tmp_path):
    listeners = [tt.TensorListener("act/*"), tt.NormListener("act/*"), tt.StatsListener("act/a")]
    with Job(tmp_path, listeners, {"capture.max_overhead": 0.001}, size=200_000) as job:
        job.train(100)
    status, reader = ended(tmp_path), tt.Reader(tmp_path)
    assert status.attempted == 100 * 6
    assert status.losses == {"over_budget": status.dropped}
    assert check_tensors(tmp_path, 200_000) == reader.steps("act/b") != list(range(100))
    assert reader.steps("norm/act/a") == reader.steps("norm/act/b") == reader.steps("norm/__all__")
    gaps = reader.gaps()
    assert len(gaps) == 6
    for gap in gaps:
        missing = sorted(set(range(100)) - set(reader.steps(gap.name, kind=gap.kind)))
        assert (gap.first_step, gap.last_step, gap.count) == (missing[0], missing[-1], len(missing))
    assert "capture.max_overhead" in command("status", tmp_path).stdout


def test_a_step_that_is_entered_again_goes_on_as_it_began(tmp_path):
    slow = Slow(0.01)
    with Job(tmp_path, slow, {"capture.max_overhead": "0.01%"}) as job:
        for step in (0, 0, 0, 1, 1, 1, 2, 2, 2):
            with job.recorder.step(step):
                job.offer("act/a", expected("act/a", step))
        job.recorder.set("capture.max_overhead", None)
        with job.recorder.step(3):
            pass
    assert slow.begun in ([0, 0, 0, 3], [0, 0, 0, 1, 1, 1, 3])
    assert tt.Reader(tmp_path).status().dropped == 4 - len(set(slow.begun))


@pytest.mark.parametrize("value", [2, "0%", "101%", "nan", "much", [1]])
def test_a_budget_is_a_share(tmp_path, value):
    with pytest.raises(tt.BadValueError, match="such as 2%"):
        Job(tmp_path, config={"capture.max_overhead": value})
