"""`replay`, on real runs with planted faults."""

import copy
import enum
import random
import sys
import threading
import time
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from command_line import open_recorder, report, strict_json
from small_transformer import Training, Transformer, at
from test_diagnose import FAULTS, log_of_zero
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensortap as tt
from tensortap._commands import run_command

pytestmark = pytest.mark.usefixtures("no_stray_warnings")


def window(patterns="*", **options):
    return [tt.StatsListener("*"), tt.WindowListener(patterns, steps=2, **options)]


def untrained(plant=None):
    """Has the planted code, but other weights."""
    training = Training()
    torch.manual_seed(1)
    training.model = Transformer()
    if plant:
        plant(training)
    return training.model


def blame(found):
    bad = found.first_bad
    return bad.operator, bad.phase, bad.module, bad.source.code


APPLY = "return self.function(x)"
SOFTMAX = "weights = self.softmax(self.hide(q @ k.transpose(2, 3) / (WIDTH / HEADS) ** 0.5))"
OVERFLOW = "overflow = apply_in_second_block(lambda x: x.half() * 6e4 * 10)"


@pytest.mark.parametrize(
    ("fault", "expected", "example"),
    [
        ("log", ("aten::log", "forward", "h.1.extra", APPLY), "0 gave -inf"),
        ("mask", ("aten::_softmax", "forward", "h.1.attn.softmax", SOFTMAX), "-inf"),
        ("float16", ("aten::mul", "forward", "h.1.extra", OVERFLOW), "gave inf"),
        ("sqrt", ("aten::sqrt", "backward", "h.1.extra", APPLY), "SqrtBackward0, aten::div"),
    ],
)
def test_it_names_the_operator_and_line_of_a_planted_fault(run_path, fault, expected, example):
    def action(training):
        FAULTS[fault][0](training)
        if fault == "sqrt":  # ReLU's own backward would hide the infinite slope from the weights
            training.model.h[1].relu.forward = lambda x: x * (x > 0)

    Training(half=fault == "float16").run(run_path, 5, window(), at(3, action))
    # The mask is a buffer, so that fault must come from the run.
    model = untrained(None if fault == "mask" else action)
    found = tt.replay(run_path, model)
    assert blame(found) == expected
    assert example in str(found)
    source = found.first_bad.source
    assert Path(source.file).read_text().splitlines()[source.line - 1].strip() == source.code
    assert (found.replayed.step, found.replayed.output, found.not_kept) == (3, "same", [])

    # From the outside too, past the causal masks' -inf and everything that the fault spoiled.
    whole = tt.replay(run_path, model, module="__root__", step=3)
    assert blame(whole) == expected
    spoiled = tt.Reader(run_path).load("act/__root__", 3).tensor.isnan().all()
    assert whole.replayed.output == ("nonfinite" if spoiled else "same")
    assert (whole.first_bad.then_nan is None) == (fault == "mask")
    healthy = tt.replay(run_path, untrained(), module="", step=2)
    assert (healthy.has_finding, healthy.replayed.backward, healthy.notes) == (False, True, [])
    assert healthy.replayed.output == "same"


@pytest.mark.parametrize(("fault", "word"), [("batch", "the batch"), ("eps", "update")])
def test_a_fault_outside_any_module_is_said_to_be_so(run_path, fault, word):
    action, name, step = FAULTS[fault][:3]
    Training().run(run_path, 5, window(), at(3, action))
    with pytest.raises(tt.BadValueError, match=f"{name} .* no module's call.*{word}"):
        tt.replay(run_path, untrained())
    found = tt.replay(run_path, untrained(), module="__root__", step=step)
    assert (found.first_bad, found.already_bad.name) == (None, name)


