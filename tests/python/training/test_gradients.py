"""Which gradient `grad/*` and `act_grad/*` are, in loops that have more than one to offer."""

import copy

import pytest
import torch
from torch import nn

import tensortap as tt
from tensortap._torch.state import passes


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1))


class Counting(tt.Listener):
    def __init__(self, patterns):
        super().__init__(patterns)
        self.takes = []

    def on_step_begin(self, step):
        self.takes.append(0)

    def on_tensor(self, name, tensor):
        self.takes[-1] += 1


def clip_by_torch(model, held):
    nn.utils.clip_grad_norm_(model.parameters(), 1e-3)


def clip_without_a_trace(model, held):
    for parameter in model.parameters():
        parameter.grad.data.clamp_(-1e-3, 1e-3)


def clip_by_assignment(model, held):
    for parameter in model.parameters():
        parameter.grad = parameter.grad.clamp(-1e-3, 1e-3)


def clip_through_held_memory(model, held):
    for gradient in held:
        gradient.clamp_(-1e-3, 1e-3)


@pytest.mark.parametrize(
    "clip", [clip_by_torch, clip_without_a_trace, clip_by_assignment, clip_through_held_memory]
)
@pytest.mark.needs_torch("2.8")
def test_an_accumulated_gradient_is_taken_once_and_never_clipped(record, stored, same, clip):
    model, counting, expected, held = network(), Counting("grad/0.weight"), [], []
    twin, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), lr=0)
    if clip is clip_through_held_memory:
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
            held.append(parameter.grad.data)
    passes_by_step = [4, 4, 2, 5, 1, 1, 3]
    batches = [torch.randn(count, 3, 4) for count in passes_by_step]
    for each in batches:
        twin.zero_grad()
        for x in each:
            twin(x).sum().backward()
        expected.append(twin[0].weight.grad)
    with record("grad/*", counting) as recorder:
        recorder.attach(model, optimizer)
        for step, each in enumerate(batches):
            with recorder.step(step):
                for x in each:
                    model(x).sum().backward()
                clip(model, held)
                optimizer.step()
                optimizer.zero_grad(set_to_none=not held)
    same([stored("grad/0.weight", step)[0] for step in range(len(batches))], expected)
    # After a step of one pass, the first pass is expected to be the last.
    assert counting.takes == (passes_by_step if held else [1, 1, 1, 1, 1, 1, 2])


def test_a_compiled_function_may_accumulate_and_clip(record, stored):
    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    (expected,) = torch.autograd.grad(2 * model(x).square().sum(), model.weight)

    @torch.compile(backend="aot_eager")
    def train():
        model(x).square().sum().backward()
        model(x).square().sum().backward()
        model.weight.grad.clamp_(-1e-3, 1e-3)

    with record("grad/*") as recorder:
        recorder.attach(model)
        for step in range(2):
            model.zero_grad()
            with recorder.step(step):
                train()
    torch.compiler.reset()
    torch.testing.assert_close(stored("grad/weight", 0) + stored("grad/weight", 1), [expected] * 2)


@pytest.mark.needs_torch("2.8")
def test_pytorch_is_left_as_it_was(record):
    def state():
        return dict(vars(nn.Parameter)), torch.autograd._engine_run_backward

    before, model = state(), network()
    with record("grad/*") as recorder:
        recorder.attach(model)
        with recorder.step(0):
            model(torch.ones(4)).backward()
            assert state()[0] != before[0]
            assert state()[1] is not before[1]
    assert state() == before


def test_a_step_between_two_passes_does_not_get_their_gradient(record, run_path, stored, same):
    model = nn.Linear(1, 1)
    with record("grad/bias") as recorder:
        recorder.attach(model)
        with recorder.step(0):
            model(torch.ones(1)).backward()
            with recorder.step(0, "validate"):
                model.bias.grad.mul_(0.5)
    same(stored("grad/bias"), [torch.ones(1)])
    assert tt.Reader(run_path).names(mode="validate") == []


@pytest.mark.parametrize("critic_updates", [1, 3])
def test_an_update_fixes_its_parameters_gradients(record, stored, same, run_path, critic_updates):
    gan, used = nn.ModuleDict({"maker": nn.Linear(2, 4), "critic": network()}), []
    optimizers = {name: torch.optim.SGD(part.parameters(), 0.1) for name, part in gan.items()}

    def update(name, loss):
        optimizers[name].zero_grad()
        loss.mean().backward()
        used[-1] |= {f"grad/{name}.{k}": [v.grad.clone()] for k, v in gan[name].named_parameters()}
        if len(used) > 1:  # the first step shows how many updates to expect
            nn.utils.clip_grad_norm_(gan[name].parameters(), 1e-3)
        optimizers[name].step()

    with record("grad/*") as recorder:
        recorder.attach(gan, optimizers.values())
        for step in range(3):
            used.append({})
            with recorder.step(step):
                for _ in range(critic_updates):
                    update("critic", gan.critic(gan.maker(torch.randn(5, 2)).detach()))
                update("maker", -gan.critic(gan.maker(torch.randn(5, 2))))
    for step, gradients in enumerate(used):
        same({name: stored(name, step) for name in gradients}, gradients)
    assert tt.Reader(run_path).status().dropped == 0


