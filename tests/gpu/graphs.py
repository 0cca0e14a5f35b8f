"""Checks of CUDA graphs. Each takes a Trial."""

import copy

import torch
from references import assert_same_bits, assert_statistics
from torch import nn

import tensortap as tt


def _model(trial):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)).to(trial.gpu.place)


def _warm_up(trial, model, x):
    side = trial.cuda.Stream()
    side.wait_stream(trial.cuda.current_stream())
    with trial.cuda.stream(side):
        model(x).square().sum().backward()
    trial.cuda.current_stream().wait_stream(side)
    model.zero_grad()


def _expected_steps(model, inputs):
    """What plain PyTorch gives for each step of SGD."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in inputs:
        hidden = model[0](x)
        hidden.retain_grad()
        model[2](model[1](hidden)).square().sum().backward()
        weight = model[0].weight
        tensors = {"act/0": hidden, "act_grad/0": hidden.grad, "grad/0.weight": weight.grad}
        yield {**tensors, "param/0.weight": weight.detach().clone()}
        optimizer.step()
        optimizer.zero_grad()


def _assert_steps(run, expected, due):
    for name in expected[0]:
        assert run.steps(name) == list(due), f"{name} has the steps {run.steps(name)}"
        for step in due:
            assert_statistics(run.stats(name, step), expected[step][name], f"{name} at {step}")


def graph_of_forward_and_backward(trial):
    """It is captured outside any step, and the update is not in it."""
    model, inputs = _model(trial), trial.randn(5, 4, 8)
    expected = list(_expected_steps(model, inputs))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x, graph = inputs[0].clone(), trial.cuda.CUDAGraph()
    with trial.recorder([tt.StatsListener(list(expected[0]), every=2)]) as recorder:
        recorder.attach(model, optimizer)
        _warm_up(trial, model, x)
        with trial.cuda.graph(graph):
            output = model(x)
            output.square().sum().backward()
        for step, batch in enumerate(inputs):
            with recorder.step(step):
                x.copy_(batch)
                graph.replay()
                optimizer.step()
    _assert_steps(trial.run, expected, range(0, 5, 2))
    graph.replay()
    torch.testing.assert_close(output, model(x), msg="the graph is spoiled once the run has closed")


def watched_graph_of_a_whole_step(trial):
    """Its replays are the steps. Gradients that it clips are counted as lost."""
    for clips in (False, True):
        model, inputs = _model(trial), trial.randn(3, 4, 8)
        expected = list(_expected_steps(model, inputs))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        x, graph = inputs[0].clone(), trial.cuda.CUDAGraph()
        _warm_up(trial, model, x)
        listeners = [tt.StatsListener(list(expected[0]))]
        with trial.recorder(listeners, watch=(model, optimizer), warns=clips and "CUDA graph"):
            with trial.cuda.graph(graph):
                model(x).square().sum().backward()
                if clips:
                    nn.utils.clip_grad_value_(model.parameters(), 1e9, foreach=trial.gpu.is_real)
                optimizer.step()
            for batch in inputs:
                x.copy_(batch)
                graph.replay()
        if clips:
            assert trial.run.status().dropped == 3 and not trial.run.names("grad/*")
            for tensors in expected:
                del tensors["grad/0.weight"]
        _assert_steps(trial.run, expected, range(3))


def what_a_graph_cannot_record(trial):
    """Step 0's records are still on their way when the capture begins, inside a step."""
    model, x = nn.Linear(8, 8).to(trial.gpu.place).requires_grad_(False), trial.randn(4, 8)
    graph = trial.cuda.CUDAGraph()
    model(x).sum()  # loads the kernels, which may wait for the device
    listeners = [tt.StatsListener("act/__root__"), tt.TensorListener("act/whole")]
    with trial.recorder(listeners, warns="CUDA graph") as recorder:
        recorder.attach(model)
        with recorder.step(0):
            trial.gpu.delay(0.05)
            eager = tt.tap("whole", model(x))
        with recorder.step(1):
            with trial.cuda.graph(graph):
                replayed = tt.tap("whole", model(x))
                recorder.log("sum", replayed.sum())
                recorder.flush()
            graph.replay()
            recorder.log("result", replayed)
    assert trial.run.status().losses == {"cuda_graph": 2}, trial.run.status().losses
    assert (trial.run.steps("act/__root__"), trial.run.steps("act/whole")) == ([0, 1], [0])
    for step in range(2):
        assert_statistics(trial.run.stats("act/__root__", step, call=0), eager, f"step {step}")
    assert_same_bits(trial.run.load("result", 1), eager, "the replay's result")


def graph_from_before_attach(trial):
    model, x, graph = _model(trial), trial.randn(4, 8), trial.cuda.CUDAGraph()
    _warm_up(trial, model, x)
    with trial.cuda.graph(graph):
        model(x)
    with trial.recorder([tt.StatsListener("param/*")], warns="before `attach`") as recorder:
        recorder.attach(model)
        with recorder.step(0):
            graph.replay()


def compiled_with_cuda_graphs(trial):
    """Capture's operators run between the graphs that `reduce-overhead` replays."""
    model, inputs = _model(trial), trial.randn(5, 4, 8)
    how = {"mode": "reduce-overhead"} if trial.gpu.is_real else {"backend": "aot_eager"}
    torch.compiler.reset()
    with trial.recorder([tt.TensorListener("act/0")]) as recorder, torch.no_grad():
        recorder.attach(model)
        compiled = torch.compile(model, **how)
        for step, x in enumerate(inputs):
            with recorder.step(step):
                compiled(x.clone())
    for step, x in enumerate(inputs):
        record = trial.run.load("act/0", step)
        assert record is not None, f"step {step} is missing"
        torch.testing.assert_close(record.tensor, model[0](x).detach().cpu())


CHECKS = [
    graph_of_forward_and_backward,
    watched_graph_of_a_whole_step,
    what_a_graph_cannot_record,
    graph_from_before_attach,
]
