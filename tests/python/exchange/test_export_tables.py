"""Exports of scalars and statistics, read back by pyarrow and by the csv module."""

import csv
import json
from urllib.parse import unquote

import numpy as np
import pyarrow.parquet as pq
import pytest
from export_runs import (
    DTYPES,
    FORMULAS,
    LOSSES,
    ODD_MODE,
    ODD_NAMES,
    STEPS,
    VALUES,
    WILD,
    awkward_run,
    export,
)
from numpy.testing import assert_allclose, assert_equal


def csv_rows(path):
    def parse(column, text):
        if column in ("name", "mode", "kind", "dtype"):
            return unquote(text)
        if column == "values":
            return [float(x) for x in text[1:-1].split(",") if x] if text else None
        if column in ("shape", "lossy", "ns_since_epoch"):
            return json.loads(text.lower())
        return float(text) if text else None

    with path.open(encoding="utf-8", newline="") as file:
        return [{key: parse(key, row[key]) for key in row} for row in csv.DictReader(file)]


@pytest.fixture(scope="module", params=["csv", "parquet"])
def table(request, tmp_path_factory):
    """Gives columns of the rows that have a name."""
    out = tmp_path_factory.mktemp("export") / f"run.{request.param}"
    assert export(awkward_run(), out) == 0
    rows = csv_rows(out) if request.param == "csv" else pq.read_table(out).to_pylist()
    return lambda name, *columns: [
        tuple(row[column] for column in columns) for row in rows if row["name"] == name
    ]


def test_scalars_keep_every_digit_mode_and_rank(table):
    train = [("train", 0, step, loss) for step, loss in zip(STEPS, LOSSES, strict=True)]
    others = [("train", 3, 0, 9), ("validate", 0, 20, 7)]
    expected = [(ODD_MODE, 0, 20, 8), *train, *others]
    assert_equal(table("loss", "mode", "rank", "step", "value"), expected)
    assert table("retyped", "call", "dtype", "value", "mean") == [
        (0, "int8", 1, None),
        (1, "float64", 2.5, None),
    ]
    assert table("attempt", "step", "attempt", "value") == [(0, 0, 0), (10, 1, 1)]


def test_statistics_have_a_row_for_each_call(table):
    expected = [(step, call, "stats", [3], None) for step in STEPS for call in (0, 1)]
    assert table("act/fc", "step", "call", "kind", "shape", "value") == expected
    rows = VALUES.reshape(6, 3).astype(np.float64)
    assert_allclose(table("act/fc", "mean", "std"), np.stack([rows.mean(1), rows.std(1)], 1))
    assert_equal(table("act/nan", "nan", "mean"), [(2, np.nan)])


def test_a_whole_tensor_gives_its_statistics(table):
    assert table("x", "kind", "max") == [("tensor", values.max()) for values in VALUES]
    assert table("growing", "shape", "count", "value") == [
        ([0], 0, None),
        ([1], None, 0),
        ([2], 2, None),
    ]
    assert table("wild", "nan", "posinf", "neginf", "zero", "max") == [(1, 1, 1, 1, 3)]
    assert table("sparse", "count", "l2") == [(6, pytest.approx(5))]
    assert table("grad/weight", "count", "lossy") == [(4, True)]


def test_every_dtype_is_a_number_or_has_statistics(table):
    for dtype in DTYPES:
        largest = {"bool": 1, "float4_e2m1fn_x2": 2}.get(dtype, 4)
        assert table(f"dtype/{dtype}", "dtype", "max") == [(dtype, largest)]
        is_number = not dtype.startswith(("complex", "float4"))
        expected = (largest, None) if is_number else (None, largest)
        assert table(f"one/{dtype}", "value", "max") == [expected]


def test_odd_names_come_back(table):
    assert [table(name, "value") for name in ODD_NAMES] == [[(n,)] for n in range(len(ODD_NAMES))]


def test_no_name_or_mode_becomes_a_formula(tmp_path):
    assert (
        export(awkward_run(), tmp_path / "x.csv", "--names", *FORMULAS[3:], "[=+-]*", "loss") == 0
    )
    lines = (tmp_path / "x.csv").read_text(encoding="utf-8").splitlines()
    assert all(line.isprintable() and ";" not in line for line in lines)
    cells = [cell for row in csv.reader(lines[1:]) for cell in row[:2]]
    assert {*FORMULAS, ODD_MODE} < set(map(unquote, cells))
    assert all(cell[0] == "%" or cell[0].isalpha() for cell in cells)


def test_what_a_table_cannot_hold_is_mentioned(tmp_path, capsys):
    assert export(awkward_run(), tmp_path / "x.csv", "--names", "act/*") == 0
    assert "no histogram records, so those of 2 names are left out" in capsys.readouterr().err


def test_a_vector_has_its_values(table):
    assert_equal(table("wild", "values"), [(WILD.tolist(),)])
    assert table("growing", "values") == [([],), (None,), ([0, 1],)]
    assert table("x", "values") == [(None,)] * 3


def test_only_the_chosen_statistics_are_columns(tmp_path):
    out = tmp_path / "x.parquet"
    assert export(awkward_run(), out, "--names", "act/fc", "x", "--stats", "min,count") == 0
    table = pq.read_table(out)
    assert table.column_names[-5:] == ["value", "min", "count", "index", "values"]
    assert table["min"].to_pylist() == [*VALUES.min(axis=2).ravel(), *VALUES.min(axis=(1, 2))]
