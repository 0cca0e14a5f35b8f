"""Where counting begins, `step()` with no number, and the steps that `log` stores at."""

import copy

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam

import tensortap as tt

SMALL = {"ring.size": "1MiB"}
X = torch.ones(3, 2)


def curve(run_path, name="true_step", **filters):
    steps, values = tt.Reader(run_path).series(name, **filters)
    return dict(zip(steps.tolist(), values.tolist(), strict=True))


def diagonal(steps):
    return {step: step for step in steps}


def train(model, optimizer, steps):
    for step in steps:
        model(X).sum().backward()
        optimizer.step()
        tt.log("true_step", step)


def test_steps_without_numbers_count_on_across_epochs(record, run_path):
    with record() as recorder:
        for epoch in range(2):
            for batch in range(2):
                with recorder.step() as step:
                    recorder.log({"true_step": 2 * epoch + batch, "given": step})
            with recorder.step(mode="validate"):
                recorder.log("epoch", epoch)
    assert curve(run_path) == curve(run_path, "given") == diagonal(range(4))
    assert curve(run_path, "epoch") == {1: 0, 3: 1}


@pytest.mark.parametrize("way", ["watch", "step"])
def test_a_checkpoint_that_is_loaded_before_the_first_step_says_where_to_go_on(
    run_path, way, no_stray_warnings
):
    model, state = nn.Linear(2, 2), None
    for steps in (range(3), range(3, 5)):
        optimizer = Adam(model.parameters())
        if way == "watch":
            recorder = tt.watch(model, optimizer, run_path, config=SMALL)
        else:
            recorder = tt.Recorder(run_path, config=SMALL)
            recorder.attach(model, optimizer)
        with recorder:
            if state:
                optimizer.param_groups[0]["lr"] = 0  # as distributed checkpointing does
                optimizer.step()
                optimizer.load_state_dict(state)
            for step in steps:
                with recorder.step() if way == "step" else torch.enable_grad():
                    train(model, optimizer, [step])
        state = optimizer.state_dict()
    assert curve(run_path) == diagonal(range(5))


def test_a_resume_allows_for_the_steps_that_the_scaler_skipped(run_path):
    def launch(steps, state=None):
        model, scaler, saved = nn.Linear(2, 2), torch.amp.GradScaler("cpu"), None
        optimizer = Adam(model.parameters())
        if state:
            optimizer.load_state_dict(state)
        with tt.watch(model, optimizer, run_path, tt.StatsListener("act/*"), config=SMALL):
            for step in steps:
                model.zero_grad()
                scaler.scale(model(X).sum() * (torch.inf if step in (0, 2, 5) else 1)).backward()
                scaler.step(optimizer)
                scaler.update()
                tt.log("true_step", step)
                saved = copy.deepcopy(optimizer.state_dict()) if step == 4 else saved
        return saved

    state = launch(range(8))
    assert state["state"][0]["step"] == 3
    with pytest.warns(tt.CaptureWarning, match="restarted at step 5.* 3 stored steps"):
        launch(range(5, 9), state)
    assert curve(run_path) == diagonal(range(9))


def test_a_resume_allows_for_optimizers_that_take_turns(run_path, no_stray_warnings):
    models = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
    optimizers = [Adam(model.parameters()) for model in models]
    for steps in (range(4), range(4, 6)):
        with tt.watch(models, optimizers, run_path, tt.StatsListener("param/*"), config=SMALL):
            for step in steps:
                train(models[step % 2], optimizers[step % 2], [step])
    assert curve(run_path) == diagonal(range(6))


def test_without_a_count_it_goes_on_after_earlier_launches_or_where_it_is_told(run_path, recwarn):
    model = nn.Linear(2, 2)
    optimizer = SGD(model.parameters(), momentum=0.5)
    for steps, first in ((range(2), None), (range(2, 4), None), (range(9, 11), 9)):
        with tt.watch(model, optimizer, run_path, config=SMALL, first_step=first):
            train(model, optimizer, steps)
    assert curve(run_path) == diagonal([0, 1, 2, 3, 9, 10])
    assert ["first_step" in str(each.message) for each in recwarn] == [True]


def test_inference_goes_on_after_earlier_launches(run_path, recwarn):
    model = nn.Linear(2, 2).eval()
    for _ in range(2):
        with tt.watch(model, None, run_path, config=SMALL):
            model(X), model(X)
    assert tt.Reader(run_path).steps("act/__root__") == [0, 1, 2, 3]
    assert ["first_step" in str(each.message) for each in recwarn] == [True]