def test_too_high_a_rate_is_replayed_with_the_grown_weights(run_path):
    def plant(training, step):
        training.set_rate(3e-3 if step < 12 else 30)

    diagnosis = tt.diagnose(Training(torch.optim.SGD).run(run_path, 24, window(), plant))
    found = tt.replay(run_path, untrained())
    assert (found.replayed.step, found.replayed.module) == (diagnosis.tensor.step, diagnosis.module)
    assert found.first_bad.phase == diagnosis.phase
    inputs = found.first_bad.inputs
    assert max(each.max for each in inputs) > 1e15
    assert not any(each.nan + each.posinf + each.neginf for each in inputs)


def test_a_nan_followed_by_kill_9(run_path, run_script, request):
    result = run_script(f"""
        import os, sys, torch
        sys.path[:0] = {[str(folder) for folder in request.path.parents[:2]]!r}
        from small_transformer import Training, apply_in_second_block, at

        def plant(training):
            apply_in_second_block(lambda x: x / x)(training)
            training.model.head.register_forward_pre_hook(lambda *_: os.kill(os.getpid(), 9))

        Training().run(path, 5, [tt.StatsListener("*"), tt.WindowListener("*")], at(3, plant))
    """)
    assert result.returncode == -9, result.stderr
    deadline = time.monotonic() + 60
    while tt.Reader(run_path).status().state == "running" and time.monotonic() < deadline:
        time.sleep(0.02)
    diagnosis = report("diagnose", run_path, status=1)
    assert diagnosis["first_nonfinite"] == {
        "name": "act/h.1.extra",
        "step": 3,
        "rank": 0,
        "call": 0,
    }
    assert any("crashed" in note for note in diagnosis["notes"])
    assert [alert.name for alert in tt.Reader(run_path).alerts()] == ["act/h.1.extra"]

    model = untrained()
    model.h[1].extra.function = lambda x: x / x
    found = tt.replay(run_path, model)
    assert found.first_bad.operator == "aten::div"
    assert found.first_bad.example.inputs == [0, 0]
    # The step's parameters would have been taken later.
    assert "step before" in tt.replay(run_path, model, module="h.1", step=3).not_kept[0]


def keep(path, model, forward, steps=1, listeners=None):
    """Trains on `forward()`, and keeps the window."""
    torch.manual_seed(0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    listeners = listeners or window()
    with open_recorder(path, listeners) as recorder:
        recorder.attach(model, optimizer)
        for step in range(steps):
            with recorder.step(step):
                forward().sum().backward()
                optimizer.step()
                optimizer.zero_grad()
        if any(isinstance(each, tt.WindowListener) for each in listeners):
            recorder.trigger("for the test")
    return path


class Way(enum.Enum):
    UP, DOWN = 1, -1


Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Extra:
    shift: torch.Tensor
    way: Way


class Fussy(nn.Module):
    """Its output depends on every circumstance of its call."""

    def __init__(self):
        super().__init__()
        self.fc, self.drop, self.frozen = nn.Linear(4, 4), nn.Dropout(), nn.BatchNorm1d(4)
        self.register_buffer("count", torch.zeros(()))
        self.gain, self.history = 1.0, []

    def forward(self, x, same, pair, factor, *, extra, options):
        assert x is same
        assert isinstance(pair, Pair)
        self.history.append((random.random(), np.random.rand()))
        self.count += 1
        tt.log("inside", 1)
        x = (
            self.fc(self.drop(x.relu_()))
            * factor
            * self.count.clone()
            * self.gain
            * extra.way.value
        )
        x = self.frozen(x + pair.left * pair.right + extra.shift)
        return {"y": x[options["rows"]].to(options["dtype"]) + torch.rand(4)}


def test_every_circumstance_of_a_call_comes_from_the_run_and_nothing_is_changed(run_path, same):
    trained = nn.ModuleDict({"fussy": Fussy()})
    trained.fussy.frozen.eval()

    def call():
        trained.fussy.gain += 0.5
        x = torch.randn(4, 6).T
        with torch.autocast("cpu", torch.bfloat16):
            arguments = x, x, Pair(torch.randn(4), np.float32(3)), random.random()
            options = {"rows": slice(1, None), "dtype": torch.float64}
            return trained.fussy(*arguments, extra=Extra(torch.randn(4), Way.DOWN), options=options)

    keep(run_path, trained, lambda: call()["y"] + call()["y"], steps=2)
    model = nn.ModuleDict({"fussy": Fussy()}).eval()
    before = copy.deepcopy(model.state_dict())
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1:3]
    with open_recorder(run_path / "other", tt.TensorListener("*")) as recorder:
        recorder.attach(model)
        with recorder.step(0), torch.no_grad(), torch.autocast("cpu", torch.float16):
            found = [tt.replay(run_path, model, module="fussy", step=1, call=n) for n in (0, 1)]
            assert torch.is_autocast_enabled("cpu")
            assert not torch.is_grad_enabled()
    for number, each in enumerate(found):
        assert (each.replayed.call, each.replayed.output, each.not_kept) == (number, "same", [])
        assert (each.replayed.backward, each.has_finding) == (True, False)
    assert "fussy.gain = 3.0 (not 1.0)" in found[1].notes[0]

    same(model.state_dict(), before)
    assert (model.fussy.gain, model.fussy.history, model.fussy.drop.training) == (1, [], False)
    assert all(parameter.grad is None for parameter in model.parameters())
    same(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]
    np.testing.assert_equal(np.random.get_state()[1:3], states[2])
    names = tt.Reader(run_path / "other").names()
    assert {name.partition("/")[0] for name in names} == {"param", "buffer"}


