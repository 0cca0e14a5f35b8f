"""What scripts do to a model besides training it: export, script, swap and call functionally."""

import pytest
import torch
from torch import nn

import tensortap as tt

X = torch.ones(3, 2)


class Marked(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)

    def forward(self, x):
        tt.log("largest", x.max())
        return tt.tap("doubled", self.fc(x) * 2)


@pytest.fixture
def watch(run_path, no_stray_warnings):
    """Watches a model, and gives the Recorder and a function that trains one step."""

    def start(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def train(call=model):
            call(X).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        listeners = [tt.TensorListener("*"), tt.WindowListener("*")]
        return tt.watch(model, optimizer, run_path, listeners, config={"ring.size": "1MiB"}), train

    return start


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_a_watched_model_can_be_scripted(watch, stored, same):
    model = nn.Sequential(nn.Linear(2, 2))
    recorder, train = watch(model)
    with recorder:
        train()
        expected = torch.jit.script(model)(X).detach()
        train()
    same(stored("act/__root__", 1), [expected])


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.parametrize(
    "trace",
    [
        lambda model: torch.export.export(model, (X,)),
        lambda model: torch.export.export(model, (X,), strict=True),
        torch.fx.symbolic_trace,
    ],
    ids=["export", "strict export", "fx"],
)
@pytest.mark.needs_torch("2.8")
def test_tracing_neither_records_nor_keeps_capture(trace, in_step, watch, run_path, stored):
    model = Marked()
    expected = str(trace(model).graph)
    recorder, train = watch(model)
    with recorder:
        train()
        if in_step:
            model(X)
        # PyTorch 2.8 spells a parameter's placeholder differently in a module that has hooks.
        assert str(trace(model).graph).replace("__fc__parameters__", "fc_") == expected
        train()
    torch.compiler.reset()
    run = tt.Reader(run_path)
    assert run.status().losses == {}
    assert len(stored("grad/fc.bias", 1)) == 1
    for name in ("act/fc", "act/doubled", "largest"):
        assert len(run.load(name, 1, latest_only=False)) == 1 + in_step


def test_a_functional_call_keeps_the_parameters_gradients(watch, stored, same):
    model = nn.Linear(2, 2)

    def call(x):
        doubled = {name: 2 * parameter for name, parameter in model.named_parameters()}
        return torch.func.functional_call(model, doubled, (x,))

    recorder, train = watch(model)
    with recorder:
        train(call)
        train(call)
    same([stored("grad/bias", step) for step in (0, 1)], [[torch.full((2,), 6.0)]] * 2)


def test_swapped_parameters_keep_their_gradients(watch, run_path):
    model = nn.Linear(2, 2)
    recorder, train = watch(model)
    with recorder:
        train()
        for parameter in model.parameters():
            torch.utils.swap_tensors(parameter, nn.Parameter(parameter.detach().clone()))
        train()
        train()
    assert tt.Reader(run_path).steps("grad/bias") == [0, 1, 2]


@pytest.mark.parametrize("swapped", [["bias"], ["bias", "weight"]])
def test_without_an_optimizer_swapped_parameters_cost_one_counted_step(record, run_path, swapped):
    model = nn.Linear(2, 2)
    with pytest.warns(tt.CaptureWarning, match="was swapped"), record("grad/*") as recorder:
        recorder.attach(model)
        for step in range(5):
            with recorder.step(step):
                if step != 3:  # which has no gradient to lose
                    model(X).sum().backward()
            for parameter in map(model.get_parameter, swapped) if step in (0, 2) else ():
                torch.utils.swap_tensors(parameter, nn.Parameter(parameter.detach().clone()))
    run = tt.Reader(run_path)
    assert run.steps("grad/bias") == [0, 2, 4]
    lost = sorted((gap.name, gap.first_step, gap.count) for gap in run.gaps())
    assert lost == [(f"grad/{name}", 1, 1) for name in swapped]


def test_a_gradient_that_is_cleared_in_backward_is_counted(one_step, run_path):
    model = nn.Linear(2, 2)
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(lambda each: setattr(each, "grad", None))
    with (
        pytest.warns(tt.CaptureWarning, match="cleared before the backward pass had ended"),
        one_step(model, "grad/*"),
    ):
        model(X).sum().backward()
    assert sorted(gap.name for gap in tt.Reader(run_path).gaps()) == ["grad/bias", "grad/weight"]


def test_a_gradient_that_is_cleared_between_passes_is_no_loss(one_step, run_path, stored):
    model = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
    with one_step(model, "grad/*"):
        for part in model:
            model.zero_grad()
            part(X).sum().backward()
    assert (len(stored("grad/0.bias")), tt.Reader(run_path).gaps()) == (1, [])


def test_training_without_any_step_warns(record):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with pytest.warns(tt.CaptureWarning, match="never inside a step"), record("*") as recorder:
        recorder.attach(model, optimizer)
        optimizer.step()
