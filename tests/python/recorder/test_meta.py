"""Hyperparameters that are stored with a run."""

import argparse
from pathlib import Path

import numpy as np
import pytest

import tensortap as tt


def store(path, meta, **config):
    tt.Recorder(path, config={"ring.size": "1MiB", **config}, meta=meta).close()
    return tt.Reader(path).meta


def test_json_values_come_back_the_same_and_in_order(run_path):
    meta = {"lr": 3e-4, "name": "é\n😀", "betas": [0.9, 0.95], "model": {"layers": 2, "tied": None}}
    assert list(store(run_path, meta).items()) == list(meta.items())


def test_other_values_become_plain_ones_or_text(run_path):
    given = argparse.Namespace(
        out=Path("a/b"), clip=float("inf"), seed=np.int64(7), dtype=np.dtype("f2"), big=2**70
    )
    expected = {"out": "a/b", "clip": "inf", "seed": 7, "dtype": "float16", "big": str(2**70)}
    assert store(run_path, given) == expected


def test_a_restart_adds_to_it_and_overwriting_replaces_it(run_path):
    assert store(run_path, None) == {}
    store(run_path, {"lr": 0.1, "seed": 1})
    assert store(run_path, None) == {"lr": 0.1, "seed": 1}
    assert store(run_path, {"lr": 0.01}) == {"lr": 0.01, "seed": 1}
    assert store(run_path, {"seed": 2}, **{"run.if_exists": "overwrite"}) == {"seed": 2}


def test_what_cannot_be_stored_is_named_and_leaves_no_run(run_path):
    loop = {}
    loop["again"] = loop
    for meta, message in (
        ({"a": [object()]}, r"meta\['a'\]\[0\]"),
        (loop, "itself"),
        ([1], "mapping"),
    ):
        with pytest.raises((TypeError, tt.BadValueError), match=message):
            store(run_path, meta)
    assert not run_path.exists()
