"""`diff`."""

import math

import numpy as np
import pytest
import torch
from command_line import open_recorder, report, tensortap
from small_transformer import Training, apply_in_second_block, at

import tensortap as tt

pytestmark = pytest.mark.usefixtures("no_stray_warnings")


def logged(path, steps):
    """`steps` gives each step's values by name."""
    with open_recorder(path) as recorder:
        for step, values in steps.items():
            for name, value in values.items():
                recorder.log(name, value, step=step)
    return path


@pytest.mark.parametrize(
    ("first", "second", "compared"),
    [
        (tt.TensorListener, tt.TensorListener, "tensor"),
        (tt.TensorListener, tt.StatsListener, "stats"),
        (tt.StatsListener, tt.StatsListener, "stats"),
    ],
)
def test_it_finds_a_change_where_it_was_made(tmp_path, first, second, compared):
    a = Training().run(tmp_path / "a", 4, [first("*")])
    b = Training().run(tmp_path / "b", 4, [second("*")], at(2, apply_in_second_block(torch.tanh)))
    found = tt.diff(a, b)
    assert found.first_difference == {"name": "act/h.1.extra", "step": 2}
    assert found.differences[0].compared == compared
    same = tt.diff(a, b, stop=2, rtol=0, atol=0)
    assert (same.first_difference, same.has_finding) == (None, False)
    assert same.tensors_compared + same.stats_compared > 400


def test_another_update_shows_in_the_parameters_before_the_activations(tmp_path):
    a = Training().run(tmp_path / "a", 4)
    b = Training().run(tmp_path / "b", 4, plant=at(1, lambda training: training.set_rate(1e-2)))
    found = tt.diff(a, b)
    assert found.first_difference == {"name": "param/embed.weight", "step": 2}
    assert "update" in found.notes[0]
    assert f"{found}\n" == tensortap("diff", a, b, status=1).stdout
    assert found == report("diff", a, b, status=1)
    narrowed = report("diff", a, b, "act*", "--exclude", "*embed", "--start", 3, status=1)
    assert narrowed["first_difference"] == {"name": "act/h.0.ln1", "step": 3}
    assert report("diff", a, b, "--atol", 100, "--rtol", 1)["first_difference"] is None


def test_tolerances_mean_what_they_do_in_numpy(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(50, 60))
    y = (x + random.normal(size=x.shape) * 1e-3).astype(np.float32)
    x[0, :3] = y[0, :3] = math.nan, math.inf, -math.inf
    a, b = logged(tmp_path / "a", {0: {"x": x}}), logged(tmp_path / "b", {0: {"x": y}})
    for rtol, atol in [(0, 1e-3), (1e-3, 0), (1e-3, 1e-3)]:
        apart = (~np.isclose(x, y.astype(float), rtol, atol, equal_nan=True)).sum()
        message = tt.diff(a, b, rtol=rtol, atol=atol).differences[0].message
        assert message.startswith(f"{apart} of 3000 values differ")
    assert not tt.diff(a, b, atol=1e-2).has_finding


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        (np.ones((2, 3)), np.ones((3, 2)), "[2, 3] against [3, 2]"),
        (np.array([1j, 2]), np.array([1j, 2j]), "most at [1]"),
        (np.array([0, 2**60]), np.array([0, 2**60 + 1]), "1 of 2"),
        (1.0, math.nan, "1 against nan"),
        (math.inf, -math.inf, "inf against -inf"),
    ],
)
def test_what_statistics_or_doubles_would_miss(tmp_path, x, y, words):
    a, b = logged(tmp_path / "a", {0: {"x": x}}), logged(tmp_path / "b", {0: {"x": y}})
    assert words in tt.diff(a, b).differences[0].message


def test_it_aligns_far_steps_and_reports_what_only_one_run_has(tmp_path):
    steps = [-5, *range(300), 10**12, 2**63 - 1]
    a = logged(tmp_path / "a", {n: {"x": 1.0, "old": 1.0} for n in steps})
    b = logged(tmp_path / "b", {n: {"x": 1.0 + (n == steps[-1]), "new": 1.0} for n in steps[1:]})
    found = tt.diff(a, b)
    assert found.first_difference == {"name": "x", "step": steps[-1]}
    assert (found.tensors_compared, found.only_in_a, found.only_in_b) == (302, ["old"], ["new"])


def test_steps_that_come_in_several_batches_are_each_compared_once(tmp_path):
    def values(last):
        steps = {0: {"n0": 0.0}}
        steps |= {10**6 + n: {f"n{i}": 1.0 for i in range(4)} for n in range(500)}
        return steps | {10**6 + 500: {"n0": last}}

    found = tt.diff(logged(tmp_path / "a", values(1.0)), logged(tmp_path / "b", values(2.0)))
    assert (found.first_difference.step, found.tensors_compared) == (10**6 + 500, 2002)