def test_a_gradient_that_is_left_from_an_earlier_step_is_part_of_the_update(record, stored, same):
    model = nn.ModuleList([nn.Linear(1, 1), nn.Linear(1, 1)])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model[1].bias.grad = torch.full((1,), 7.0)
    with record("grad/*") as recorder:
        recorder.attach(model, optimizer)
        with recorder.step(0):
            model[0](torch.ones(1)).backward()
            nn.utils.clip_grad_value_(model.parameters(), 0.5)
            optimizer.step()
    same(stored("grad/1.bias") + stored("grad/1.weight"), [torch.full((1,), 7.0)])


def test_an_assigned_gradient_is_stored_unless_it_may_be_clipped(record, run_path, stored, same):
    model, seen = nn.Linear(4, 1, bias=False), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with pytest.warns(tt.CaptureWarning, match="may be clipped"), record("grad/*") as recorder:
        recorder.attach(model, optimizer)
        for step in range(2):
            with recorder.step(step):
                (model.weight.grad,) = torch.autograd.grad(model(torch.randn(4)), model.weight)
                seen.append(model.weight.grad.clone())
                if step == 1:
                    nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
                optimizer.step()
    same(stored("grad/weight", 0) + stored("grad/weight", 1), seen[:1])
    assert tt.Reader(run_path).status().dropped == 1


def test_optimizers_that_run_inside_backward_have_their_gradients(record, stored, same):
    model, x = network(), torch.randn(3, 4)
    twin = copy.deepcopy(model)
    twin(x).sum().backward()
    optimizers = {each: torch.optim.SGD([each], lr=0) for each in model.parameters()}

    def update(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(update)
    with record("grad/*") as recorder:
        recorder.attach(model, optimizers.values())
        with recorder.step(0):
            model(x).sum().backward()
    for name, parameter in twin.named_parameters():
        same(stored(f"grad/{name}"), [parameter.grad])


def with_gradient_penalty(model, x):
    mixed = (2 * x).requires_grad_()
    (slope,) = torch.autograd.grad(model(mixed).sum(), mixed, create_graph=True)
    (model(x).sum() + slope.square().sum()).backward()


def with_adversarial_input(model, x):
    (slope,) = torch.autograd.grad(7 * model(x.requires_grad_()).sum(), x)
    model(x.detach() + slope.sign()).sum().backward()


def with_saliency_afterwards(model, x):
    model(x).sum().backward()
    torch.autograd.grad(7 * model(x.requires_grad_()).sum(), x)


def without_backward(model, x):
    torch.autograd.grad(7 * model(x.requires_grad_()).sum(), x, create_graph=True)
    torch.autograd.grad(model(x).sum(), list(model.parameters()))


def with_chosen_inputs(model, x):
    torch.autograd.grad(7 * (output := model(x)).sum(), output)
    output.sum().backward(inputs=list(model.parameters()))


@pytest.mark.parametrize(
    "train",
    [
        with_gradient_penalty,
        with_adversarial_input,
        with_saliency_afterwards,
        without_backward,
        with_chosen_inputs,
    ],
)
def test_only_the_pass_of_the_loss_gives_an_activations_gradient(record, run_path, train):
    model = network()
    with record(tt.StatsListener("act_grad/*")) as recorder:
        recorder.attach(model)
        for step in range(3):
            with recorder.step(step):
                train(model, torch.randn(5, 4))
    for step in range(3):
        stats = tt.Reader(run_path).stats("act_grad/2", step)
        assert (stats.count, stats.min, stats.max) == (5, 1, 1)


def test_what_cannot_be_held_until_the_step_ends_is_counted(record, run_path, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_HELD_BYTES", 100)
    model = network()
    with (
        pytest.warns(tt.CaptureWarning, match="too large"),
        record("act_grad/0", "act_grad/2") as recorder,
    ):
        recorder.attach(model)
        for step in range(2):
            with recorder.step(step):
                torch.autograd.grad(model(torch.ones(5, 4)).sum(), model[0].weight)
    run = tt.Reader(run_path)
    assert (run.steps("act_grad/2"), run.steps("act_grad/0")) == ([0, 1], [1])
    assert run.status().dropped == 1


@pytest.mark.parametrize("answer", [(2, 0, 2), (0, 2, 2), (0, 1), 0, (0.0, 0, 1)])
def test_shards_must_give_a_place_that_the_parameter_has(record, answer):
    with pytest.raises(tt.BadValueError, match=r"shards gave .* for '0.weight', of shape \[6, 4\]"):
        record("param/*").attach(network(), shards=lambda name, parameter: answer)


def test_shards_must_be_a_function(record):
    with pytest.raises(TypeError, match="shards must be a function"):
        record("param/*").attach(network(), shards={"0.weight": (0, 0, 2)})


def test_a_job_that_dies_before_its_update_has_that_steps_gradients(run_script, run_path):
    run_script("""
        import os, torch
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        tt.watch(model, optimizer, path, config={"ring.size": "1MiB"})
        for step in range(3):
            model(torch.tensor([float(step)])).backward()
            if step == 2:
                os._exit(1)
            optimizer.step()
            optimizer.zero_grad()
    """)
    records = tt.Reader(run_path).follow("grad/weight", from_start=True)
    assert [record.stats.max for record in records] == [0, 1, 2]
