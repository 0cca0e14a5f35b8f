"""Parameters, their gradients, buffers and optimizer state, in real training loops."""

import copy

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import tensortap as tt


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.3), nn.Linear(6, 2))


def test_training_is_unchanged_and_state_is_taken_before_clipping_and_update(record, stored, same):
    def train(recorder):
        model, losses, snapshots = network(), [], []
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        if recorder:
            recorder.attach(model, optimizer)
        for step, microbatches in enumerate([3, 1, 2]):
            with recorder.step(step) if recorder else torch.enable_grad():
                for _ in range(microbatches):
                    losses.append(100 * model(torch.randn(5, 4)).square().sum())
                    losses[-1].backward()
                state = {f"buffer/{name}": buffer for name, buffer in model.named_buffers()}
                for name, value in model.named_parameters():
                    state |= {f"param/{name}": value.detach(), f"grad/{name}": value.grad}
                    slots = optimizer.state.get(value, {})
                    state |= {f"optim/{name}:{key}": slot for key, slot in slots.items()}
                snapshots.append({name: [value.clone()] for name, value in state.items()})
                assert nn.utils.clip_grad_norm_(model.parameters(), 1.0) > 1
                optimizer.step()
                optimizer.zero_grad()
        return losses, snapshots

    losses, snapshots = train(None)
    with record("*", tt.StatsListener("*")) as recorder:
        same(train(recorder)[0], losses)
    assert "optim/0.weight:exp_avg" in snapshots[1]
    for step, snapshot in enumerate(snapshots):
        same({name: stored(name, step) for name in snapshot}, snapshot)


def test_statistics_of_an_accumulated_gradient_are_stored_once(record, run_path):
    model = nn.Linear(1, 3)
    optimizer = torch.optim.SGD(model.parameters())
    with record(tt.StatsListener(["grad/bias", "param/bias"])) as recorder:
        recorder.attach(model, optimizer)
        for microbatch in range(3):
            with recorder.step(0):
                model(torch.ones(1)).sum().backward()
                if microbatch == 2:
                    optimizer.step()
    run = tt.Reader(run_path)
    gradient = run.stats("grad/bias", 0)
    assert (gradient.count, gradient.mean, run.stats("param/bias", 0).count) == (3, 3, 3)


def test_without_an_update_parameters_are_taken_at_the_steps_end(one_step, stored, same):
    model = nn.Linear(2, 2)
    with one_step(model, "param/bias"), torch.no_grad():
        model(torch.ones(2))
        model.bias.fill_(7)
    same(stored("param/bias"), [torch.full((2,), 7.0)])


def test_a_closure_runs_backward_inside_the_update(one_step, stored, same):
    model, gradients = nn.Linear(2, 1), []
    optimizer, before = torch.optim.LBFGS(model.parameters(), max_iter=3), model.bias.clone()

    def closure():
        optimizer.zero_grad()
        loss = (model(torch.ones(2)) - 5).pow(4).sum()
        loss.backward()
        gradients.append(model.bias.grad.clone())
        return loss

    with one_step(model, "grad/bias", "param/bias", optimizer=optimizer):
        optimizer.step(closure)
    assert len(gradients) > 1
    same(stored("param/bias") + stored("grad/bias"), [before, gradients[-1]])


def test_only_parameters_that_backward_reached_have_a_gradient(one_step, run_path):
    model = nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in ("thawed", "unused")})
    model["unused"].weight.grad = torch.ones(2, 2)
    model["thawed"].requires_grad_(False)
    with one_step(model, "grad/*"):
        model["thawed"].requires_grad_(True)(torch.ones(2)).sum().backward()
    assert tt.Reader(run_path).names() == ["grad/thawed.weight"]


