"""`diagnose`, on real runs with planted faults. test_replay.py has the one with `kill -9`."""

import math
import pickle

import numpy as np
import pytest
import torch
from command_line import NASTY_NAME, flip_a_bit, open_recorder, report, tensortap
from small_transformer import Training, apply_in_second_block, at

import tensortap as tt

pytestmark = pytest.mark.usefixtures("no_stray_warnings")


def mask_a_row(training):
    training.model.h[1].attn.hide.bias[2] = -torch.inf


def spoil_batch(training):
    training.batch[3, 2, 1] = torch.nan


def drop_eps(training):
    training.optimizer.param_groups[0]["eps"] = 0


log_of_zero = apply_in_second_block(torch.log)
overflow = apply_in_second_block(lambda x: x.half() * 6e4 * 10)
sqrt_at_zero = apply_in_second_block(torch.sqrt)

# What is planted at step 3; then the name, its step, the phase, the module and a word of the cause.
FAULTS = {
    "log": (log_of_zero, "act/h.1.extra", 3, "forward", "h.1.extra", "logarithm"),
    "mask": (mask_a_row, "act/h.1.attn.softmax", 3, "forward", "h.1.attn.softmax", "masked row"),
    "float16": (overflow, "act/h.1.extra", 3, "forward", "h.1.extra", "65504"),
    "sqrt": (sqrt_at_zero, "act_grad/h.1.relu", 3, "backward", "h.1.extra", "sqrt"),
    "batch": (spoil_batch, "input/__root__", 3, "forward", None, "batch"),
    "eps": (drop_eps, "param/embed.weight", 4, "update", None, "eps=0"),
}


@pytest.mark.parametrize("listener", [tt.StatsListener, tt.TensorListener])
@pytest.mark.parametrize("fault", FAULTS)
def test_it_names_a_planted_fault(run_path, fault, listener):
    action, name, step, phase, module, word = FAULTS[fault]

    def plant(training, now):
        at(3, action)(training, now)
        if fault == "sqrt":  # ReLU's own backward would hide the infinite slope from the weights
            training.model.h[1].relu.forward = lambda x: x * (x > 0)

    Training(half=fault == "float16").run(run_path, 6, [listener("*")], plant)
    found = tt.diagnose(run_path)
    assert found.first_nonfinite == {"name": name, "step": step, "rank": 0, "call": 0}
    assert (found.phase, found.arose_at_step, found.module) == (phase, 3, module)
    assert word in " ".join(found.cause)
    assert fault == "batch" or found.fed_by


def test_with_the_default_listeners_it_says_what_they_leave_out(run_path):
    Training().run(run_path, 5, plant=at(3, spoil_batch))
    found = tt.diagnose(run_path)
    assert (found.first_nonfinite.name, found.first_nonfinite.step) == ("act/embed", 3)
    assert "look at the data" in str(found)
    assert any("No listener took" in line and "input/*" in line for line in found.not_captured)


def test_too_high_a_rate_agrees_with_plain_hooks_and_shows_the_growth(run_path):
    training, seen, now = Training(torch.optim.SGD), [], [0]

    def watch(name, tensor):
        if not (tensor.isfinite() | (tensor.isneginf() & name.endswith("hide"))).all():
            seen.append((name, now[0]))

    def hook(name, output):
        watch(f"act/{name}", output)
        output.register_hook(lambda gradient: watch(f"act_grad/{name}", gradient))

    def plant(training, step):
        now[0] = step
        training.set_rate(3e-3 if step < 12 else 30)
        for name, parameter in training.model.named_parameters():
            watch(f"param/{name}", parameter)

    for name, module in training.model.named_modules():
        module.register_forward_hook(lambda _, __, out, name=name: hook(name or "__root__", out))
    found = tt.diagnose(training.run(run_path, 24, plant=plant))
    assert (found.first_nonfinite.name, found.first_nonfinite.step) == seen[0]
    assert any(d.name.startswith("param/") and d.to_size > 100 for d in found.drifting)
    assert found.alerts[0].step in (13, 14)