def test_it_follows_a_resumed_runs_one_history(tmp_path):
    a = logged(tmp_path / "a", {n: {"x": float(n)} for n in range(6)})
    b = logged(tmp_path / "b", {n: {"x": float(n if n < 3 else -1)} for n in range(6)})
    logged(b, {3: {"x": 3.0}, 4: {"x": 4.0}})
    assert tt.diff(a, b).first_difference is None
    assert tt.diff(a, b, attempt=0).first_difference.step == 3


def test_the_earliest_difference_of_any_rank_is_first(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank, changed in enumerate([(2, "x"), (1, "y"), (1, "x")]):
        monkeypatch.setenv("RANK", str(rank))
        for run in "ab":
            steps = {
                n: {k: float(run == "b" and (n, k) == changed) for k in "xy"} for n in range(3)
            }
            logged(tmp_path / run, steps)
    found = tt.diff(tmp_path / "a", tmp_path / "b")
    assert [(d.name, d.step, d.rank) for d in found.differences] == [("x", 1, 2), ("y", 1, 1)]


def test_nothing_in_common_and_bad_tolerances_are_errors(tmp_path):
    a, b = logged(tmp_path / "a", {0: {"x": 1}}), logged(tmp_path / "b", {1: {"x": 1}})
    assert "nothing to compare" in tensortap("diff", a, b, status=2).stderr
    assert "rtol" in tensortap("diff", a, a, "--rtol", "-1", status=2).stderr
    with pytest.raises(tt.BadValueError, match="atol"):
        tt.diff(a, a, atol=math.nan)
    with pytest.raises(TypeError, match="patterns"):
        tt.diff(a, a, 3)


def test_errors_are_what_numpy_measures(tmp_path):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 40, 50))
    y = (x + y / 10).astype(np.float32)
    a = logged(tmp_path / "a", {0: {"x": x, "y": x}, 1: {"x": x}})
    found = tt.diff(a, logged(tmp_path / "b", {0: {"x": x, "y": y}, 1: {"x": -x}}))
    assert found.suspect == {"name": "y", "step": 0}
    norm = np.linalg.norm
    cosine = (x * y).sum() / norm(x) / norm(y.astype(float))
    expected = [
        [0, 1, 0],
        [norm(x - y) / norm(x), cosine, abs(x - y).max()],
        [2, -1, 2 * abs(x).max()],
    ]
    frame = found.to_pandas()
    np.testing.assert_allclose(frame[["relative", "cosine", "max_abs"]], expected, rtol=1e-12)
    assert frame.to_dict("records") == found.errors
    assert [(e.name, e.step, e.estimated) for e in found.errors][1] == ("y", 0, False)


@pytest.mark.parametrize("listener", [tt.TensorListener, tt.FingerprintListener, tt.StatsListener])
def test_rounding_is_no_suspect_and_a_bug_beside_it_is(tmp_path, listener):
    def run(name, half, plant=None):
        return Training(half=half).run(tmp_path / name, 3, [listener("*")], plant)

    a = run("a", False)
    sound = tt.diff(a, run("half", True))
    assert (sound.suspect, sound.first_difference.step) == (None, 0)
    broken = tt.diff(a, run("broken", True, at(0, apply_in_second_block(torch.tanh))))
    assert (broken.suspect, broken.module) == ({"name": "act/h.1.extra", "step": 0}, "h.1.extra")


def test_other_names_are_paired_by_rule_or_by_order(tmp_path):
    def run(name, layers):
        with open_recorder(tmp_path / name, tt.TensorListener("*")) as recorder, recorder.step(0):
            for layer, values in layers.items():
                tt.tap(layer, torch.tensor(values))
        return tmp_path / name

    a = run("a", {"h.0.fc": [1.0, 2.0], "h.1.fc": [3.0, 4.0]})
    b = run("b", {"blocks.0.up": [1.0, 2.0], "blocks.1.up": [3.0, 5.0]})
    suspect = {"name": "act/h.1.fc", "step": 0}
    assert tt.diff(a, b, rename={"act/blocks.*.up": "act/h.*.fc"}).suspect == suspect
    assert report("diff", a, b, "--rename", "blocks.*.up=h.*.fc", status=1)["suspect"] == suspect
    assert report("diff", a, b, "--match", "order", status=1)["suspect"] == suspect
    for arguments, words in [
        ({"rename": {"blocks.*": "h.0.fc"}}, "turns both"),
        ({"rename": {"blocks": "h.*"}}, "as many"),
        ({"match": "shape"}, "'name' or 'order'"),
    ]:
        with pytest.raises(tt.BadValueError, match=words):
            tt.diff(a, b, **arguments)
