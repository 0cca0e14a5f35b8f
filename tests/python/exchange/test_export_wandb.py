"""`--format wandb` with the real client, offline, read back from the log that it would upload."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from export_runs import LOSSES, META, STEPS, VALUES, awkward_run
from numpy.testing import assert_allclose, assert_equal
from wandb.proto.wandb_internal_pb2 import Record

import tensortap as tt

BLOCK, HEAD = 32768, struct.Struct("<IHB")  # the log is in LevelDB's format


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")  # and with it, telemetry
    for folder in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / "home"))


def start(run, out, *options):
    command = ["-m", "tensortap", "export", run, out, "--format", "wandb", "--json", *options]
    return subprocess.Popen(
        [sys.executable, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def logged(process):
    """The client's records, once the export has ended."""
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    (folder,) = json.loads(out)["files"]
    (path,) = Path(folder).glob("*.wandb")
    data, place, records, pending = path.read_bytes(), HEAD.size, [], b""
    while place + HEAD.size <= len(data):
        if BLOCK - place % BLOCK < HEAD.size:
            place += BLOCK - place % BLOCK
            continue
        _, size, part = HEAD.unpack_from(data, place)
        place += HEAD.size + size
        pending += data[place - size : place]
        if part in (1, 4):  # whole, or the last
            records.append(Record.FromString(pending))
            pending = b""
    return records


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def curve(records, key):
    rows = [values_of(record.history.item) for record in records if record.HasField("history")]
    return [(row["tensortap/step"], row[key]) for row in rows if key in row]


def test_curves_and_histograms_are_drawn_against_our_steps(tmp_path):
    records = logged(start(awkward_run(), tmp_path / "out"))
    assert_equal(curve(records, "loss"), list(zip(STEPS, LOSSES, strict=True)))
    assert curve(records, "validate.rank0/loss") == [(20, 7)]
    assert curve(records, "attempt") == [(0, 0), (10, 1)]
    assert_allclose(curve(records, "act/fc@absmax"), np.c_[STEPS, abs(VALUES).max(axis=(1, 2))])
    assert curve(records, "act/fc@std") == []
    config = values_of(next(r.run for r in records if r.HasField("run")).config.update)
    assert {key: config[key] for key in META} == META
    assert ("*", "tensortap/step") in [(r.metric.glob_name, r.metric.step_metric) for r in records]


def test_follow_sends_a_live_run(record, run_path, tmp_path):
    values = torch.randn(10_000, generator=torch.Generator().manual_seed(0))
    recorder = record(tt.HistogramListener("act/*"))
    recorder.log("loss", 0.5, step=0)
    with start(run_path, tmp_path / "out", "--follow", "--wait") as process:
        assert any(b"offline" in line.lower() for line in process.stderr)
        with recorder.step(1):
            recorder.log("loss", 0.25)
            tt.tap("x", values)
        recorder.close()
        records = logged(process)
    assert curve(records, "loss") == [(0, 0.5), (1, 0.25)]
    assert curve(records, "act/x@histogram._type") == [(1, "histogram")]
    edges, counts = (curve(records, f"act/x@histogram.{key}")[0][1] for key in ("bins", "values"))
    assert 32 < len(counts) <= 64
    assert np.histogram(values, edges)[0].tolist() == counts
