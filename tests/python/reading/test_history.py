"""Random runs with restarts, rollbacks and evaluations, in which every reader sees one history."""

import csv
import random
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pytest
import torch
from command_line import open_recorder

import tensortap as tt
from tensortap._exchange.exporting import ExportOptions, export_run
from tensortap._reading.scope import Scope
from tensortap._views.overview import Overviewer

RANKS = range(2)
MODES = "train", "validate"
NAMES = "act/a", "act/b", "loss"

pytestmark = pytest.mark.filterwarnings("ignore::tensortap.CaptureWarning")


class Step(NamedTuple):
    mode: str
    number: int
    calls: dict[str, list[float]]


def random_launches(rng):
    """Each launch is a list of passes, each pass a list of steps."""

    def step(mode, number):
        names = [name for name in NAMES if name == "loss" or rng.random() < 0.7]
        return Step(
            mode,
            number,
            {n: [rng.randrange(64, 128) / 64 for _ in range(rng.randint(1, 3))] for n in names},
        )

    def training(start, length):
        modes = (MODES if rng.random() < 0.4 else MODES[:1] for _ in range(length))
        return [step(mode, start + i) for i, each in enumerate(modes) for mode in each]

    launches, reached = [[training(0, 16)]], 16
    for trains in rng.sample([True, True, False], 3):
        if not trains:
            launches.append([[step("validate", n) for n in sorted(rng.sample(range(16), 3))]])
            continue
        start, length = rng.randint(reached // 2, reached), rng.randint(4, 8)
        back = rng.randint(start - 2, start + length - 2)
        launches.append([training(start, length), training(back, 3)])
        reached = back + 3
    return launches


def one_history(launches):
    """The calls that count, by name and mode and then by step: the rule, written plainly."""
    history = defaultdict(dict)
    for steps in (each for passes in launches for each in passes):
        own = defaultdict(dict)
        for mode, number, calls in steps:
            for name, values in calls.items():
                own[name, mode][number] = values
        for key, found in own.items():
            if any(step.mode == "train" for step in steps):
                history[key] = {n: calls for n, calls in history[key].items() if n < min(found)}
            history[key] = dict(sorted({**history[key], **found}.items()))
    return history


def store(path, launches, monkeypatch):
    """Each rank adds its number to every value."""
    monkeypatch.setenv("WORLD_SIZE", str(len(RANKS)))
    for passes in launches:
        for rank in RANKS:
            monkeypatch.setenv("RANK", str(rank))
            listeners = [
                tt.StatsListener("act/*"),
                tt.HistogramListener("act/*", every=2),
                tt.TensorListener("act/*", every=3),
            ]
            with open_recorder(path, listeners) as recorder:
                for mode, number, calls in (step for steps in passes for step in steps):
                    with recorder.step(number, mode):
                        for name, value in ((n, v + rank) for n in calls for v in calls[n]):
                            if name == "loss":
                                recorder.log(name, value)
                            else:
                                tt.tap(name.removeprefix("act/"), torch.full((2, 2), value))
    return tt.Reader(path)


def as_dict(steps, values):
    return dict(zip(steps.tolist(), values.tolist(), strict=True))


def check_curve(run, name, mode, rank, steps):
    where = {"mode": mode, "rank": rank}
    means = {step: fmean(calls) + rank for step, calls in steps.items()}
    stat = None if name == "loss" else "mean"
    assert as_dict(*run.series(name, stat, **where)) == pytest.approx(means)
    frame = run.to_pandas("*", stat, **where).query("name == @name")
    assert as_dict(frame["step"], frame[stat or "value"]) == pytest.approx(means)
    assert {step: run.stats(name, step, **where).mean for step in steps} == pytest.approx(means)

    picture = Overviewer(run).overview(name, stat, Scope(**where), 64)
    assert as_dict(picture.steps, picture.high[0]) == {s: max(c) + rank for s, c in steps.items()}

    whole = {s: calls[-1] + rank for s, calls in steps.items() if name == "loss" or s % 3 == 0}
    assert {step: run.load(name, step, **where).numpy().max() for step in whole} == whole
    if whole:
        listed, array = run.to_dask_array(name, **where)
        assert (
            as_dict(listed, array.compute(scheduler="sync").reshape(len(listed), -1)[:, 0]) == whole
        )
        rows = next(iter(run.rows(name, batch_size=999, row_dims=0, **where)))[name]
        assert rows.reshape(len(rows), -1)[:, 0].tolist() == [
            v + rank for s in whole for v in steps[s]
        ]


@pytest.mark.parametrize("seed", range(2))
def test_every_reader_sees_the_same_history(tmp_path, monkeypatch, seed):
    launches = random_launches(random.Random(seed))
    history = one_history(launches)
    run = store(tmp_path / "run", launches, monkeypatch)
    assert run.status().ranks[0].attempt == 5
    assert any(
        set(run.steps(name, mode=mode)) > set(steps) for (name, mode), steps in history.items()
    )

    export_run(run.path, ExportOptions(tmp_path / "all.csv"))
    exported = defaultdict(list)
    with open(tmp_path / "all.csv", newline="") as file:
        for row in csv.DictReader(file):
            if row["kind"] == "stats" or row["name"] == "loss":
                value = float(row["value"] if row["name"] == "loss" else row["mean"])
                exported[row["name"], row["mode"], int(row["rank"])].append(
                    (int(row["step"]), value)
                )

    for (name, mode), steps in history.items():
        for rank in RANKS:
            check_curve(run, name, mode, rank, steps)
            assert exported[name, mode, rank] == [(s, v + rank) for s in steps for v in steps[s]]
        together = as_dict(*run.series(name, "mean", mode=mode, rank="all"))
        assert together == pytest.approx({s: fmean(c) + fmean(RANKS) for s, c in steps.items()})

    # The same history, recorded in one go, is the same run to `diff`.
    numbers = sorted({number for steps in history.values() for number in steps})
    straight = [
        Step(mode, n, {name: history[name, mode][n] for name in NAMES if n in history[name, mode]})
        for n in numbers
        for mode in MODES
    ]
    report = tt.diff(run, store(tmp_path / "straight", [[straight]], monkeypatch))
    calls = sum(len(values) for steps in history.values() for values in steps.values())
    assert report.stats_compared + report.tensors_compared == calls * len(RANKS)
    assert not report.has_finding, report


@pytest.mark.parametrize(("back_to", "first_nan"), [(1, None), (2, 1)])
def test_diagnose_explains_what_the_curve_shows(run_path, back_to, first_nan):
    with open_recorder(run_path) as recorder:
        for step, loss in (0, 1.0), (1, np.nan), (2, 1.0), (3, 1.0), (back_to, 1.0):
            with recorder.step(step):
                recorder.log("loss", loss)
    steps, values = tt.Reader(run_path).series("loss")
    assert next(iter(steps[np.isnan(values)]), None) == first_nan
    found = tt.diagnose(run_path).first_nonfinite
    assert (found and found.step) == first_nan
