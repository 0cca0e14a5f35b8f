"""`watch`, `tap` and `log`: capture without marking steps."""

import io

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensortap as tt


@pytest.fixture
def watch(run_path, no_stray_warnings):
    def start(model, optimizer, *patterns, **options):
        listener, config = tt.TensorListener(patterns), {"ring.size": "1MiB"}
        return tt.watch(model, optimizer, run_path, listener, config=config, **options)

    return start


def test_steps_follow_updates_and_modes_follow_the_model(watch, run_path, stored, same):
    model = nn.Linear(2, 2)
    optimizer, outputs = torch.optim.SGD(model.parameters(), lr=0.1), []
    with watch(model, optimizer, "act*", "input/*", "grad/bias"):
        for step in range(2):
            for _ in range(2):
                outputs.append(model.train()(torch.randn(2)))
                outputs[-1].sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            tt.log("loss", step)
            with torch.no_grad():
                validated = [model.eval()(torch.randn(2)) for _ in range(3)]
            tt.log("score", step)
        torch.save(model, saved := io.BytesIO())
    run = tt.Reader(run_path)
    same([stored("act/__root__", step) for step in (0, 1)], [outputs[:2], outputs[2:]])
    same(stored("grad/bias", 1), [torch.full((2,), 2.0)])
    same(stored("act/__root__", 2, mode="validate"), validated)
    assert len(stored("input/__root__")) == len(stored("act_grad/__root__")) == 2
    assert (run.steps("loss", mode="train"), run.steps("score", mode="validate")) == (
        [0, 1],
        [1, 2],
    )
    assert b"tensortap" not in saved.getvalue()


def test_an_eval_call_between_forward_and_backward_keeps_the_gradient(watch, stored, same):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    with watch(model, optimizer, "act*"):
        output = model(torch.ones(2))
        with torch.no_grad():
            target = model.eval()(torch.zeros(2))
        (output * target).sum().backward()
        optimizer.step()
    same(stored("act_grad/__root__") + stored("act/__root__", mode="validate"), [target, target])


def test_an_update_that_the_scaler_skips_is_a_step(watch, run_path):
    model, scaler = nn.Linear(2, 2), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters())
    with watch(model, optimizer, "act/*", scaler=scaler):
        for factor in (1, float("inf"), 1):
            optimizer.zero_grad()
            scaler.scale(model(torch.ones(2)).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
    steps, skipped = tt.Reader(run_path).series("scaler/skipped")
    assert (steps.tolist(), skipped.tolist()) == ([0, 1, 2], [0, 1, 0])


def test_without_an_optimizer_each_call_is_a_step(watch, stored, same):
    model = nn.Tanh().eval()
    with watch(model, None, "act/*"):
        outputs = [[model(torch.randn(2))] for _ in range(3)]
    same([stored("act/__root__", step) for step in range(3)], outputs)


def test_a_part_that_is_called_first_belongs_to_the_next_call(watch, stored, same):
    class Translator(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = nn.Linear(2, 2), nn.Linear(2, 2)

        def forward(self, state):
            return self.decoder(state).tanh()

    model = Translator().eval()
    with watch(model, None, "act/*"), torch.inference_mode():
        states = [model.encoder(torch.ones(2))]
        for _ in range(2):
            states.append(model(states[-1]))
    same(stored("act/encoder") + stored("act/__root__") + stored("act/__root__", 1), states)


def test_a_model_that_is_never_called_whole_has_every_step(watch, run_path):
    model = nn.ModuleDict({"part": nn.Linear(2, 2)})
    optimizer = torch.optim.SGD(model.parameters())
    with watch(model, optimizer, "act/*"):
        for _ in range(3):
            model["part"](torch.ones(2)).sum().backward()
            optimizer.step()
    assert tt.Reader(run_path).steps("act/part") == [0, 1, 2]


def square_sine(x):
    inner = tt.tap("inner", x.sin())
    tt.log("mean", inner.mean())
    return inner.square()


@pytest.mark.parametrize("reentrant", [False, True])
def test_tap_and_log_record_once_from_inside_a_forward(record, stored, same, reentrant):
    x = torch.randn(3, requires_grad=True)
    with record("act*") as recorder:
        square_sine(x)
        with recorder.step(0):
            checkpoint(square_sine, x, use_reentrant=reentrant).sum().backward()
            with pytest.raises(TypeError, match="must be a tensor"):
                tt.tap("number", 1.5)
            with pytest.raises(tt.BadValueError, match="empty"):
                tt.tap("", x)
    expected = [x.sin(), 2 * x.sin(), x.sin().mean()]
    same(stored("act/inner") + stored("act_grad/inner") + stored("mean"), expected)


def test_tap_returns_its_tensor_when_no_recorder_is_open():
    x = torch.ones(1)
    assert tt.tap("x", x) is x
    assert tt.log("x", x) is None


def test_a_closure_runs_between_the_parameters_and_the_gradients(watch, stored, same):
    model = nn.BatchNorm1d(2)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)

    def closure():
        model(torch.randn(3, 2)).sum().backward()

    with watch(model, optimizer, "*/bias", "buffer/*"):
        optimizer.step(closure)
        optimizer.zero_grad()
        closure()
        optimizer.step(closure=closure)
    for step, (bias, gradient) in enumerate([(0.0, 3.0), (-3.0, 6.0)]):
        same(stored("param/bias", step), [torch.full((2,), bias)])
        same(stored("grad/bias", step), [torch.full((2,), gradient)])
    same(stored("buffer/running_mean", 1), [model.running_mean])
