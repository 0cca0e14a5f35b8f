"""Alerts: raised by real writers, and read back."""

import math
import os
import signal

import pytest
import torch
from command_line import open_recorder, report, tensortap
from small_transformer import Training, apply_in_second_block, at

import tensortap as tt

pytestmark = pytest.mark.usefixtures("no_stray_warnings")


def raised(path):
    return [(alert.type, alert.name, alert.step) for alert in tt.Reader(path).alerts()]


def tap_steps(path, tensors, config=None):
    with open_recorder(path, config=config) as recorder:
        for step, tensor in enumerate(tensors):
            with recorder.step(step):
                tt.tap("x", tensor)
    return raised(path)


def test_a_healthy_run_with_masks_zero_biases_and_warm_up_raises_none(run_path):
    def warm_up(training, step):
        training.set_rate(1e-2 * min(step / 40, 1))

    listeners = [tt.StatsListener("*"), tt.NormListener("grad/*")]
    run = tt.Reader(Training().run(run_path, 150, listeners, warm_up))
    _, loss = run.series("loss")
    assert loss[-1] < loss[0] / 2
    assert run.stats("act/h.0.attn.hide", 0).neginf > 0
    assert run.alerts() == []
    assert not tt.diagnose(run).has_finding
    assert report("status", run_path)["alerts"] == []


def test_a_nan_that_spreads_everywhere_is_one_alert(run_path):
    Training().run(run_path, 30, plant=at(3, apply_in_second_block(torch.log)))
    (alert,) = tt.Reader(run_path).alerts()
    assert (alert.type, alert.name, alert.step, alert.mode) == (
        "nonfinite",
        "act/h.1.extra",
        3,
        "train",
    )
    assert (alert.names > 100, alert.last_step) == (True, 4)
    assert alert.message in tensortap("status", run_path, status=1).stdout


ONES = torch.ones(16)


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(1e3, ("exploding_gradient", 12)), (1e-10, ("vanishing_gradient", 21)), (5, None)],
)
def test_rules_for_gradients(run_path, factor, expected):
    model = torch.nn.Linear(4, 4, bias=False)
    with open_recorder(run_path, tt.StatsListener("grad/*")) as recorder:
        recorder.attach(model)
        for step in range(40):
            model.zero_grad()
            with recorder.step(step):
                (model(torch.ones(4)).sum() * (factor if step >= 12 else 1)).backward()
    assert raised(run_path) == ([(expected[0], "grad/weight", expected[1])] if expected else [])


def test_of_logged_numbers_only_losses_and_norms_spike(run_path):
    with open_recorder(run_path) as recorder:
        for step in range(40):
            recorder.log("seconds", 1e3 if step == 15 else 1.0, step=step)
            recorder.log("best_loss", math.inf if step < 5 else 1.0, step=step)
            recorder.log("loss", 1e3 if step == 30 else 1.0, step=step)
    assert raised(run_path) == [("spike", "loss", 30)]


@pytest.mark.parametrize(
    ("config", "factor", "expected"),
    [
        ({}, 20, "spike"),
        ({"alerts.enabled": False}, 20, None),
        ({"alerts.ignore": "act/*"}, 20, None),
        ({}, 1.6, None),
        ({"alerts.spike_factor": 1.5}, 1.6, "spike"),
        ({"alerts.rules": {"patterns": "act/*", "stat": "max", "above": 1.5}}, 1.6, "rule"),
    ],
)
def test_settings_choose_what_is_raised(run_path, config, factor, expected):
    found = tap_steps(run_path, [ONES] * 12 + [ONES * factor], config)
    assert found == ([(expected, "act/x", 12)] if expected else [])


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"alerts.spike_factor": 1}, "above 1"),
        ({"alerts.rules": {"patterns": "loss"}}, "no limit"),
        ({"alerts.rules": {"patterns": "loss", "stat": "rmss", "above": 1}}, "rms"),
        ({"alerts.rules": {"patterns": "loss", "above": 1, "below": 2}}, "every value"),
        ({"alerts.rules": {"patterns": "loss", "deviations": 0}}, "above 0"),
    ],
)
def test_senseless_settings_are_refused(run_path, config, words):
    with pytest.raises(tt.BadValueError, match=words):
        open_recorder(run_path, config=config)


def test_a_nan_in_a_logged_vector_raises_one(run_path):
    with open_recorder(run_path) as recorder:
        recorder.log("by_class", torch.tensor([0.5, 0.7]), step=0)
        recorder.log("by_class", torch.tensor([0.5, math.nan]), step=1)
    assert raised(run_path) == [("nonfinite", "by_class", 1)]


def test_their_number_is_bounded(run_path):
    with open_recorder(run_path) as recorder:
        for step in range(3000):
            recorder.log("flaky", math.nan if step % 30 == 0 else 1.0, step=step)
        recorder.flush()
        assert len(raised(run_path)) == 2
        for n in range(150):
            recorder.log(f"new{n}", math.nan, step=10_000 + 1000 * n)
    alerts = tt.Reader(run_path).alerts()
    assert (len(alerts), sum(alert.names for alert in alerts)) == (100, 152)


def test_follow_gives_old_and_new_alerts_and_ends_with_the_run(run_path):
    with open_recorder(run_path) as recorder:
        recorder.log("a", math.nan, step=0)
        recorder.flush()
        alerts = tt.Reader(run_path).alerts(follow=True)
        assert next(alerts).name == "a"
        assert len(list(tt.Reader(run_path).alerts(follow=True, timeout=0))) == 1
        recorder.log("b", math.inf, step=50)
        assert next(alerts).message == "b is +inf"
    assert list(alerts) == []


def test_a_restarted_writer_doubles_none_and_raises_new_ones(run_path):
    with open_recorder(run_path) as recorder:
        for step in range(200):
            recorder.log("loss", math.nan if step > 2 else 1.0, step=step)
            recorder.log("late", math.nan if step == 190 else 1.0, step=step)
            if step in (5, 100):
                assert recorder.flush()
                os.kill(tt.Reader(run_path).status().ranks[0].writer_pid, signal.SIGKILL)
    assert raised(run_path) == [("nonfinite", "loss", 3), ("nonfinite", "late", 190)]


def test_a_restarted_writer_knows_what_was_usual(run_path):
    with open_recorder(run_path) as recorder:
        for step in range(42):
            if step == 40:
                assert recorder.flush()
                os.kill(tt.Reader(run_path).status().ranks[0].writer_pid, signal.SIGKILL)
            recorder.log("loss", 3.0 if step == 41 else 2.0, step=step)
    assert raised(run_path) == [("spike", "loss", 41)]
    assert list(run_path.rglob("baselines*")) == []


def test_an_alert_file_that_cannot_be_written_stops_no_storing(run_path):
    with open_recorder(run_path) as recorder:
        obstacle = run_path / "rank-0/attempt-0/alerts.json"
        obstacle.mkdir()
        recorder.log("loss", math.nan, step=0)
        assert recorder.flush()
        assert tt.Reader(run_path).steps("loss") == [0]
        obstacle.rmdir()
    assert raised(run_path) == [("nonfinite", "loss", 0)]
    open_recorder(run_path, config={"run.if_exists": "overwrite"}).close()
    assert list(run_path.rglob("alerts.json")) == []
