"""What `tensortap peek` and `set` reach in a PyTorch model."""

from concurrent.futures import ThreadPoolExecutor

import torch
from command_line import report, tensortap
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import tensortap as tt


class Loop:
    def __init__(self, recorder, model):
        self.recorder, self.model, self.step = recorder, model, 0
        self.train()

    def train(self):
        with self.recorder.step(self.step):
            self.model.zero_grad()
            self.model(torch.ones(2, 3)).sum().backward()
        self.step += 1

    def during(self, command, *arguments, **options):
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(command, *arguments, **options)
            while not result.done():
                self.train()
            return result.result()


def small_model():
    return nn.Sequential(nn.Linear(3, 2), nn.Tanh())


def test_peek_reaches_every_kind_of_name(record, run_path):
    recorder, model = record(tt.StatsListener("act/1")), small_model()
    recorder.attach(model)
    loop = Loop(recorder, model)
    hidden = model[0](torch.ones(2, 3)).detach()
    for name, tensor in {
        "input/1": hidden,
        "act_grad/0": 1 - hidden.tanh() ** 2,
        "grad/0.bias": model[0].bias.grad,
        "param/0.weight": model[0].weight.detach(),
    }.items():
        values = loop.during(report, "peek", run_path, name)["values"]
        torch.testing.assert_close(torch.tensor(values), tensor.flatten())
        assert len(tt.Reader(run_path).steps(name)) == 1


def test_a_compiled_model_is_not_compiled_again_and_the_commands_say_so(record, run_path):
    recorder, model = record(tt.StatsListener("act/1")), small_model()
    recorder.attach(model)
    counter = CompileCounterWithBackend("aot_eager")
    try:
        loop = Loop(recorder, torch.compile(model, backend=counter))
        compilations = counter.frame_count
        assert loop.during(report, "peek", run_path, "act/1")["shape"] == [2, 2]
        assert loop.during(report, "peek", run_path, "grad/0.bias")["shape"] == [2]
        assert "torch.compile" in loop.during(tensortap, "peek", run_path, "act/0", status=2).stderr
        everything = "{type: stats, patterns: '*'}"
        changed = loop.during(tensortap, "set", run_path, "listeners", everything)
        assert "torch.compile" in changed.stdout
        loop.train()
        assert counter.frame_count == compilations > 0
    finally:
        torch.compiler.reset()