class Inner(nn.Module):
    """Runs `function(self, x)`."""

    def __init__(self, function):
        super().__init__()
        self.fc, self.last, self.function = nn.Linear(3, 3), nn.Tanh(), function

    def forward(self, x):
        return self.function(self, x)


class Steep(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return gradient / 0


def discarded_nan_first(self, x):
    x = torch.where(x > 0, x.log(), 0)
    return self.fc(x).mul(1e3).exp()


def between_modules(self, x):
    x = self.fc(x).mul(0).sqrt()
    return self.last(x)


def changed_view(self, x):
    x = self.fc(x) * 0
    x[0].sqrt_()
    return x + 1


def checkpointed(reentrant):
    def function(self, x):
        return checkpoint(lambda y: y.mul(0).sqrt(), self.fc(x), use_reentrant=reentrant)

    return function


def filled_bit_by_bit(self, x):
    out = torch.empty(2, 4, 3)
    out[0] = self.fc(x).masked_fill(x > 9, -torch.inf)
    out[1] = (x * 0).rsqrt()
    return out


@pytest.mark.parametrize(
    ("function", "operator", "phase", "code"),
    [
        (discarded_nan_first, "aten::exp", "forward", "mul(1e3).exp()"),
        (between_modules, "aten::sqrt", "backward", "mul(0).sqrt()"),
        (lambda self, x: self.last(self.fc(x) / 0), "aten::div", "forward", "self.fc(x) / 0"),
        (
            lambda self, x: self.fc(self.last(self.fc(x).relu()).sqrt()),
            "aten::sqrt",
            "backward",
            "sqrt",
        ),
        (lambda self, x: tt.tap("t", self.fc(x).log()).nan_to_num(), "aten::log", "forward", "tap"),
        (changed_view, "aten::sqrt_", "backward", "x[0].sqrt_()"),
        (lambda self, x: Steep.apply(self.fc(x)), "aten::div", "backward", "gradient / 0"),
        (checkpointed(False), "aten::sqrt", "backward", "checkpoint("),
        (checkpointed(True), "aten::sqrt", "backward", "checkpoint("),
        (filled_bit_by_bit, "aten::rsqrt", "forward", "rsqrt()"),
    ],
)
def test_it_follows_the_value_that_did_the_harm(run_path, function, operator, phase, code):
    model = nn.Sequential(Inner(function))
    keep(run_path, model, lambda: model(torch.randn(4, 3)))
    found = tt.replay(run_path, nn.Sequential(Inner(function)))
    assert blame(found)[:3] == (operator, phase, "0")
    assert code in found.first_bad.source.code


def test_a_hidden_nan_that_returns_in_backward_is_blamed_on_its_maker(run_path):
    model = Inner(lambda self, x: torch.where(x > 0, (self.fc(x).abs() * x).sqrt(), 0))
    found = tt.replay(keep(run_path, model, lambda: model(torch.randn(4, 3))), model)
    assert blame(found)[:2] == ("aten::sqrt", "forward")
    assert "harm in backward" in found.notes[0]


def test_a_buffer_that_overflows_is_traced_to_its_module(run_path):
    model, sizes = nn.Sequential(nn.BatchNorm1d(3)), iter([1, 1e30])
    keep(run_path, model, lambda: model(torch.randn(4, 3) * next(sizes)), steps=2)
    diagnosis = tt.diagnose(run_path)
    assert (diagnosis.tensor.name, diagnosis.module) == ("buffer/0.running_var", "0")
    found = tt.replay(run_path, model)
    assert (found.first_bad.operator, found.first_bad.output.posinf) == (
        "aten::native_batch_norm",
        3,
    )
    assert not any(each.posinf for each in found.first_bad.inputs)


def test_a_call_that_raises_or_cannot_be_copied(run_path):
    def checked(self, x):
        x = self.fc(x) / 0
        assert not self.training, "diverged"
        return x

    model = Inner(checked)
    with pytest.raises(AssertionError):
        keep(run_path, model, lambda: model(torch.ones(3)))
    found = tt.replay(run_path, model, module="", step=0)
    assert found.first_bad.operator == "aten::div"
    assert "then raised AssertionError: diverged" in found.notes[0]
    with pytest.raises(tt.Error, match="raised RuntimeError.* the one that the run trained"):
        tt.replay(run_path, Inner(lambda self, x: x.view(7)), module="", step=0)
    model.lock = threading.Lock()
    with pytest.raises(tt.Error, match="deepcopy failed"):
        tt.replay(run_path, model, module="", step=0)


def test_it_takes_the_failing_call_of_a_shared_module(run_path):
    model = nn.Sequential(Inner(lambda self, x: self.fc(x.log())))
    listeners = [*window(name="last"), tt.NormListener("param/*", name="n")]
    keep(run_path, model, lambda: sum(model(torch.ones(3) * n) for n in (1, -1, 2)), 1, listeners)
    found = tt.replay(run_path, model)
    assert (found.replayed.call, found.first_bad.example.inputs, found.not_kept) == (1, [-1], [])
    with pytest.raises(tt.BadValueError, match="no call 3 of 0, only 0, 1, 2"):
        tt.replay(run_path, model, call=3)


def test_it_says_what_the_run_has_not_kept(tmp_path):
    def replay(name, listeners, model=None, **options):
        if not (tmp_path / name).exists():
            Training().run(tmp_path / name, 5, listeners, at(3, log_of_zero))
        return tt.replay(tmp_path / name, model or untrained(log_of_zero), **options)

    with pytest.raises(tt.Error, match="not kept the inputs of h.1.extra .* WindowListener"):
        replay("statistics", None)
    with pytest.raises(tt.Error, match="nearest steps that have them are 1, 2, 3, 4"):
        replay("inputs", window("input/*"), module="h.0", step=0)
    with pytest.raises(tt.Error, match="not the run's own call.* param/h.0.ln1.weight"):
        replay("inputs", None, module="h.0", step=3)
    assert replay("inputs", None).first_bad.operator == "aten::log"
    with pytest.raises(tt.BadValueError, match="no module 'h.2', but has h."):
        replay("inputs", None, module="h.2", step=3)
    with pytest.raises(tt.BadValueError, match="Step 2 has no non-finite value"):
        replay("inputs", None, step=2)

    found = replay("whole", [tt.TensorListener("*")])
    assert found.first_bad.operator == "aten::log"
    assert "random state" in found.not_kept[0]
    assert tt.Reader(tmp_path / "whole").names("__call__/*") == []
    wider = untrained()
    wider.head = nn.Linear(16, 99)
    with pytest.raises(tt.BadValueError, match=r"head.weight has the shape \[24, 16\] in the run"):
        replay("whole", None, wider, module="head", step=3)


def test_a_compiled_call_is_rebuilt_from_its_tensors(run_path):
    def build():
        return nn.Sequential(Inner(lambda self, x: self.fc(x).log()))

    model = build()
    compiled = torch.compile(model, backend="aot_eager")
    try:
        keep(run_path, model, torch.autocast("cpu")(lambda: compiled(torch.randn(8, 3))))
        found = tt.replay(run_path, torch.compile(build(), backend="aot_eager"))
    finally:
        torch.compiler.reset()
    assert (found.first_bad.operator, found.replayed.output) == ("aten::log", "same")
    assert "torch.compile" in found.not_kept[0]
    assert "bfloat16" in found.notes[0]


def test_a_model_with_other_code_is_noticed(run_path):
    Training().run(run_path, 4, window(), at(3, log_of_zero))
    found = tt.replay(run_path, untrained())
    assert (found.has_finding, found.replayed.output) == (False, "different")
    assert "no replay of h.1.extra, h.1, h, __root__" in found.notes[-1]


def test_an_argument_that_cannot_be_kept_is_named(run_path):
    class Cached(nn.Linear):
        def forward(self, x, cache):
            return super().forward(x).log()

    model = Cached(3, 8)
    keep(run_path, model, lambda: model(torch.ones(3), cache=random.Random()))
    found = tt.replay(run_path, model)
    assert (found.first_bad.operator, found.replayed.output) == ("aten::log", "same")
    assert found.not_kept == ["The Random in argument cache. None was passed instead."]


def test_keeping_calls_changes_neither_training_nor_diff(tmp_path, same):
    def train(name, listeners, first_draws):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
        x = torch.randn(4, 3)
        keep(tmp_path / name, model, lambda: (torch.rand(first_draws), model(x))[1], 2, listeners)
        return model.state_dict(), torch.get_rng_state()

    same(train("a", window(), 1), train("plain", [tt.StatsListener("*")], 1))
    train("b", window(), 2)
    kept = [tt.Reader(tmp_path / name).load("__call__/0", 1).numpy() for name in "ab"]
    assert not np.array_equal(*kept)
    assert not tt.diff(tmp_path / "a", tmp_path / "b").has_finding
    assert "__call__" not in str(tt.diff(tmp_path / "a", tmp_path / "plain"))
    train("without", window(exclude="__call__/*"), 1)
    assert tt.Reader(tmp_path / "without").names("__call__/*") == []


def test_the_command_loads_the_model_and_prints_what_the_call_gives(run_path, monkeypatch, capsys):
    def command(*arguments, status):
        assert run_command("replay", [str(run_path), *arguments]) == status
        return capsys.readouterr()

    Training().run(run_path, 4, window(), at(3, FAULTS["mask"][0]))
    monkeypatch.chdir(run_path.parent)
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("sys.argv", ["tensortap"])
    Path("trainer.py").write_text(
        "from small_transformer import Transformer\n"
        "print('loading')\n"
        "model, number = Transformer(), 3\n"
        "if __name__ == '__main__': raise SystemExit('trains')\n"
    )
    expected = tt.replay(run_path, untrained())
    printed = command("--model", "trainer.py:model", "--json", status=1)
    assert (strict_json(printed.out), printed.err) == (expected, "loading\n")
    model = "--model", "small_transformer:Transformer"
    assert command(*model, status=1).out == f"{expected}\n"
    assert "No bad value" in command(*model, "--module", "h.0", "--step", "2", status=0).out
    for where, complaint in {
        "trainer.py": "FILE.py:NAME",
        "absent.py:model": "no file absent.py",
        "trainer.py:modle": "no attribute 'modle'",
        "trainer.py:number": "no nn.Module",
        "torch.nn:Linear": "without arguments",
    }.items():
        assert complaint in command("--model", where, status=2).err
