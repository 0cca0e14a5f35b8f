"""Capture under torch.compile. Most cases use the quick `aot_eager` backend."""

import copy

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor import config as inductor_config
from torch.utils.checkpoint import checkpoint

import tensortap as tt

pytestmark = pytest.mark.needs_torch("2.8")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    # Probing for vector instructions and precompiling headers would take most of the time.
    with inductor_config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}):
        yield
    torch.compiler.reset()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.relu = nn.Linear(4, 4), nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(self.fc(x)) + x


class Net(nn.Module):
    def __init__(self, checkpointing=None):
        super().__init__()
        self.block, self.head, self.checkpointing = Block(), nn.Linear(4, 2), checkpointing

    def forward(self, x):
        for _ in range(2):
            if self.checkpointing is None:
                x = self.block(x)
            else:
                x = checkpoint(self.block, x, use_reentrant=self.checkpointing)
        return self.head(x)


def compare(stored, seen, step=0):
    torch.testing.assert_close({name: stored(name, step) for name in seen}, dict(seen))


@pytest.mark.parametrize(
    ("backend", "order"),
    [
        ("inductor", "attach, compile"),
        ("aot_eager", "compile, attach"),
        ("aot_eager", "compile, call, attach"),
    ],
)
def test_one_graph_serves_every_step(record, run_path, stored, same, reference, backend, order):
    model, x, counter = Net(), torch.randn(3, 4), CompileCounterWithBackend(backend)
    twin, seen = reference(model)
    twin(x).square().sum().backward()
    recorder = record(tt.TensorListener(["act*", "input/head", "grad/*"], every=2))
    if order == "attach, compile":
        recorder.attach(model)
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    if "call" in order:
        compiled(x)
    recorder.attach(compiled)
    for step in range(3):
        with recorder.step(step):
            model.zero_grad()
            compiled(x).square().sum().backward()
    recorder.close()
    assert counter.frame_count == (2 if "call" in order else 1)
    run = tt.Reader(run_path)
    assert run.names("act*") == sorted(seen)
    assert run.steps("act_grad/block.fc") == [0, 2]
    compare(stored, seen, 0)
    compare(stored, seen, 2)
    same(stored("input/head", 2), stored("act/block", 2)[1:])
    same(stored("grad/block.fc.weight", 2), [model.block.fc.weight.grad])
    torch.testing.assert_close(model.block.fc.weight.grad, twin.block.fc.weight.grad)


def test_like_blocks_share_a_graph_and_only_selected_ones_get_operators(
    one_step, stored, reference
):
    model, x = nn.Sequential(*(Block() for _ in range(12))), torch.randn(3, 4, requires_grad=True)
    twin, seen = reference(model)
    twin(x).sum().backward()
    counter = CompileCounterWithBackend("aot_eager")
    for block in model:
        block.compile(backend=counter, fullgraph=True)
    with one_step(model, tt.TensorListener(["act/*.fc", "act_grad/*.fc"], exclude="*/0.fc")):
        model(x).sum().backward()
    assert ["tensortap" in graph.code for graph in counter.graphs] == [False, True]
    compare(stored, {k: v for k, v in seen.items() if k.endswith(".fc") and "/0." not in k})


@pytest.mark.parametrize("compiled", ["around", "inside reentrant", "inside non-reentrant"])
def test_checkpointing_gives_one_value_and_gradient(one_step, stored, reference, compiled):
    model, x = Net(compiled == "inside reentrant"), torch.randn(3, 4, requires_grad=True)
    twin, seen = reference(model)
    twin.checkpointing = None
    twin(x).square().sum().backward()
    with one_step(model, "act*"):
        (model if compiled == "around" else model.block).compile(
            backend="aot_eager", fullgraph=True
        )
        model(x).square().sum().backward()
    compare(stored, seen)


