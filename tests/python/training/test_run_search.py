"""How `tensortap run` finds a script's models and steps. These scripts run in this process."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.optim import SGD

import tensortap as tt
from tensortap._capture import process
from tensortap._script.search import Search


@pytest.fixture
def finish(run_path, monkeypatch, capsys, no_stray_warnings):
    """Starts the search. Calling it ends the script, and gives the messages."""
    monkeypatch.setattr(torch.optim.Optimizer, "__init__", torch.optim.Optimizer.__init__)
    monkeypatch.setattr(process, "before_opening", [])
    call = nn.Module.__call__
    listeners = {"type": "tensor", "patterns": "*"}
    search = Search(
        {"out": str(run_path), "config": [{"ring.size": "1MiB", "listeners": listeners}]}
    )

    def end():
        assert nn.Module.__call__ is call
        messages = capsys.readouterr().err
        search._stop("the end")
        return messages

    yield end
    search._stop("the end")


def train(call, *optimizers, steps=2):
    outputs = []
    for _ in range(steps):
        outputs.append([call(torch.randn(2))])
        outputs[-1][0].sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return outputs


def test_the_trained_model_is_found_among_others(finish, run_path, stored, same):
    teacher, model = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2))
    scaler, optimizer = torch.amp.GradScaler("cpu"), SGD(model.parameters())
    with torch.no_grad():
        model(torch.ones(2))
    assert not run_path.exists()
    output = model(teacher(torch.ones(2)))
    scaler.scale(output.sum()).backward()
    scaler.step(optimizer)
    assert finish() == ""
    same(stored("act/0") + stored("grad/0.bias"), [output, torch.ones(2)])


def test_updates_in_a_row_end_one_step(finish, stored, same):
    model = nn.Linear(2, 2)
    first, second, later = SGD([model.weight]), SGD([model.bias]), SGD(model.parameters())
    outputs = train(model, second, first) + train(model, later)
    assert finish() == ""
    same([stored("act/__root__", step) for step in range(4)], outputs)


def test_several_models_are_named_as_in_the_script(finish, stored, same):
    generator, critic = nn.Linear(2, 2), nn.Linear(2, 2)
    optimizers = SGD(generator.parameters()), SGD(critic.parameters())
    with pytest.warns(tt.CaptureWarning, match="not called in the first step.*'generator'"):
        scores = train(critic, optimizers[1], steps=1)
        scores += train(lambda noise: critic(generator(noise)), optimizers[0], steps=1)
    assert "under the names critic, generator" in finish()
    same([stored("act/critic", step) for step in range(2)], scores)
    assert [len(stored("grad/generator.bias", step)) for step in range(2)] == [0, 1]


def test_a_model_whose_parts_are_called_keeps_its_names(finish, stored, same):
    model = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.ModuleList([nn.Linear(2, 2)])})
    optimizer = SGD(model.parameters())
    with pytest.warns(tt.CaptureWarning, match="not called in the first step.*'b.0'"):
        first, second = train(model.a, optimizer), train(model.b[0], optimizer)
    assert finish() == ""
    same([stored("act/a", 0), stored("act/a", 1), stored("act/b.0", 2)], first + second[:1])


def test_capture_moves_on_to_the_next_model_and_frees_the_last(finish, stored, same):
    outputs, models = [], []
    for _ in range(2):
        model = nn.Linear(2, 2)
        outputs += [[y.detach()] for (y,) in train(model, SGD(model.parameters()))]
        models.append(weakref.ref(model))
    outputs += train(model, SGD(model.parameters()))
    gc.collect()
    assert models[0]() is None
    assert finish().count("another model") == 1
    same([stored("act/__root__", step) for step in range(6)], outputs)


@pytest.mark.parametrize("whole_function", [False, True])
@pytest.mark.needs_torch("2.8")
def test_a_compiled_model_is_found(finish, stored, same, recwarn, whole_function):
    model = nn.Sequential(nn.Linear(2, 2))
    optimizer = SGD(model.parameters())
    compiled = torch.compile(
        (lambda x: model(x)) if whole_function else model, backend="eager", fullgraph=True
    )
    outputs = train(compiled, optimizer, steps=3)
    assert finish() == ""
    torch.compiler.reset()
    same([stored("act/0", step) for step in range(3)], outputs)
    assert not [each for each in recwarn if "hook" in str(each.message)]


@pytest.mark.parametrize("steps_before", [0, 1])
def test_a_recorder_of_the_script_takes_over(finish, run_path, steps_before):
    model = nn.Linear(2, 2)
    optimizer = SGD(model.parameters())
    train(model, optimizer, steps=steps_before)
    with tt.watch(model, optimizer, run_path, config={"ring.size": "1MiB"}, first_step=1):
        train(model, optimizer)
    assert finish().count("a Recorder of its own") == 1
    run = tt.Reader(run_path)
    assert run.steps("act/__root__", kind="stats") == [1, 2]
    assert len(run.steps("act/__root__", kind="tensor")) == steps_before


def test_tensors_outside_modules_are_reported(finish, run_path):
    weights = torch.ones(2, requires_grad=True)
    train(weights.mul, SGD([weights]))
    assert "tensors of no nn.Module" in finish()
    assert not run_path.exists()


def test_a_run_that_cannot_be_opened_does_not_stop_the_training(finish, run_path):
    run_path.write_text("a file")
    model = nn.Linear(2, 2)
    train(model, SGD(model.parameters()))
    assert finish().count("goes on without capture") == 1
