"""How `watch` finds the optimizers, scalers, steps and modes of real loops."""

import copy
import gc
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, Optimizer

import tensortap as tt
from tensortap._torch import compat

SMALL = {"ring.size": "1MiB"}
X = torch.ones(3, 2)


@pytest.fixture(params=["intercepted", "forward hooks"])
def route(request, monkeypatch):
    if request.param == "forward hooks":
        monkeypatch.setattr(compat.modules, "can_intercept", lambda: False)


@pytest.fixture
def watch(run_path, no_stray_warnings):
    def start(model, optimizer, patterns="*", path=run_path, **options):
        return tt.watch(
            model, optimizer, path, tt.TensorListener(patterns), config=SMALL, **options
        )

    return start


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


class Wrapper(Optimizer):
    """Skips Optimizer.__init__, and changes the parameters again after the inner update."""

    def __init__(self, inner):
        self.anything = {"parts": inner}
        self.param_groups, self.state = inner.param_groups, {}

    def step(self, closure=None):
        self.anything["parts"].step()
        for parameter in self.param_groups[0]["params"]:
            parameter.data.mul_(0.5)


class ByHand(Optimizer):
    def __init__(self, parameters):
        self.param_groups, self.state = [{"params": list(parameters)}], {}

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.sub_(parameter.grad)


class Derived(Adam):
    def step(self, closure=None):
        return super().step(closure)


def in_a_row(model):
    optimizers = [Adam(part.parameters()) for part in model]
    return optimizers[0], lambda: [optimizer.step() for optimizer in optimizers]


def by_group(model):
    optimizer = Adam([{"params": part.parameters()} for part in model])

    def update():
        groups = optimizer.param_groups
        for group in groups:
            optimizer.param_groups = [group]
            optimizer.step()
        optimizer.param_groups = groups

    return optimizer, update


def made_anew(model):
    return SGD(model[1].parameters()), lambda: SGD(model.parameters(), lr=0.1).step()


def stepping(make):
    def start(model):
        optimizer = make(model.parameters())
        return optimizer, lambda: optimizer.step()

    return start


OPTIMIZERS = {
    "wrapped twice": stepping(lambda parameters: Wrapper(Wrapper(Adam(parameters)))),
    "without hooks": stepping(ByHand),
    "derived": stepping(lambda parameters: Adam([torch.ones(1)]) and Derived(parameters)),
    "one of several": in_a_row,
    "once for each group": by_group,
    "made later": made_anew,
}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_each_round_of_updates_is_one_step(watch, run_path, stored, same, kind):
    model, expected = mlp(), []
    optimizer, update = OPTIMIZERS[kind](model)
    with watch(model, optimizer, ["*", "update/*"]):
        for step in range(3):
            model.zero_grad()
            for _ in range(2):
                model(X).square().sum().backward()
            before = {name: each.detach().clone() for name, each in model.named_parameters()}
            seen = {f"grad/{name}": [each.grad.clone()] for name, each in model.named_parameters()}
            update()
            tt.log("true_step", step)
            seen |= {f"param/{name}": [value] for name, value in before.items()}
            seen |= {f"update/{n}": [p.detach() - before[n]] for n, p in model.named_parameters()}
            expected.append(seen)
    steps, values = tt.Reader(run_path).series("true_step")
    assert (
        steps.tolist() == values.tolist() == tt.Reader(run_path).steps("param/0.bias") == [0, 1, 2]
    )
    for step, seen in enumerate(expected):
        same({name: stored(name, step) for name in seen}, seen)
    assert len(stored("optim/1.bias:exp_avg", 2)) == (kind not in ("without hooks", "made later"))


def test_another_models_optimizer_and_scaler_are_ignored(watch, run_path, stored, same):
    model, other, scaler = mlp(), mlp(), torch.amp.GradScaler("cpu")
    optimizer, others = SGD(model.parameters()), SGD(other.parameters())
    with watch(model, optimizer):
        for _ in range(2):
            loss = model(X).sum()
            scaler.scale(other(X).sum()).backward()
            scaler.step(others)
            scaler.update()
            loss.backward()
        optimizer.step()
    assert tt.Reader(run_path).steps("act/0") == [0]
    same(stored("grad/1.bias"), [torch.full((2,), 6.0)])


def test_an_update_that_raises_does_not_hide_the_next(watch, run_path):
    model = mlp()
    optimizer = SGD(model.parameters())
    with watch(model, optimizer):
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        for _ in range(2):
            optimizer.step(lambda: model(X).sum().backward())
    assert tt.Reader(run_path).steps("grad/0.bias") == [0, 1]