def test_a_graph_break_loses_and_doubles_nothing(one_step, stored, reference):
    class Breaking(nn.Module):
        def forward(self, x):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()

    model, x = nn.Sequential(Block(), Breaking(), nn.Identity(), Block()), torch.randn(3, 4)
    twin, seen = reference(model)
    twin(x).square().sum().backward()
    with one_step(model, "act*"):
        torch.compile(model, backend="aot_eager")(x).square().sum().backward()
    compare(stored, seen)


def test_a_module_that_passes_its_input_on_inside_a_checkpoint(one_step, stored, reference):
    model, x = Net(checkpointing=False), torch.randn(3, 4, requires_grad=True)
    model.block = nn.Sequential(nn.Identity(), nn.Linear(4, 4))
    twin, seen = reference(model)
    twin.checkpointing = None
    twin(x.clone()).square().sum().backward()
    with one_step(model, "act*"):
        compiled = torch.compile(lambda x: model(x * 1), backend="aot_eager", fullgraph=True)
        compiled(x).square().sum().backward()
    compare(stored, seen)


@pytest.mark.parametrize("checkpointing", [None, False])
def test_a_graphs_input_that_a_module_passes_on_is_counted(
    one_step, stored, reference, run_path, checkpointing
):
    model, x = Net(checkpointing), torch.randn(3, 4, requires_grad=True)
    model.block = nn.Sequential(nn.Identity(), nn.Linear(4, 4))
    twin, seen = reference(model)
    twin.checkpointing = None

    def train(call):
        shared = x.clone()
        (call(shared).square().sum() + shared.sum()).backward()

    train(twin)
    with pytest.warns(tt.CaptureWarning, match="an input of a compiled graph"):
        with one_step(model, "act*"):
            train(torch.compile(model, backend="aot_eager", fullgraph=True))
    run, name = tt.Reader(run_path), "act_grad/block.0"
    assert [(gap.name, gap.count) for gap in run.gaps()] == [(name, 1)]
    (second,) = run.load(name, 0, latest_only=False)  # whose input the graph has made
    assert second.call == 1
    torch.testing.assert_close(second.tensor, seen.pop(name)[1])
    compare(stored, seen)


@pytest.mark.parametrize("backend", ["aot_eager", "eager"])
def test_a_view_that_is_changed_in_place_keeps_its_gradient(one_step, stored, reference, backend):
    model, x = Block(), torch.randn(2, 3, 4)
    twin, seen = reference(model)
    twin.relu.inplace = False
    twin(x).square().sum().backward()
    with one_step(model, "act*"):
        torch.compile(model, backend=backend, fullgraph=True)(x).square().sum().backward()
    compare(stored, seen)


def test_a_result_that_the_graph_also_uses_is_counted_and_its_submodule_is_whole(
    one_step, stored, reference, run_path
):
    class WithLoss(Net):
        def forward(self, x):
            logits = super().forward(x)
            return {"loss": logits.square().sum(), "logits": logits}

    model, x = WithLoss(), torch.randn(3, 4)
    twin, seen = reference(model)
    twin(x)["loss"].backward()
    with pytest.warns(tt.CaptureWarning, match="one of several results"):
        with one_step(model, "act_grad/*"):
            torch.compile(model, backend="aot_eager", fullgraph=True)(x)["loss"].backward()
    compare(stored, {"act_grad/head": seen["act_grad/head"]})
    lost = sorted(gap.name for gap in tt.Reader(run_path).gaps())
    assert lost == ["act_grad/__root__:logits", "act_grad/__root__:loss"]


def test_cond_and_vmap_still_compile(one_step, stored):
    def function(x):
        x = torch.cond(x.sum() > 0, lambda x: model["a"](x), lambda x: -x, (x,))
        return torch.vmap(lambda row: model["b"](row), in_dims=1)(x)

    model, x = nn.ModuleDict({"a": nn.Tanh(), "b": nn.Sigmoid()}), torch.rand(3, 4)
    with one_step(model, "act/*"):
        torch.compile(function, backend="aot_eager", fullgraph=True)(x)
    compare(stored, {"act/a": [x.tanh()], "act/b": [x.tanh().sigmoid().T]})


