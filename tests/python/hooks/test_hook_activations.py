"""Outputs, inputs and their gradients, in the models that break hooks."""

import contextlib
import copy
import dataclasses
import io
import weakref
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensortap as tt
from tensortap._torch import compat


@pytest.fixture(autouse=True, params=["intercepted", "forward hooks"])
def route(request, monkeypatch):
    """Both ways to a module's calls: the second is what runs once anything is compiled."""
    torch.manual_seed(0)
    if request.param == "forward hooks":
        monkeypatch.setattr(compat.modules, "can_intercept", lambda: False)


def mlp(inplace=False):
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(inplace), nn.Linear(6, 4))


@pytest.mark.parametrize("shape", [(5, 4), (2, 5, 4)], ids=["plain", "view"])
def test_an_in_place_op_hides_neither_value_nor_gradient(one_step, stored, same, reference, shape):
    model, x = mlp(inplace=True), torch.randn(shape)
    twin, seen = reference(model)
    twin[1].inplace = False
    twin(x).square().sum().backward()
    with one_step(model, "act*"):
        model(x).square().sum().backward()
    same({name: stored(name) for name in seen}, dict(seen))


def test_a_view_has_its_own_gradient_and_its_memory_is_not_held(one_step, stored, same):
    model, leaf = nn.Flatten(), torch.randn(2, 3, 4, requires_grad=True)
    with one_step(model, "act_grad/*"):
        base = leaf + 1
        loss = (2 * model(base)).sum() + (5 * base).sum()
        memory = weakref.ref(base.untyped_storage())
        del base
        assert memory() is None
        loss.backward()
    same(stored("act_grad/__root__"), [torch.full((2, 12), 2.0)])


def test_a_slice_that_is_changed_in_place_is_reported(one_step, run_path):
    class Half(nn.Module):
        def forward(self, x):
            return (x * 2)[:2]

    model = Half()
    with pytest.warns(tt.CaptureWarning, match="changed in place"), one_step(model, "act_grad/*"):
        model(torch.randn(4, requires_grad=True)).relu_().sum().backward()
    assert [gap.reason for gap in tt.Reader(run_path).gaps("act_grad/__root__")] == ["unsupported"]


def test_the_users_own_hook_after_an_in_place_op_stays_where_it_belongs(one_step, same):
    model, gradients = nn.Linear(4, 4), []
    with one_step(model, "act_grad/*"):
        output = model(torch.randn(3, 4)).mul_(3)
        output.register_hook(gradients.append)
        output.sum().backward()
    same(gradients, [torch.ones(3, 4)])


def test_every_part_of_an_output_is_named_by_its_path(one_step, stored, same, run_path):
    @dataclasses.dataclass
    class Result:
        loss: None
        logits: torch.Tensor
        extra: dict

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 3)

        def forward(self, x):
            output, (hidden, cell) = self.lstm(x)
            return Result(None, output * 2, OrderedDict(state=[None, hidden, cell], count=3))

    model = Model()
    with one_step(model, "act*"):
        result = model(torch.randn(5, 2, 4))
        _, hidden, cell = result.extra["state"]
        for tensor in (result.logits, hidden, cell):
            tensor.retain_grad()
        (result.logits.square().sum() + hidden.sin().sum() + cell.cos().sum()).backward()
    parts = {"__root__:logits": result.logits, "lstm:1:0": hidden, "lstm:1:1": cell}
    parts |= {"__root__:extra:state:1": hidden, "__root__:extra:state:2": cell}
    assert tt.Reader(run_path).names("act/*") == sorted(f"act/{n}" for n in [*parts, "lstm:0"])
    for name, tensor in parts.items():
        same(stored(f"act/{name}") + stored(f"act_grad/{name}"), [tensor, tensor.grad])


def test_inputs_are_taken_before_the_module_changes_them(one_step, stored, same, run_path):
    model = nn.ModuleDict({"relu": nn.ReLU(inplace=True), "pair": nn.Bilinear(4, 4, 1)})
    x, y = torch.randn(2, 4), torch.randn(2, 4)
    with one_step(model, "input/*"):
        model["pair"](model["relu"](x.clone()), input2=y)
    expected = {"input/pair:0": [x.relu()], "input/pair:input2": [y], "input/relu": [x]}
    same({name: stored(name) for name in tt.Reader(run_path).names()}, expected)