def test_a_scaler_is_found_even_of_a_class_made_later(watch, run_path, stored, same):
    model = mlp()
    optimizer = SGD(model.parameters())
    with watch(model, optimizer):

        class Sharded(torch.amp.GradScaler):
            def scale(self, outputs):
                if self._scale is None:
                    self._lazy_init_scale_growth_tracker(outputs.device)
                return outputs * self._scale

        scaler = Sharded("cpu")
        for factor in (1, float("inf"), 2):
            model.zero_grad()
            scaler.scale(model(X).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
    assert tt.Reader(run_path).series("scaler/skipped")[1].tolist() == [0, 1, 0]
    same([stored("grad/1.bias", step)[0] for step in (0, 2)], [X.sum(0), 2 * X.sum(0)])


@pytest.mark.parametrize("way", ["forward", "parts"])
def test_calls_that_pass_the_root_by_have_its_mode(watch, route, stored, same, way):
    model, trained, validated = mlp(), [], []
    optimizer = SGD(model.parameters())
    call = model.forward if way == "forward" else lambda x: model[1](model[0](x))
    with watch(model, optimizer):
        for _ in range(2):
            model.train()[0].eval()  # a frozen part is trained with the rest
            trained.append([call(X)])
            trained[-1][0].sum().backward()
            optimizer.step()
            model.eval()
            with torch.no_grad():
                validated.append([call(torch.randn(5, 2))])
    same([stored("act/1", step, mode="train") for step in (0, 1)], trained)
    same([stored("act/1", step, mode="validate") for step in (1, 2)], validated)
    assert len(stored("act/0", 1, mode="train")) == 1


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.shared = nn.Linear(2, 2), nn.Linear(2, 2)

    def forward(self, state):
        return self.shared(self.shared(state))

    def generate(self, prompt):
        states = [self.encoder(prompt)]
        for _ in range(2):
            states.append(self(states[-1]))
        return states


class Adapter(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = Generator()

    def forward(self, state):
        return self.base.forward(state)


def test_each_token_and_each_direct_forward_is_a_step(watch, route, run_path, stored, same):
    model = Adapter().eval()
    with watch(model, None), torch.no_grad():
        first, second = model.base.generate(X), model.base.generate(-X)
        direct = [model.forward(X * scale) for scale in (2, 3)]
    assert tt.Reader(run_path).steps("act/base.encoder") == [0, 2]
    calls = [stored("act/base.shared", step) for step in range(7)]
    assert [len(each) for each in calls] == [2] * 6 + [0]
    same([each[1] for each in calls[:6]], first[1:] + second[1:] + direct)


def test_reading_a_parametrized_weight_or_a_metric_begins_no_step(watch, run_path):
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), nn.Tanh())
    optimizer = SGD(model.parameters())
    with watch(model, optimizer, "act/0"):
        model(X).sum().backward()
        optimizer.step()
        tt.log("size", model[1](model[0].weight).sum())
    assert tt.Reader(run_path).steps("size") == [0]


def test_a_loop_that_calls_no_module_has_its_steps_and_is_told(watch, run_path, stored, same):
    model = nn.Linear(2, 2)
    optimizer = SGD(model.parameters())
    with pytest.warns(tt.CaptureWarning, match="no call of the watched model|may be clipped"):
        with watch(model, optimizer, "grad/*"):
            for step in range(3):
                model.zero_grad()
                (model.bias * step).sum().backward()
                nn.utils.clip_grad_value_(model.parameters(), 0.5)
                optimizer.step()
                tt.log("true_step", step)
    steps, values = tt.Reader(run_path).series("true_step")
    assert (steps.tolist(), values.tolist()) == ([0, 1, 2], [0, 1, 2])
    assert [gap.name for gap in tt.Reader(run_path).gaps()] == ["grad/bias"]  # of the first step
    same(stored("grad/bias", 2), [torch.full((2,), 2.0)])


def test_an_evaluation_has_the_weights_that_it_ran_with(watch, stored, same):
    model = mlp()
    optimizer = SGD(model.parameters())
    with watch(model, optimizer), torch.no_grad():
        model[0].bias.fill_(7)
        model.eval()(X)
        model[0].bias.zero_()
    same(stored("param/0.bias", mode="validate"), [torch.full((2,), 7.0)])