def test_a_gradient_inside_a_compiled_vmap_is_counted(one_step, run_path):
    model, x = nn.Tanh(), torch.randn(3, 4, requires_grad=True)
    mapped = torch.compile(lambda x: torch.vmap(lambda row: model(row))(x), backend="aot_eager")
    with pytest.warns(tt.CaptureWarning, match="inside vmap"), one_step(model, "act*"):
        mapped(x).sum().backward()
    torch.testing.assert_close(x.grad, 1 - x.tanh() ** 2)
    assert [(gap.name, gap.count) for gap in tt.Reader(run_path).gaps()] == [
        ("act_grad/__root__", 1)
    ]


def test_watch_tap_and_log_inside_one_graph(run_path, stored, same, no_stray_warnings):
    class Tapped(nn.Linear):
        def forward(self, x):
            inner = tt.tap("inner", super().forward(x).sin())
            tt.log("mean", inner.mean())
            tt.log("constant", 0.1)
            return {"out": inner.square()}

    model, x, counter = Tapped(4, 4), torch.randn(3, 4), CompileCounterWithBackend("aot_eager")
    optimizer, inners = torch.optim.SGD(model.parameters(), lr=0.1), []
    loss = torch.compile(lambda x: model(x)["out"].sum(), backend=counter, fullgraph=True)
    with tt.watch(model, optimizer, run_path, tt.TensorListener("act*")):
        for _ in range(3):
            inners.append(nn.functional.linear(x, model.weight, model.bias).sin().detach())
            loss(x).backward()
            optimizer.step()
    assert counter.frame_count == 1
    for step, inner in enumerate(inners):
        names = "act/inner", "act_grad/inner", "mean", "act/__root__:out", "constant"
        expected = inner, 2 * inner, inner.mean(), inner.square(), torch.tensor(0.1, dtype=float)
        same([stored(name, step) for name in names], [[value] for value in expected])
    loss(x)
    assert "tensortap" not in counter.graphs[-1].code


def test_training_is_unchanged_and_a_compiled_copy_records_nothing(one_step, stored, same):
    model, x = Net(), torch.randn(3, 4)
    with one_step(model, "act*"):
        models = model, copy.deepcopy(model)
        for each in models:
            torch.compile(each, backend="aot_eager", fullgraph=True)(x).square().sum().backward()
    same(*([parameter.grad for parameter in each.parameters()] for each in models))
    assert len(stored("act/head")) == 1


@inductor_config.patch(fx_graph_cache=False)
def test_reduce_overhead_keeps_no_tensor_alive_for_capture(record):
    class Addresses(tt.Listener):
        def on_tensor(self, name, tensor):
            addresses.append(tensor.data_ptr())

    addresses, model = [], nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(12)))
    with record(Addresses("act/?*", exclude="act/__root__")) as recorder, torch.no_grad():
        recorder.attach(model)
        with recorder.step(0):
            torch.compile(model, mode="reduce-overhead")(torch.randn(8, 64))
    assert len(addresses) == 12
    assert len(set(addresses)) <= 3  # each layer's output takes the place of an earlier one


def test_a_subclass_that_is_logged_in_a_graph_is_counted(record, run_path):
    from torch.testing._internal.two_tensor import TwoTensor

    @torch.compile(backend="aot_eager", fullgraph=True)
    def double(x):
        tt.log("pair", x)
        return 2 * x

    with pytest.warns(tt.CaptureWarning, match="subclass"), record() as recorder, recorder.step(5):
        double(TwoTensor(torch.ones(2), torch.ones(2)))
    assert [(gap.name, gap.first_step) for gap in tt.Reader(run_path).gaps()] == [("pair", 5)]