@pytest.mark.parametrize("attached", [True, False])
def test_a_scalers_overflow_is_passed_over_and_a_later_fault_is_not(tmp_path, attached):
    def run(name, plant=None):
        training = Training(scaler=torch.amp.GradScaler("cpu", init_scale=2.0**25), half=True)
        return training.run(tmp_path / name, 13, plant=plant, attach_scaler=attached)

    healthy = run("healthy")
    _, infinite = tt.Reader(healthy).series("act_grad/head", "neginf")
    assert infinite[0] > 0 == infinite[-1]
    assert tt.Reader(healthy).alerts() == []
    assert not tt.diagnose(healthy).has_finding
    broken = run("broken", at(12, log_of_zero))
    assert tt.diagnose(broken).first_nonfinite.step == 12
    assert [(a.name, a.step) for a in tt.Reader(broken).alerts()] == [("act/h.1.extra", 12)]


def test_a_scaler_that_can_never_recover_is_a_finding(run_path):
    training = Training(scaler=torch.amp.GradScaler("cpu", init_scale=4.0))
    training.model.h[1].relu.forward = lambda x: x * (x > 0)
    found = tt.diagnose(training.run(run_path, 7, plant=at(2, sqrt_at_zero)))
    assert (found.first_nonfinite.name, found.first_nonfinite.step) == ("act_grad/h.1.relu", 2)
    assert [(a.name, a.step) for a in tt.Reader(run_path).alerts()] == [("act_grad/h.1.relu", 4)]


def test_a_loss_that_is_logged_last_comes_before_its_gradients(run_path):
    model = torch.nn.Linear(2, 2)
    with open_recorder(run_path) as recorder:
        recorder.attach(model)
        with recorder.step(0):
            loss = (model(torch.ones(2)) * torch.nan).sum()
            loss.backward()
            recorder.log("loss", loss)
        recorder.flush()
        found = tt.diagnose(run_path)
    assert (found.first_nonfinite.name, found.phase) == ("loss", "forward")
    assert "still going" in str(found)


def test_it_says_which_steps_a_schedule_left_out(run_path):
    listeners = [tt.StatsListener("act/*", every=4), tt.StatsListener("param/*", every=5)]
    Training().run(run_path, 5, listeners, at(2, log_of_zero))
    found = tt.diagnose(run_path)
    assert (found.first_nonfinite.name, found.phase) == ("loss", "unknown")
    assert any("In this step" in line and "act/*" in line for line in found.not_captured)
    found = tt.diagnose(run_path, start=4)
    assert "steps 1 to 3" in str(found)
    assert any("parameters" in line for line in found.not_captured)


def test_a_rollback_leaves_one_history_and_the_old_one_on_request(run_path):
    Training().run(run_path, 5, plant=at(3, log_of_zero))
    with pytest.warns(tt.CaptureWarning, match="takes over"):
        Training().run(run_path, range(2, 5))
    found = report("diagnose", run_path)
    assert found["first_nonfinite"] is None
    assert "--attempt 0" in found["notes"][0]
    assert report("diagnose", run_path, "--attempt", 0, status=1)["first_nonfinite"]["step"] == 3
    assert report("status", run_path)["alerts"][0]["attempt"] == 0


def run_ranks(path, monkeypatch, plants, steps=6):
    """One after the other, so that the clock puts rank 0 first."""
    monkeypatch.setenv("WORLD_SIZE", str(len(plants)))
    for rank, plant in enumerate(plants):
        monkeypatch.setenv("RANK", str(rank))
        Training().run(path, steps, plant=plant)
    return tt.diagnose(path)


def test_ranks_are_ordered_by_their_place_in_the_step(run_path, monkeypatch):
    plants = [at(3, sqrt_at_zero), at(3, log_of_zero), at(3, mask_a_row)]
    found = run_ranks(run_path, monkeypatch, plants, steps=4)
    assert (found.first_nonfinite.name, found.first_nonfinite.rank) == ("act/h.1.attn.softmax", 2)
    assert found.replica_mismatch is None
    assert tt.diagnose(run_path, rank=1).first_nonfinite.name == "act/h.1.extra"