def test_without_an_optimizer_a_training_call_keeps_its_backward(watch, stored, same):
    model = mlp()
    with watch(model, None):
        for scale in (1, 2):
            (model(X) * scale).sum().backward()
    same([stored("act_grad/1", step) for step in (0, 1)], [[X], [2 * X]])


def test_calls_of_threads_that_overlap_lose_nothing(watch, route, run_path):
    model, inside, go_on = mlp().eval(), threading.Event(), threading.Event()

    def pause(*_):
        if threading.current_thread() is slow:
            inside.set()
            go_on.wait()

    model[0].register_forward_hook(pause)
    slow = threading.Thread(target=model, args=(X,))
    with watch(model, None, "act/*"):
        slow.start()
        inside.wait()
        model(X)
        go_on.set()
        slow.join()
        model(X)
    run = tt.Reader(run_path)
    for name in ("act/0", "act/1", "act/__root__"):
        assert [len(run.load(name, step, latest_only=False)) for step in (0, 1)] == [2, 1]


def test_a_call_that_raises_does_not_hide_the_next(watch, route, run_path):
    model = mlp().eval()
    with watch(model, None, "act/1"):
        with pytest.raises(RuntimeError, match="shapes"):
            model(torch.ones(5))
        model(X)
    assert tt.Reader(run_path).steps("act/1") == [1]


def test_a_mode_that_watch_never_gives_is_reported(run_path):
    model = mlp().eval()
    listener = tt.StatsListener("*", modes="eval")
    with pytest.warns(tt.CaptureWarning, match="'eval'.*'validate'"):
        with tt.watch(model, None, run_path, listener, config=SMALL):
            model(X)


def test_a_run_that_stays_empty_says_why(watch):
    model = mlp()
    with pytest.warns(tt.CaptureWarning, match="never called.*copy"), watch(model, None):
        copy.deepcopy(model)(X)


def test_a_second_watch_retires_only_what_is_abandoned(watch, tmp_path):
    def trial(folder):
        model = mlp()
        model.cycle = [model]
        optimizer = Adam(model.parameters())
        watch(model, optimizer, path=tmp_path / folder)
        model(X).sum().backward()
        optimizer.step()
        return weakref.ref(model)

    teacher, critic = mlp(), mlp()
    teachers = SGD(teacher.parameters())
    with (
        watch(teacher, teachers, "grad/*", path=tmp_path / "teacher"),
        watch(nn.ModuleDict({"critic": critic}), None, path=tmp_path / "critic"),
    ):
        loss = teacher(X).sum()
        with pytest.warns(tt.CaptureWarning, match="attempt 1 takes over"):
            models = [trial(folder) for folder in ("a", "b", "b")]
        loss.backward()
        teachers.step()
        teacher(X).sum().backward()
        critic(X)
        with watch(teacher, None, path=tmp_path / "last"):
            teacher(X)
    gc.collect()
    assert [model() for model in models] == [None] * 3
    states = [tt.Reader(tmp_path / folder).status().ranks[0] for folder in "ab"]
    assert [(each.state, each.attempt) for each in states] == [("finished", 0), ("finished", 1)]
    assert tt.Reader(tmp_path / "teacher").steps("grad/0.bias") == [0, 1]
    assert tt.Reader(tmp_path / "critic").steps("act/critic.0") == [0]


def test_a_watch_that_fails_leaves_nothing_open(watch, run_path):
    class Broken(nn.Linear):
        def children(self):
            raise LookupError("no children")

    before = vars(nn.Module).copy()
    with pytest.raises(LookupError):
        watch(Broken(2, 2), None)
    assert vars(nn.Module) == before
    assert tt.Reader(run_path).status().state != "running"


def test_a_step_with_nothing_due_still_hears_of_new_settings_and_evaluations(
    record, run_path, stored, same
):
    model = mlp()
    optimizer = SGD(model.parameters())
    with record(tt.TensorListener("param/1.bias", modes="validate")) as recorder:
        recorder.attach(model, optimizer)
        for _ in range(7):
            with recorder.step() as step:
                if step == 3:
                    with recorder.step(mode="validate"):
                        model(X)
                if step == 6:
                    recorder.set("listeners", {"type": "tensor", "patterns": "grad/*"})
                model.zero_grad()
                model(X).sum().backward()
                optimizer.step()
    assert tt.Reader(run_path).steps("param/1.bias") == [3]
    same(stored("grad/1.bias", 6), [X.sum(0)])
