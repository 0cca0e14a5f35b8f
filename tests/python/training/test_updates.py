"""`update/*`, `final_grad/*` and `staleness/*`, against plain PyTorch in float64."""

import weakref
from functools import partial

import pytest
import torch
from torch import nn
from update_reference import measured_update

import tensortap as tt

MEASURES = ["update/*", "final_grad/*", "staleness/*"]
OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "adamw_fused": partial(torch.optim.AdamW, fused=True, betas=(0.8, 0.9)),
    "adamw_with_large_eps": partial(torch.optim.AdamW, foreach=True, eps=1e-3),
    "radam": torch.optim.RAdam,
}


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
    model[0].bias.requires_grad_(False)
    return model


def loss_of(model, step):
    x = torch.randn(5, 4, generator=torch.Generator().manual_seed(step))
    return model(x.to(model[0].weight.dtype)).float().square().mean()


def check(run_path, expected, families=MEASURES):
    run = tt.Reader(run_path)
    for step, tensors in enumerate(expected):
        names = [name for pattern in families for name in run.names(pattern)]
        assert sorted(names) == sorted(n for n in tensors if f"{n.split('/')[0]}/*" in families)
        for name in names:
            values = run.load(name, step).tensor
            assert values.dtype == torch.float32 or name.startswith("final_grad")
            torch.testing.assert_close(values.double(), tensors[name], rtol=1e-5, atol=1e-12)
    for name in run.names("update/*"):
        before = name.replace("update/", "param/")
        ratios = [float(each[name].norm() / each[before].norm()) for each in expected]
        assert run.series(name, "ratio")[1] == pytest.approx(ratios, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_each_measure_is_that_of_plain_pytorch(record, run_path, same, kind, dtype):
    def train(model, step, optimizer):
        loss_of(model, step).backward()
        return measured_update(model, optimizer, 0.01)

    model, twin = network().to(dtype), network().to(dtype)
    ours, theirs = (OPTIMIZERS[kind](each.parameters(), lr=0.05) for each in (model, twin))
    with record(tt.TensorListener(MEASURES), tt.StatsListener(MEASURES)) as recorder:
        recorder.attach(model, ours)
        for step in range(3):
            with recorder.step(step):
                train(model, step, ours)
    check(run_path, [train(twin, step, theirs) for step in range(3)])
    same(list(model.parameters()), list(twin.parameters()))


def test_a_closure_that_clips_is_measured_before_the_optimizer_changes_the_gradient(
    record, run_path
):
    """With these options, SGD adds the momentum to `.grad`."""
    new = partial(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True, foreach=True)
    model, twin, expected = network(), network(), []
    ours, theirs = new(model.parameters()), new(twin.parameters())

    def closure(step):
        ours.zero_grad()
        loss_of(model, step).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        return step

    with record("update/*", "final_grad/*", "grad/*") as recorder:
        recorder.attach(model, ours)
        for step in range(2):
            with recorder.step(step):
                assert ours.step(closure=partial(closure, step)) == step
            loss_of(twin, step).backward()
            expected.append(measured_update(twin, theirs, 0.01))
    check(run_path, expected, ["update/*", "final_grad/*", "grad/*"])


@pytest.mark.parametrize("fused", [False, True])
def test_the_measures_are_unscaled(record, run_path, fused):
    model, twin, expected = network(), network(), []
    ours, theirs = (torch.optim.Adam(each.parameters(), fused=fused) for each in (model, twin))
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    with record(tt.TensorListener(MEASURES)) as recorder:
        recorder.attach(model, ours, scaler)
        for step in range(2):
            with recorder.step(step):
                scaler.scale(loss_of(model, step)).backward()
                scaler.step(ours)
                scaler.update()
                ours.zero_grad()
            loss_of(twin, step).backward()
            expected.append(measured_update(twin, theirs))
    check(run_path, expected)


def test_the_update_includes_what_a_wrapper_does_after_the_inner_step(record, stored, same):
    class Halving(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner = inner

        def step(self):
            weight = self.param_groups[0]["params"][0]
            weight.grad.mul_(4)
            self.inner.step()
            weight.data.mul_(0.5)

    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, 10)
    optimizer = Halving(torch.optim.SGD(model.parameters(), lr=1))
    with record("update/*", "grad/*", "final_grad/*") as recorder:
        recorder.attach(model, optimizer)
        with recorder.step(0):
            model(torch.ones(1)).backward()
            optimizer.step()
    values = [stored(f"{family}/weight")[-1].item() for family in ("grad", "final_grad", "update")]
    assert values == [1, 4, -7]


def test_the_weights_are_copied_only_for_the_length_of_a_due_update(record, monkeypatch):
    model, copies, alive = network(), [], []
    optimizer, clone = torch.optim.SGD(model.parameters(), lr=0.1), torch.Tensor.clone

    def noted_clone(tensor):
        copies.append(weakref.ref(result := clone(tensor)))
        return result

    def count_copies():
        alive.append(sum(each() is not None for each in copies))

    monkeypatch.setattr(torch.Tensor, "clone", noted_clone)
    with record(tt.StatsListener("update/2.*", every=2), tt.StatsListener("*")) as recorder:
        recorder.attach(model, optimizer)
        for step in range(3):
            with recorder.step(step):
                loss_of(model, step).backward()
                optimizer.step(count_copies)
                count_copies()
    assert alive == [2, 0, 0, 0, 2, 0]


def test_an_optimizer_without_a_second_moment_says_so(one_step, run_path):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with pytest.warns(tt.CaptureWarning, match="SGD keeps no second moment"):
        with one_step(model, "staleness/*", optimizer=optimizer):
            loss_of(model, 0).backward()
            optimizer.step()
    assert tt.Reader(run_path).names() == []


def test_a_listener_is_called_after_each_due_update_and_inside_its_step(
    run_path, no_stray_warnings
):
    class Weight(tt.Listener):
        def on_update(self, step):
            self.log("weight", model.weight.item() + 100 * step)

    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    with tt.watch(
        model, optimizer, run_path, Weight("param/*", every=2), config={"ring.size": "1MiB"}
    ):
        for _ in range(4):
            optimizer.zero_grad()
            model(torch.ones(1)).backward()
            optimizer.step()
    steps, values = tt.Reader(run_path).series("weight")
    assert (steps.tolist(), values.tolist()) == ([0, 2], [-1, 197])