class Checkpointed(nn.Module):
    """Calls one block twice in its first checkpoint, and again in a second."""

    def __init__(self, **options):
        super().__init__()
        self.block, self.options = mlp(), options

    def forward(self, x):
        for segment in (lambda x: self.block(self.block(x)), self.block):
            x = checkpoint(segment, x, **self.options) if self.options else segment(x)
        return x


def save_matrix_products():
    from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts

    def policy(context, op, *args, **kwargs):
        saved = op in (torch.ops.aten.addmm.default, torch.ops.aten.mul.Tensor)
        return CheckpointPolicy.MUST_SAVE if saved else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


class Squares(tt.Listener):
    def on_tensor(self, name, tensor):
        self.log(name, (tensor * tensor).sum())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_reentrant": True},
        {"use_reentrant": False},
        {"use_reentrant": False, "context_fn": save_matrix_products},
    ],
    ids=["none", "reentrant", "non-reentrant", "selective"],
)
@pytest.mark.needs_torch("2.8")
def test_each_call_has_one_value_and_gradient_under_checkpointing(
    one_step, stored, same, reference, run_path, options
):
    def train(model):
        losses = [model(x.clone().requires_grad_()).square().sum() for x in batches]
        for loss in losses:  # the first forward's backward comes first
            loss.backward()

    model, batches = Checkpointed(**options), torch.randn(2, 3, 4)
    twin, seen = reference(model)
    twin.options = {}
    train(twin)
    with one_step(model, "act*", "grad/*", "input/block", Squares("act/*", name="squares")):
        train(model)
    same({name: stored(name) for name in seen}, dict(seen))
    assert len(stored("input/block")) == len(stored("squares/act/block")) == 6
    for (name, parameter), other in zip(model.named_parameters(), twin.parameters(), strict=True):
        same(stored(f"grad/{name}"), [parameter.grad])
        torch.testing.assert_close(parameter.grad, other.grad)
    # Parameters' gradients once, and not for each backward pass or each checkpoint inside it.
    assert tt.Reader(run_path).status().attempted == 2 * (4 * 6 + 2) + 6 + (4 * 6 + 2) + 4


def test_a_module_that_returns_its_parameter_gathers_no_hooks(record, stored, same):
    class Position(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.randn(3))

        def forward(self):
            return self.table

    model = Position()
    with record("act_grad/*") as recorder:
        recorder.attach(model)
        for step in range(3):
            with recorder.step(step):
                loss = (model() * step).sum()
                if step != 1:
                    loss.backward()
            assert not model.table._backward_hooks
    same([stored("act_grad/__root__", step) for step in (1, 2)], [[], [torch.full((3,), 2.0)]])


def test_copies_and_pickles_record_nothing_and_hold_nothing_of_ours(one_step, stored, same):
    model, x = nn.Sequential(mlp(), nn.GRU(4, 2)), torch.randn(3, 4)
    with one_step(model, "*"):
        saved = io.BytesIO()
        torch.save(model, saved)
        copies = copy.deepcopy(model), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
        outputs = [each(x)[0] for each in (*copies, model)]
    assert b"tensortap" not in saved.getvalue()
    same(outputs[:2], stored("act/1:0") * 2)


def test_closing_leaves_no_trace_on_the_model(one_step):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters())
    with one_step(model, "*", optimizer=optimizer):
        model(torch.randn(4)).sum().backward()
    assert vars(nn.Module)["_compiled_call_impl"] is None
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert not any(p._post_accumulate_grad_hooks for p in model.parameters())
    assert not optimizer._optimizer_step_pre_hooks


def test_patterns_and_modules_that_produced_nothing_are_reported(one_step):
    model, x = nn.ModuleDict({"attention": nn.MultiheadAttention(4, 2)}), torch.randn(3, 4)
    with pytest.warns(tt.CaptureWarning) as caught, one_step(model, "act/*", "act/atention:0"):
        model["attention"](x, x, x)
    modules, pattern = (str(warning.message) for warning in caught)
    assert "there: 'attention.out_proj'." in modules
    assert "'act/atention:0' matched nothing. The nearest names are act/attention:0" in pattern


@pytest.mark.parametrize("route", ["intercepted"], indirect=True)
def test_the_first_step_lists_every_name_selected_or_not(one_step, run_path):
    model = nn.BatchNorm1d(4)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    with one_step(model, "param/bias", optimizer=optimizer):
        model(torch.randn(3, 4)).sum().backward()
        optimizer.step()
    lines = (run_path / "available_tensor_names.txt").read_text().splitlines()
    expected = [f"{kind}/__root__" for kind in ("act", "act_grad", "input")]
    expected += [f"buffer/{name}" for name, _ in model.named_buffers()]
    for name in ("weight", "bias"):
        expected += [f"grad/{name}", f"param/{name}", f"optim/{name}:momentum_buffer"]
    assert [line.split("\t")[0] for line in lines] == sorted(expected)
    assert "input/__root__\t[3, 4]\tfloat32" in lines