def test_it_names_the_rank_whose_replica_differs(run_path, monkeypatch):
    nudge = at(2, lambda training: training.model.h[0].fc.bias.data.add_(1e-3))
    found = run_ranks(run_path, monkeypatch, [nudge, None, None])
    expected = {"name": "param/h.0.fc.bias", "step": 2, "ranks": [0], "last_equal_step": 1}
    assert (found.first_nonfinite, found.replica_mismatch) == (None, expected)
    assert "rank 0" in tensortap("diagnose", run_path, status=1).stdout


def test_the_call_gives_what_the_command_prints(run_path):
    with open_recorder(run_path) as recorder:
        for step, value in enumerate([1.0, math.inf, math.nan]):
            recorder.log(NASTY_NAME, value, step=step)
    found = tt.diagnose(tt.Reader(run_path))
    assert found["first_nonfinite"] == {"name": NASTY_NAME, "step": 1, "rank": 0, "call": 0}
    assert f"{found}\n" == tensortap("diagnose", run_path, status=1).stdout
    assert found == report("diagnose", run_path, status=1)
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    assert tt.diagnose(run_path, start=2).first_nonfinite.step == 2
    assert "no tensor" in tensortap("diagnose", run_path, "--rank", 4, status=2).stderr


def test_a_metric_that_is_always_nan_does_not_hide_a_divergence(run_path):
    def plant(training, step):
        training.recorder.log("precision", math.nan, step=step)
        at(14, log_of_zero)(training, step)

    found = tt.diagnose(Training().run(run_path, 15, plant=plant))
    assert found.first_nonfinite.name == "act/h.1.extra"
    assert "precision" in found.notes[0]
    assert [a.name for a in tt.Reader(run_path).alerts()] == ["precision", "act/h.1.extra"]


def test_it_loads_only_the_tensors_it_needs_and_goes_on_after_damage(run_path):
    tensors = [np.arange(64.0) + 100 * step for step in range(4)]
    tensors[2][0] = np.nan
    with open_recorder(run_path) as recorder:
        for step, tensor in enumerate(tensors):
            recorder.log("x", tensor, step=step)
    flip_a_bit(run_path, "tensors-*", tensors[3].tobytes())
    assert "damaged" not in str(tt.diagnose(run_path))
    flip_a_bit(run_path, "tensors-*", tensors[0].tobytes())
    found = tt.diagnose(run_path)
    assert found.first_nonfinite.step == 2
    assert "damaged" in found.not_captured[-1]


def scale_weights(training):
    training.model.h[1].proj.weight.data *= 10


def swell_two_samples(training):
    training.batch[[6, 1]] *= torch.tensor([60.0, 20.0])[:, None, None]


# What is planted at step 30; then the origin, its step, the module and the samples.
SPIKES = {
    "rate": (lambda training: training.set_rate(0.3), "update", 30, None, []),
    "weights": (scale_weights, "update", 29, "h.1.proj", []),
    "layer": (apply_in_second_block(lambda x: x * 20), "forward", 30, "h.1.extra", []),
    "batch": (swell_two_samples, "data", 30, None, [6, 1]),
}


@pytest.mark.parametrize("fault", SPIKES)
def test_it_finds_where_a_spike_began(run_path, fault):
    action, *expected = SPIKES[fault]
    listeners = [tt.StatsListener("*"), tt.StatsListener("act/embed", per=0)]
    found = tt.diagnose(Training().run(run_path, 34, listeners, at(30, action)))
    assert [found.origin, found.arose_at_step, found.module, found.samples] == expected
    assert found.first_spike.step == (31 if fault == "rate" else 30)
    assert not tt.diagnose(run_path, step=25).has_finding


def test_it_explains_a_trigger_or_any_step_that_raised_no_alert(run_path):
    def plant(training, step):
        apply_in_second_block(lambda x: x * (2.5 if step == 30 else 1))(training)
        if step == 31:
            training.recorder.trigger("it looks odd")

    listeners = [tt.StatsListener("*"), tt.WindowListener("act/head")]
    Training().run(run_path, 33, listeners, plant)
    found = tt.diagnose(run_path)
    assert (found.first_spike, found.trigger.reason, found.step) == (None, "it looks odd", 30)
    first = found.changed[0]
    assert (first.name, first.step) == ("act/h.1.extra", 30)
    assert first.ratio == pytest.approx(2.5, rel=0.2)
    assert found == report("diagnose", run_path, "--step", 30, status=1)