def test_sample_ids_go_to_the_step_that_trains_on_them(run_path, stored, no_stray_warnings):
    model = nn.Linear(2, 2)
    optimizer = SGD(model.parameters())
    with tt.watch(model, optimizer, run_path, config=SMALL):
        for step in range(2):
            model.train()
            for micro_batch in range(2):
                tt.log("ids", 10 * step + micro_batch, step="next")
                model(X).sum().backward()
            optimizer.step()
            model.eval()(X)
    ids = [[each.item() for each in stored("ids", step, mode="train")] for step in range(2)]
    assert ids == [[0, 1], [10, 11]]


def test_watch_goes_on_from_steps_of_the_users_own(run_path, no_stray_warnings):
    model = nn.Linear(2, 2)
    optimizer = SGD(model.parameters())
    with tt.watch(model, optimizer, run_path, config=SMALL) as recorder:
        train(model, optimizer, [0])
        model.eval()(X)
        with recorder.step(50):
            model.train()(X).sum().backward()
            optimizer.step()
        tt.log("true_step", 50)
        train(model, optimizer, [51])
    assert curve(run_path, mode="train") == diagonal([0, 50, 51])


def test_bad_arguments_are_refused(record, tmp_path):
    recorder = record()
    with pytest.raises(TypeError, match="no value with a mapping"):
        recorder.log({"a": 1}, 5)
    with pytest.raises(TypeError, match="a name and a value"):
        recorder.log("a")
    with pytest.raises(TypeError, match="step must be an integer"):
        recorder.log("a", 1, step="last")
    with pytest.raises(TypeError, match="first_step must be an integer"):
        tt.Recorder(tmp_path / "other", first_step=1.5)
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("sys.exit(main() or 'diverged')", "crashed"),
        ("main(); raise SystemExit(3)", "crashed"),
        ("sys.exit(main())", "finished"),
        ("main()\ntry: sys.exit(1)\nexcept SystemExit: pass", "finished"),
        ("import _pytest; main(); 1 / 0", "crashed"),
        ("import code; main(); code.InteractiveInterpreter().runsource('1 / 0')", "finished"),
        (
            "import multiprocessing as m; m.get_context('fork').Process(target=fail).start()",
            "crashed",
        ),
    ],
)
def test_the_exit_status_decides_the_state(run_script, run_path, ending, state):
    result = run_script(
        "import sys\n"
        "def main(): tt.Recorder(path, config={'ring.size': '1MiB'}).log('x', 1, step=0)\n"
        "def fail(): main(); sys.exit(2)\n" + ending
    )
    status = tt.Reader(run_path).status()
    assert (status.state, status.stored) == (state, 1), result.stderr


def test_a_rank_that_records_nothing_counts_its_steps_too(run_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    numbers = []
    with tt.Recorder(run_path, config={"capture.ranks": 0}, first_step=5) as recorder:
        for _ in range(3):
            with recorder.step() as number:
                numbers.append(number)
    assert numbers == [5, 6, 7]


def test_an_evaluation_after_a_rollback_has_its_own_weights(run_path):
    model = nn.Linear(2, 1)
    optimizer = SGD(model.parameters(), lr=1)
    with tt.Recorder(run_path, [tt.TensorListener("param/bias")], config=SMALL) as recorder:
        recorder.attach(model, optimizer)
        with pytest.warns(tt.CaptureWarning, match="went back"):
            for step in 0, 1, 0, 1:
                with recorder.step(step):
                    train(model, optimizer, [step])
                if step == 1:
                    with recorder.step(step, "validate"):
                        model(X)
    assert tt.Reader(run_path).load("param/bias", 1, mode="validate").tensor.equal(model.bias)


def test_a_step_that_is_entered_again_has_its_buffers_once(record, run_path):
    model = nn.BatchNorm1d(2)
    optimizer = SGD(model.parameters(), lr=1)
    with record(tt.StatsListener("buffer/running_mean")) as recorder:
        recorder.attach(model, optimizer)
        for last in False, True:
            with recorder.step(0):
                model(X).sum().backward()
                if last:
                    optimizer.step()
    stats = tt.Reader(run_path).stats("buffer/running_mean", 0)
    assert (stats.count, stats.mean) == (2, pytest.approx(model.running_mean.mean().item()))


def test_capture_that_is_turned_off_after_backward_keeps_the_gradients(record, stored):
    model = nn.Linear(2, 1)
    optimizer = SGD(model.parameters(), lr=1)
    with record("grad/bias") as recorder:
        recorder.attach(model, optimizer)
        with recorder.step(0):
            model(X).sum().backward()
            with recorder.scoped({"capture.enabled": False}):
                model(X)
            optimizer.step()
    assert [each.tolist() for each in stored("grad/bias")] == [[3]]