@pytest.mark.needs_torch("2.8")
def test_a_fused_transformer_layer_in_eval_is_recorded(one_step, stored, same, reference):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 3, 8)
    padding = torch.tensor([[False, False, False], [False, False, True]])
    twin, seen = reference(model)
    with torch.no_grad():
        twin(x)
        with one_step(model, "act/layers.0", "act/layers.0.linear1"):
            model(x)
            output = model(x, src_key_padding_mask=padding)
    same(stored("act/layers.0.linear1")[0], seen["act/layers.0.linear1"][0])
    same(stored("act/layers.0")[1], output)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_each_decoding_call_has_a_record(one_step, stored, same, context):
    model, tokens, logits = (
        nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9)),
        torch.tensor([1]),
        [],
    )
    with context(), one_step(model, "*"):
        for _ in range(4):
            logits.append(model(tokens))
            tokens = torch.cat([tokens, logits[-1][-1:].argmax(1)])
    same(stored("act/1"), logits)


def test_steps_nest_and_continue_and_nothing_is_recorded_outside_them(record, stored, same):
    model, (a, b, c) = nn.Linear(4, 4), torch.randn(3, 4)
    with record(tt.TensorListener(["act*", "grad/bias"], modes="train"), "act/*") as recorder:
        recorder.attach(model)
        model(c).sum().backward()
        model.zero_grad()
        with recorder.step(0):
            first = model(a)
            with recorder.step(0, mode="validate"):
                model(c)
            first.sum().backward()
        with recorder.step(0):
            second = model(b)
        with recorder.step(0):
            (2 * second).sum().backward()
    same(stored("act/__root__"), [first, second])
    same(stored("act/__root__", mode="validate"), [model(c)])
    same(stored("act_grad/__root__"), [torch.ones(4), torch.full((4,), 2.0)])
    same(stored("grad/bias"), [torch.full((4,), 3.0)])


def test_each_backward_through_one_graph_has_a_record(one_step, same, run_path):
    model = nn.Linear(4, 2)
    with one_step(model, "act_grad/*"):
        output = model(torch.randn(4))
        output.sum().backward(retain_graph=True)
        (3 * output).sum().backward()
    records = tt.Reader(run_path).load("act_grad/__root__", 0, latest_only=False, call=0)
    same([record.tensor for record in records], [torch.ones(2), torch.full((2,), 3.0)])


@pytest.mark.parametrize("in_a_step", [True, False])
def test_a_late_backward_is_counted_at_the_step_of_its_forward(record, run_path, in_a_step):
    model = nn.Linear(4, 4)
    with pytest.warns(tt.CaptureWarning, match="outside the step"), record("act*") as recorder:
        recorder.attach(model)
        with recorder.step(3):
            loss = model(torch.randn(4)).sum()
        with recorder.step(4) if in_a_step else contextlib.nullcontext():
            loss.backward()
    assert tt.Reader(run_path).names() == ["act/__root__"]
    (gap,) = tt.Reader(run_path).gaps()
    assert (gap.name, gap.first_step, gap.last_step, gap.count) == ("act_grad/__root__", 3, 3, 1)


def test_modules_that_are_exchanged_after_attaching_are_followed(record, stored, same):
    model, x = mlp(), torch.randn(4)
    with record("act/2", "grad/2.bias") as recorder:
        recorder.attach(model)
        for step in range(2):
            model[2] = nn.LazyLinear(step + 1)
            with recorder.step(step):
                output = model(x)
                output.sum().backward()
    same(stored("act/2", 1) + stored("grad/2.bias", 1), [output, torch.ones(2)])


def test_two_recorders_share_a_model(one_step, stored, same, tmp_path):
    model = mlp()
    with tt.Recorder(tmp_path / "other", tt.TensorListener("act/2")) as other, other.step(0):
        other.attach(model)
        with one_step(model, "act/2"):
            first = model(torch.randn(4))
        second = model(torch.randn(4))
    same(stored("act/2"), [first])
    records = tt.Reader(tmp_path / "other").load("act/2", 0, latest_only=False)
    same([record.tensor for record in records], [first, second])
