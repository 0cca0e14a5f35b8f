"""`op/*` and `op_grad/*`: names, values, and what they must leave alone."""

import pickle
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import pytest
import torch
from command_line import tensortap
from torch import nn
from torch.utils import checkpoint

import tensortap as tt

BOTH = ["op/*", "op_grad/*"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return self.fc(x.sin()).softmax(-1).sin().cumprod(-1).prod(-1, keepdim=True) + x


class Model(nn.Module):
    def __init__(self, run=lambda block, x: block(x)):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.block, self.run = nn.Linear(4, 4), Block(), run

    def forward(self, x, mask=None):
        return self.run(self.block, self.first(x)).sort().values.square().sum()


def inputs(seed=0):
    return torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(seed))


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def hook_count(model):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules())


def test_operators_stand_under_their_module_with_calls_and_parts(one_step, run_path, stored, same):
    model, x = Model(), inputs()
    model.block.register_forward_hook(lambda _, __, output: output.clone())
    with one_step(model, BOTH[0]):
        model(x)
    own = ["sort:0", "sort:1", "square", "sum"]
    in_block = ["add", "cumprod", "prod", "sin", "softmax"]
    assert tt.Reader(run_path).names() == [
        *(f"op/__root__:{name}" for name in own),
        "op/block.fc:linear",
        *(f"op/block:{name}" for name in in_block),
        "op/first:linear",
    ]
    first = model.first(x).sin()
    shares = model.block.fc(first).softmax(-1)
    same(stored("op/block:softmax"), [shares])
    same(stored("op/block:sin"), [first, shares.sin()])


