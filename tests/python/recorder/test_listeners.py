"""Built-in and custom listeners on a real model."""

import pytest
import torch
from torch import nn

import tensortap as tt


def train(recorder, steps):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    recorder.attach(model)
    for step in range(steps):
        with recorder.step(step):
            model.zero_grad()
            output = model(torch.randn(5, 3))
            output.sum().backward()
    return model, output.detach().double()


def test_the_default_is_statistics_of_activations_parameters_and_gradients(record, run_path):
    with record() as recorder:
        _, output = train(recorder, 1)
    run = tt.Reader(run_path)
    modules, parameters = ("0", "1", "__root__"), ("0.bias", "0.weight")
    expected = [f"{kind}/{name}" for kind in ("act", "act_grad") for name in modules]
    expected += [f"{kind}/{name}" for kind in ("grad", "param") for name in parameters]
    assert run.names(kind="stats") == run.names() == expected
    assert run.stats("act/1", 0).std == pytest.approx(output.std(correction=0).item())


def test_each_listener_keeps_its_schedule_and_name(record, run_path):
    listeners = (
        tt.TensorListener("act/*", exclude="act/0", every=2, start=1, stop=5),
        tt.HistogramListener("act/1", name="spread"),
        tt.NormListener("grad/*", name="grad_norm", start=5),
        tt.StatsListener("act/0", modes="validate"),
    )
    with record(*listeners) as recorder:
        model, output = train(recorder, 6)
    run = tt.Reader(run_path)
    assert run.names("act*") == ["act/1", "act/__root__"]
    assert run.steps("act/1") == [1, 3]
    assert run.histogram("spread/act/1", 5).counts.sum() == output.numel()
    norm = torch.cat([p.grad.double().flatten() for p in model.parameters()]).norm().item()
    steps, norms = run.series("grad_norm/__all__")
    assert (steps.tolist(), norms.tolist()) == ([5], [pytest.approx(norm)])


def test_a_custom_listener_gets_detached_tensors_and_logs(record, run_path):
    class Peak(tt.Listener):
        def on_step_begin(self, step):
            self.seen = {}

        def on_tensor(self, name, tensor):
            assert type(tensor) is torch.Tensor
            assert not tensor.requires_grad
            self.seen[name] = tensor.abs().max()

        def on_step_end(self, step):
            for name, peak in self.seen.items():
                self.log(name, peak)

    listener = Peak(["act/1", "grad/0.bias"], name="peak", every=2)
    with record(listener) as recorder:
        model, output = train(recorder, 3)
        with pytest.raises(tt.BadValueError, match="another Recorder"):
            record(listener)
    run = tt.Reader(run_path)
    assert run.steps("peak/act/1") == [0, 2]
    assert run.load("peak/act/1", 2).tensor == output.abs().max()
    assert run.load("peak/grad/0.bias", 2).tensor == model[0].bias.grad.abs().max()


def test_a_listener_that_raises_is_disabled_with_one_warning(record, run_path):
    calls = []

    class Broken(tt.Listener):
        def on_tensor(self, name, tensor):
            calls.append(name)
            raise KeyError("oops")

    with pytest.warns(tt.CaptureWarning, match="KeyError: 'oops'") as caught:
        with record(Broken("act/*"), "act/1") as recorder:
            train(recorder, 3)
    assert (len(caught), calls) == (1, ["act/0"])
    assert tt.Reader(run_path).steps("act/1") == [0, 1, 2]


def test_ctrl_c_inside_a_listener_reaches_the_trainer(record):
    class Interrupted(tt.Listener):
        def on_tensor(self, name, tensor):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), record(Interrupted("act/0")) as recorder:
        train(recorder, 1)


def test_bad_listeners_are_refused(record):
    class Forgetful(tt.Listener):
        def __init__(self):
            pass

    with pytest.raises(tt.BadValueError, match="every"):
        tt.StatsListener("*", every=0)
    with pytest.raises(tt.BadValueError, match="patterns"):
        tt.StatsListener([])
    with pytest.raises(TypeError, match="each of patterns must be a str"):
        tt.StatsListener([1])
    with pytest.raises(TypeError, match=r"must call super\(\).__init__"):
        record(Forgetful())


def test_listeners_change_at_once_inside_a_step(record, run_path):
    model = nn.Linear(2, 2)
    with record("act/*") as recorder:
        recorder.attach(model)
        with recorder.step(0):
            with recorder.scoped({"capture.enabled": False}):
                model(torch.zeros(2))
            loss = model(torch.ones(2)).sum()
            recorder.set("listeners", [{"type": "tensor", "patterns": "grad/bias"}])
            loss.backward()
    run = tt.Reader(run_path)
    assert run.names() == ["act/__root__", "grad/bias"]
    assert run.status().stored == 2
