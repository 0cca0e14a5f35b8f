"""Every route to a module's call gives the same tensors, and leaves PyTorch as it was."""

import sys
import threading

import pytest
import torch
from torch import nn
from torch.optim import optimizer as optimizers
from torch.utils.checkpoint import checkpoint

import tensortap as tt
from tensortap._torch import compat


@pytest.mark.parametrize("route", ["intercepted", "forward hooks", "compiled"])
@pytest.mark.parametrize("watched", [False, True])
def test_the_users_hooks_run_inside_ours(
    route, watched, monkeypatch, run_path, stored, same, no_stray_warnings
):
    if route == "forward hooks":
        monkeypatch.setattr(compat.modules, "can_intercept", lambda: False)
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2))).eval(), torch.ones(2)
    call = (
        torch.compile(model, backend="aot_eager", fullgraph=True) if route == "compiled" else model
    )

    def steer():
        for module in (model, model[0], model[1][0]):
            module.register_forward_pre_hook(lambda _, args: args[0] * 2, prepend=True)
            module.register_forward_hook(lambda _, args, output: output + 100)

    steer()
    arguments = run_path, tt.TensorListener("*")
    with tt.watch(model, None, *arguments) if watched else tt.Recorder(*arguments) as recorder:
        recorder.attach(model)
        for step in range(2):
            with torch.no_grad() if watched else recorder.step(step):
                if step:
                    steer()
                output = call(x)
    torch.compiler.reset()
    first = model[0](4 * x)
    expected = {"input/__root__": x, "input/0": 4 * x, "act/0": first, "input/1.0": first}
    expected |= {"act/1.0": model[1][0](first), "act/__root__": output}
    same({name: stored(name, 1)[0] for name in expected}, expected)


@pytest.mark.parametrize("ending", ["step", "close"])
def test_a_thread_under_a_debugger_gets_no_exception(record, ending):
    """It stops between PyTorch's two readings of the stand-in."""
    model, paused, go_on, outputs = nn.Identity(), threading.Event(), threading.Event(), []
    lines = []

    def trace(frame, event, _):
        if event == "line" and frame.f_code is nn.Module._wrapped_call_impl.__code__:
            lines.append(frame.f_lineno)
            if len(lines) == 2:
                paused.set()
                go_on.wait()
        return trace

    def call():
        sys.settrace(trace)
        outputs.append(model(torch.ones(1)))

    recorder, thread = record(tt.StatsListener("*", every=1)), threading.Thread(target=call)
    recorder.attach(model)
    with recorder.step(0):
        model(torch.ones(1))
        thread.start()
        paused.wait()
    if ending == "close":
        recorder.close()
    go_on.set()
    thread.join()
    assert outputs == [torch.ones(1)]


def test_the_last_close_undoes_every_change_to_pytorch(tmp_path, monkeypatch):
    def state():
        owners = nn.Module, torch.amp.GradScaler, torch.autograd, torch.jit._recursive, nn.Parameter
        hooks = optimizers._global_optimizer_pre_hooks, optimizers._global_optimizer_post_hooks
        return [*(dict(vars(owner)) for owner in owners), *map(dict, hooks)]

    def train(name):
        model = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        recorder = tt.watch(model, optimizer, tmp_path / name, config={"ring.size": "1MiB"})
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        return model, recorder

    train("warm-up")[1].close()  # what PyTorch imports on first use changes it too
    before = state()
    monkeypatch.setattr(compat.modules, "can_intercept", lambda: False)
    (_, first), (_, second) = train("first"), train("second")
    first.close()
    assert state() != before
    second.close()
    assert state() == before


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.relu = nn.Linear(4, 4), nn.Linear(4, 4), nn.ReLU(inplace=True)

    def forward(self, x, bias):
        return self.relu(self.q(x)) * self.k(x) + x + bias


class Residual(nn.Module):
    def __init__(self, **checkpointing):
        super().__init__()
        self.branch, self.checkpointing = Attention(), checkpointing

    def forward(self, x):
        for _ in range(2):
            bias = x.sum((0, 1))
            if self.checkpointing:
                x = x + checkpoint(self.branch, x, bias, **self.checkpointing)
            else:
                x = x + self.branch(x, bias)
        return x


@pytest.mark.parametrize("route", ["intercepted", "forward hooks"])
@pytest.mark.parametrize("options", [{}, {"use_reentrant": True}, {"use_reentrant": False}])
def test_an_input_gradient_is_the_modules_own_share(
    route, options, monkeypatch, one_step, stored, same
):
    if route == "forward hooks":
        monkeypatch.setattr(compat.modules, "can_intercept", lambda: False)
    torch.manual_seed(0)
    model, x = Residual(**options).double(), torch.randn(2, 3, 4, dtype=torch.double)

    def gradient():
        model(leaf := x.clone().requires_grad_()).square().sum().backward()
        return leaf.grad

    without_capture = gradient()
    with one_step(model, "input_grad/*"):
        same(gradient(), without_capture)

    seen = {}

    def note(name, gradients):
        for index, each in enumerate(gradients):
            suffix = f":{index}" if len(gradients) > 1 else ""
            seen.setdefault(f"input_grad/{name or '__root__'}{suffix}", []).insert(0, each)

    model.checkpointing, model.branch.relu.inplace = {}, False
    for name, module in model.named_modules():
        module.register_full_backward_hook(lambda _, inputs, __, name=name: note(name, inputs))
    gradient()
    assert len(seen) == 6
    torch.testing.assert_close({name: stored(name) for name in seen}, seen)


def test_an_input_gradient_inside_a_compiled_graph_is_counted(one_step, run_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    with pytest.warns(tt.CaptureWarning, match="compiled graph"), one_step(model, "input_grad/1"):
        torch.compile(model, backend="aot_eager", fullgraph=True)(torch.ones(2)).sum().backward()
    torch.compiler.reset()
    assert [gap.name for gap in tt.Reader(run_path).gaps()] == ["input_grad/1"]


def test_what_a_listener_logs_has_the_call_of_its_tensor(one_step, stored, same):
    class Sums(tt.Listener):
        def on_tensor(self, name, tensor):
            self.log(name, tensor.sum() + self.call)
            self.log("all", 1)

        def on_step_end(self, step):
            self.log("no call", self.call is None)

    model = nn.Sequential(*[nn.Linear(2, 2)] * 3)
    with one_step(model, "act*", Sums("act*/0", name="sum")):
        model(torch.ones(2)).square().sum().backward()
    for name in ("act/0", "act_grad/0"):
        same(stored(f"sum/{name}"), [each.sum() + call for call, each in enumerate(stored(name))])
    assert (len(stored("sum/all")), stored("sum/no call")) == (6, [True])


def test_a_missing_private_name_turns_off_one_feature_with_a_warning(run_script, run_path):
    result = run_script("""
        import torch, torch._dynamo
        del torch._C._autograd._get_sequence_nr
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        with tt.watch(model, optimizer, path, tt.StatsListener(["*", "input_grad/*"])):
            model(torch.ones(2, requires_grad=True)).sum().backward()
            optimizer.step()
    """)
    assert result.stderr.count("CaptureWarning") == 1, result.stderr
    assert "has no torch._C._autograd._get_sequence_nr, so" in result.stderr
    assert tt.Reader(run_path).names("*grad/*") == ["act_grad/__root__", "grad/bias", "grad/weight"]