def selective(block, x):
    saved = partial(checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
    return checkpoint.checkpoint(block, x, use_reentrant=False, context_fn=saved)


CHECKPOINTS = {
    "none": lambda run, x: run(x),
    "reentrant": partial(checkpoint.checkpoint, use_reentrant=True),
    "non-reentrant": partial(checkpoint.checkpoint, use_reentrant=False),
    "selective": selective,
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("way", CHECKPOINTS)
@pytest.mark.needs_torch("2.8")
def test_checkpointing_and_autocast_change_no_value_and_no_bit(
    one_step, stored, same, way, autocast
):
    def run(block, x):  # `tanh` is checkpointed outside any module of its own
        return CHECKPOINTS[way](lambda x: block(x).tanh(), x)

    def train(model):
        for seed in range(2):
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                loss = model(inputs(seed))
            loss.backward()

    model, twin = Model(run), Model(run)
    with one_step(model, tt.TensorListener(BOTH)):
        train(model)
    train(twin)
    same(gradients(model), gradients(twin))

    seen = {"linear": [], "block": []}

    def keep(name, module, args, output):
        output.retain_grad()
        seen[name].append(output)

    plain = Model(lambda block, x: block(x).tanh())
    plain.block.fc.register_forward_hook(partial(keep, "linear"))
    plain.block.register_forward_hook(partial(keep, "block"))
    train(plain)
    same(stored("op/block.fc:linear"), seen["linear"])
    same(stored("op_grad/block:softmax_backward"), [each.grad for each in seen["linear"]])
    same(stored("op_grad/__root__:tanh_backward"), [each.grad for each in seen["block"]])
    assert len(stored("op_grad/block:sin_backward")) == 4


def test_a_custom_function_and_a_side_loss_have_their_gradients(one_step, stored, same):
    class Triple(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x + 0)
        backward = staticmethod(lambda _, gradient: 3 * gradient)

    class Side(nn.Module):
        def forward(self, x):
            self.loss = x.exp().sum()
            return Triple.apply(x)

    model, x = nn.Sequential(Side()), inputs().requires_grad_()
    with one_step(model, "op_grad/0:*"):
        (model(x).sum() + model[0].loss).backward()
    same(stored("op_grad/0:triple_backward"), [torch.full_like(x, 3)])
    same(stored("op_grad/0:exp_backward"), [x.exp()])


def test_each_gradient_has_the_mask_of_its_own_call(one_step, stored, same):
    model = Model(lambda block, x: x)
    masks = [torch.tensor([[1, 1, 0], [1, 0, 0]]), torch.tensor([[0, 1, 1], [1, 1, 1]])]
    name = "op_grad/__root__:pow_backward"
    with one_step(model, tt.TensorListener(name, mask="input/__root__:mask")):
        sum(model(inputs(), mask=mask) for mask in masks).backward()
    whole = 2 * model.first(inputs()).sort().values
    same(stored(name), [whole[mask.bool()] for mask in masks])


def test_steps_with_nothing_due_have_no_hooks_and_the_first_lists_the_names(record, run_path):
    model, counts = Model(), []
    with record(tt.StatsListener(BOTH, start=2, every=3), tt.StatsListener("*")) as recorder:
        recorder.attach(model)
        for step in range(5):
            with recorder.step(step):
                model(inputs()).backward()
                counts.append(hook_count(model))
                assert hook_count(pickle.loads(pickle.dumps(model.block))) == 0
    assert counts[2] > counts[1] == counts[3] == counts[4]
    run = tt.Reader(run_path)
    assert run.steps("op/block:softmax") == run.steps("op_grad/block:softmax_backward") == [2]
    listed = (run_path / "available_tensor_names.txt").read_text()
    assert "op/block:softmax\t" in listed
    assert "op_grad/block:softmax_backward\t" in listed
    assert hook_count(model) == 0


def test_a_star_takes_no_operator(one_step, run_path):
    model = Model()
    with one_step(model, "*"):
        model(inputs()).backward()
    assert tt.Reader(run_path).names("op*/*") == []
    assert "op/" not in (run_path / "available_tensor_names.txt").read_text()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_call_that_raises_leaves_nothing_behind(record, stored, error):
    def fail(block, x):
        raise error

    model = Model(fail)
    with record("op/*") as recorder:
        recorder.attach(model)
        with recorder.step(0), pytest.raises(error):
            model(inputs())
        assert not torch.overrides.has_torch_function((inputs(),))
        model.run = lambda block, x: x
        with recorder.step(1):
            model(inputs()).sum()
    assert len(stored("op/__root__:sum", 1)) == 1


def test_watch_and_peek_reach_them(run_path, no_stray_warnings):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with tt.watch(model, optimizer, run_path, config={"ring.size": "4MiB"}):
        with ThreadPoolExecutor(1) as pool:
            asked = pool.submit(tensortap, "peek", run_path, "op/__root__:sum")
            while not asked.done():
                (loss := model(inputs())).backward()
                optimizer.step()
                wait([asked], timeout=0.01)
        asked.result()
    run = tt.Reader(run_path)
    [step] = run.steps("op/__root__:sum")
    assert run.load("op/__root__:sum", step).tensor == loss


@pytest.mark.parametrize(
    ("run", "phase", "operator"),
    [
        (lambda x: (x - 99).log(), "forward", "log"),
        (lambda x: (x * 0).sqrt(), "backward", "sqrt_backward"),
    ],
)
def test_diagnose_names_the_operator(record, run_path, run, phase, operator):
    model = Model()
    with record(tt.StatsListener(["act/*", "act_grad/*", "grad/*", *BOTH])) as recorder:
        recorder.attach(model)
        for step in range(3):
            if step == 2:
                model.block.forward = lambda x: model.block.fc(run(x) + x)
            with recorder.step(step):
                model(inputs()).backward()
    found = tt.diagnose(run_path)
    assert (found.step, found.phase, found.module, found.operator) == (2, phase, "block", operator)


def test_a_compiled_model_says_that_it_has_none(run_script, run_path):
    """In a process of its own, since compiling changes how every later model is hooked."""
    result = run_script(
        """
        import torch
        from torch import nn

        fused = torch.compile(lambda x: x.sin().cos(), backend="aot_eager", fullgraph=True)

        class Eager(nn.Module):
            def forward(self, x):
                return fused(x).tanh()

        def train(name, model, call):
            listeners = [tt.TensorListener("act/*"), tt.StatsListener(["op/*", "op_grad/*"])]
            with tt.Recorder(f"{path}/{name}", listeners, config={"ring.size": "1MiB"}) as recorder:
                recorder.attach(model)
                for step in range(2):
                    with recorder.step(step):
                        call(torch.ones(2, requires_grad=True)).sum().backward()

        model = nn.Sequential(nn.Tanh())
        train("whole", model, torch.compile(model, backend="aot_eager", fullgraph=True))
        model = Eager()
        train("function", model, model)
        """
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("capture nothing of a model that torch.compile runs") == 1
    assert "hook failed" not in result.stderr
    assert tt.Reader(run_path / "whole").names() == ["act/0", "act/__root__"]
    assert tt.Reader(run_path / "function").steps("op/__root__:tanh") == [0, 1]
