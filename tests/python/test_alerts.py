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
MASKED = torch.tensor([1.0, 2.0, -math.inf])
LOWEST = torch.tensor([0.0, torch.finfo(torch.float16).min]).half()


@pytest.mark.parametrize(
    ("tensors", "expected"),
    [
        ([ONES] * 12 + [ONES * 11], [("spike", 12)]),
        ([ONES] * 12 + [ONES * 9], []),
        ([ONES] * 12 + [ONES * 3**n for n in range(1, 6)], [("spike", 14)]),
        ([ONES * 0] * 5 + [ONES * n**2 for n in range(1, 30)], []),
        ([ONES] + [ONES * 0] * 40, [("dead_units", 10)]),
        ([torch.eye(200)] * 12, []),
        ([ONES.half() * 4e4] * 40, [("near_limit", 0)]),
        ([LOWEST * 0] * 12 + [LOWEST], []),
        ([MASKED] * 3, []),
        ([ONES, MASKED], [("nonfinite", 1)]),
        ([ONES * 0, torch.tensor([0, -math.inf])], []),
        ([MASKED, -MASKED], [("nonfinite", 1)]),
        ([ONES.long()] * 12 + [ONES.long() * 1000], []),
    ],
)
def test_rules_for_activations(run_path, tensors, expected):
    assert tap_steps(run_path, tensors) == [(kind, "act/x", step) for kind, step in expected]


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(1e3, ("exploding_gradient", 12)), (1e-10, ("vanishing_gradient", 21)), (10, None)],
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
    "config", [{"alerts.enabled": False}, {"alerts.ignore": "act/*"}, {"alerts.spike_factor": 50}]
)
def test_settings_silence_them(run_path, config):
    assert tap_steps(run_path, [ONES] * 12 + [ONES * 20], config) == []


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