@pytest.mark.parametrize("fused", [False, True])
def test_a_scalers_gradients_are_unscaled_and_its_skips_recorded(
    record, run_path, stored, same, fused
):
    def train(model, step, optimizer, scaler):
        optimizer.zero_grad()
        loss = model(torch.ones(4)).square().sum() * (float("inf") if step == 1 else 1)
        scaler.scale(loss).backward()
        if model is twin:
            scaler.unscale_(optimizer)
        gradient = model.weight.grad.clone()
        scaler.step(optimizer)
        scaler.update()
        return gradient

    def tools(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=fused)
        return optimizer, torch.amp.GradScaler("cpu", init_scale=1024)

    model = nn.Linear(4, 2)
    twin = copy.deepcopy(model)
    ours, theirs = tools(model), tools(twin)
    with record("grad/weight", "param/weight") as recorder:
        recorder.attach(model, *ours)
        for step in range(3):
            with recorder.step(step):
                train(model, step, *ours)
    for step in range(3):
        same(stored("param/weight", step), [twin.weight.detach()])
        same(stored("grad/weight", step), [train(twin, step, *theirs)])
    run = tt.Reader(run_path)
    assert run.series("scaler/scale")[1].tolist() == [1024, 1024, 512]
    assert run.series("scaler/skipped")[1].tolist() == [0, 1, 0]


def test_a_step_with_nothing_due_has_no_hook(record):
    model, hooked = network(), []
    with record(tt.StatsListener("*", every=2)) as recorder:
        recorder.attach(model)
        for step in range(4):
            with recorder.step(step):
                model(torch.randn(3, 4))
                intercepted = model[0]._compiled_call_impl is not None
                hooked.append((intercepted, bool(model[0].bias._post_accumulate_grad_hooks)))
                assert not model[0]._forward_hooks
    assert hooked == [(True, True), (False, False)] * 2


def test_parameters_that_cannot_have_gradients_are_taken(one_step, stored, same):
    with torch.inference_mode():
        model = nn.Linear(2, 2)
    model.codes = nn.Parameter(torch.arange(3), requires_grad=False)
    with one_step(model, "*"), torch.inference_mode():
        model(torch.ones(2))
    same(stored("param/bias") + stored("param/codes"), [model.bias, model.codes])


def test_names_have_no_wrapper_prefixes(one_step, run_path):
    model = nn.DataParallel(nn.Sequential(checkpoint_wrapper(nn.Linear(2, 2, bias=False))))
    model.device_ids = []  # stays on the CPU wherever this runs
    with one_step(model, "act/*", "grad/*"):
        model(torch.ones(2)).sum().backward()
    assert tt.Reader(run_path).names() == ["act/0", "act/__root__", "grad/0.weight"]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*jit.script")
def test_a_scripted_module_has_its_state_and_its_own_output(one_step, run_path):
    model = nn.Sequential(torch.jit.script(nn.Sequential(nn.Linear(2, 2, bias=False))))
    with pytest.warns(tt.CaptureWarning, match="'0.0'"), one_step(model, "act/0*", "grad/*"):
        model(torch.ones(2)).sum().backward()
    assert tt.Reader(run_path).names() == ["act/0", "grad/0.0.weight"]


def test_attach_refuses_what_it_cannot_use(record):
    recorder, model = record(), network()
    with pytest.raises(TypeError, match="model must be a torch.nn.Module"):
        recorder.attach(model.state_dict())
    with pytest.raises(TypeError, match="optimizer must be"):
        recorder.attach(model, "adam")
    with pytest.raises(TypeError, match="scaler must be"):
        recorder.attach(model, scaler=2.0)
    recorder.attach(model)
    recorder.attach(model, torch.optim.SGD(model.parameters()))
    with pytest.raises(tt.BadValueError, match="nn.ModuleDict"):
        recorder.attach(network())


class Tapping(torch.utils.data.Dataset):
    def __init__(self, model):
        self.model = model

    def __len__(self):
        return 2

    def __getitem__(self, index):
        tt.log("worker", index)
        return self.model(torch.full((2,), 9.0)).detach()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers_record_nothing(one_step, stored, same, run_path):
    model = nn.Linear(2, 2)
    loader = torch.utils.data.DataLoader(
        Tapping(model), num_workers=1, multiprocessing_context="fork"
    )
    with one_step(model, "act/*"):
        outputs = [model(batch) for batch in loader]
    same(stored("act/__root__"), outputs)
    status = tt.Reader(run_path).status()
    assert (status.state, status.attempted) == ("finished", 2)
