"""`to_pandas` and the plots."""

import sys

import numpy as np
import pytest
import torch
from command_line import open_recorder
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import tensortap as tt
from tensortap._reading.scope import Scope
from tensortap._views.histograms import histogram_history

FORMULA = "_$\\nonsense{$\x1b"
STEPS = 1200


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """`spiky` is 1000 times its usual self at step 777, and `broken` has a NaN at step 900."""
    path = tmp_path_factory.mktemp("notebook") / "run"
    listeners = [tt.StatsListener("act/*"), tt.HistogramListener("act/spiky")]
    usual = torch.tensor([-1.0, 0.5, 2.0])
    with open_recorder(path, listeners) as recorder:
        for step in range(STEPS):
            with recorder.step(step):
                tt.tap("spiky", usual * (1000 if step == 777 else 1))
                tt.tap("broken", torch.tensor([1, np.nan if step == 900 else 1]))
                tt.tap(FORMULA, usual)
                recorder.log(FORMULA, step / 2)
    return tt.Reader(path)


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure((6, 3))).figure.subplots()


def test_to_pandas_has_a_row_for_each_name_and_step(run):
    frame = run.to_pandas("act/[bs]*", ["absmax", "nan"], 776, 778)
    assert frame.to_dict("list") == {
        "name": ["act/broken"] * 2 + ["act/spiky"] * 2,
        "step": [776, 777] * 2,
        "absmax": [1, 1, 2, 2000],
        "nan": [0] * 4,
    }
    numbers = run.to_pandas()
    assert set(numbers["name"]) == {FORMULA}
    assert numbers["value"].tolist() == [step / 2 for step in range(STEPS)]
    nothing = run.to_pandas("none", "mean")
    assert (len(nothing), list(nothing)) == (0, ["name", "step", "mean"])
    for stat in "median", []:
        with pytest.raises(tt.BadValueError, match="statistic"):
            run.to_pandas("none", stat)


def test_the_heat_map_keeps_a_spike_and_marks_a_nan(run, ax):
    assert run.plot_heatmap(ax=ax) is ax
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == ["act/spiky", "act/broken"]
    values, marks = (mesh.get_array() for mesh in ax.collections)
    edges = ax.collections[0].get_coordinates()[0, :, 0]
    assert values.shape[1] < STEPS / 4
    assert np.argwhere(values > 2).tolist() == [[0, np.searchsorted(edges, 777) - 1]]
    assert np.argwhere(marks.filled(0)).tolist() == [[1, np.searchsorted(edges, 900) - 1]]
    assert "alert" in ax.get_legend_handles_labels()[1]


def test_curves_keep_a_spike_and_show_a_name_as_text(run, ax):
    run.plot_curves("act/[bs]*", "absmax", ax=ax)
    run.plot_curves("_*", ax=ax)
    ax.figure.canvas.draw()
    _, crosses, spiky, key, _ = ax.lines
    assert key.get_label() == "not finite"
    assert crosses.get_xdata().tolist() == [900]
    assert [777, 2000] in spiky.get_xydata().tolist()
    assert ax.get_legend().get_texts()[-1].get_text() == r" _\$\nonsense{\$\x1b"


def test_histograms_include_the_peak_and_hold_every_value(run, ax):
    run.plot_histograms("act/spiky", ax=ax)
    ax.figure.canvas.draw()
    shares = ax.collections[0].get_array().filled(0)
    edges = ax.collections[0].get_coordinates()[0, :, 0]
    assert shares.shape[1] < STEPS / 4
    np.testing.assert_allclose(shares.sum(axis=0), 1)
    assert (edges[:-1][shares[-8:].any(axis=0)] + 0.5).tolist() == [777]
    ticks = [float(label.get_text()) for label in ax.get_yticklabels()]
    assert ticks == sorted(ticks) and {-1000, 0, 1000} <= set(ticks)


def test_a_plot_of_nothing_says_why(run, ax, monkeypatch):
    with pytest.raises(tt.BadValueError, match="stored statistics"):
        run.plot_heatmap("none", ax=ax)
    with pytest.raises(tt.BadValueError, match="name a statistic"):
        run.plot_curves("act/*", ax=ax)
    with pytest.raises(tt.BadValueError, match="HistogramListener"):
        run.plot_histograms("act/broken", ax=ax)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(tt.Error, match=r"tensortap\[notebook\]"):
        run.plot_heatmap()


def test_the_flight_recorders_calls_are_no_curves(one_step, run_path, ax):
    model = torch.nn.Linear(2, 2)
    with one_step(model, tt.WindowListener("input/*")) as recorder:
        model(torch.ones(2))
        recorder.trigger("a test")
    run = tt.Reader(run_path)
    assert run.names() == ["__call__/__root__", "input/__root__"]
    assert run.to_pandas(stat="max").name.tolist() == ["input/__root__"]
    assert (
        max(y for line in run.plot_curves("*", "max", ax=ax).lines for y in line.get_ydata()) == 1
    )


@pytest.mark.filterwarnings("ignore:Training went back")
def test_histograms_leave_out_steps_that_were_rolled_back(tmp_path):
    with open_recorder(tmp_path, [tt.HistogramListener("*")]) as recorder:
        for step in 0, 1, 2, 3, 1, 2:
            with recorder.step(step):
                tt.tap("x", torch.arange(4.0))
    assert list(histogram_history(tt.Reader(tmp_path), "act/x", Scope()).steps) == [0, 1, 2]
