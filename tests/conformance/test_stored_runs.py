"""Runs that earlier code stored, read by the Python Reader and by plain h5py.

tests/sdk/stored_runs_test.cpp reads them in C++.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pytest
from make_run import Power

import tensortap as tt

HERE = Path(__file__).parent
IDENTITY = ("name", "kind", "mode", "step", "call", "rank", "attempt")
DTYPES = """? bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32
    float64 complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2
    float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2""".split()  # noqa: SIM905
KINDS = """tensor stats histogram axis_stats moments fingerprint maximum weighted_mean
    norm_ratio""".split()  # noqa: SIM905

pytestmark = pytest.mark.parametrize("folder", sorted(HERE.glob("runs/*")), ids=lambda f: f.name)


def expected_of(folder):
    expected = json.loads((folder / "expected.json").read_text())
    by_identity = {tuple(map(record.get, IDENTITY)): record for record in expected["records"]}
    return expected, by_identity


def test_the_reader_gives_what_was_recorded(folder):
    expected, wanted = expected_of(folder)
    run = tt.Reader(folder / "run")
    series = expected["series"]
    steps, values = run.series(series["name"])
    assert steps.tolist() == list(range(series["steps"]))
    assert np.array_equal(values, steps * series["slope"])
    gaps = [{key: getattr(gap, key) for key in expected["gaps"][0]} for gap in run.gaps()]
    assert gaps == expected["gaps"]
    assert [[alert.type, alert.name, alert.step] for alert in run.alerts()] == expected["alerts"]
    assert run.status().state == "finished"
    assert subprocess.run(["tensortap", "verify", run.path], capture_output=True).returncode == 0

    for record in run.follow(from_start=True):
        if record.name == series["name"] or record.name.startswith("__call__/"):
            continue
        want = wanted.pop(tuple(getattr(record, field) for field in IDENTITY))
        assert (record.dtype, list(record.shape)) == (want["dtype"], want["shape"])
        assert record.lossy == want.get("lossy", False)
        if record.kind == "stats":
            assert {k: getattr(record.stats, k) for k in want["stats"]} == pytest.approx(
                want["stats"]
            )
        elif record.kind == "histogram":
            edges, counts = record.histogram.edges, record.histogram.counts
            bins = [[edges[i], edges[i + 1], counts[i]] for i in np.flatnonzero(counts)]
            others = {key: getattr(record.histogram, key) for key in ("nan", "posinf", "neginf")}
            assert others | {"bins": bins} == want["histogram"]
        elif "summary" in want:
            found = {
                key: record.summary.statistics[key].ravel().tolist() for key in want["summary"]
            }
            assert found == want["summary"]
            if record.kind == "fingerprint":  # as this release makes it of the same tensor
                assert (
                    run.fingerprint(record.name, 0).hash == run.fingerprint("fingerprinted", 0).hash
                )
        elif "indices" in want:
            assert record.tensor.indices().flatten().tolist() == want["indices"]
            assert record.tensor.values().numpy().tobytes().hex() == want["bytes"]
        else:
            assert record.numpy().tobytes().hex() == want["bytes"]
            assert want.get("mask") == (
                None if record.mask is None else record.mask.tobytes().hex()
            )
    assert wanted == {}


def test_shards_make_their_whole_and_a_kept_call_replays(folder):
    want = expected_of(folder)[0]["whole"]
    whole = tt.Reader(folder / "run").load(want["name"], 0, rank="all")
    assert (list(whole.shape), whole.numpy().tobytes().hex()) == (want["shape"], want["bytes"])
    replayed = tt.replay(folder / "run", Power(), module="__root__", step=1).replayed
    assert replayed["output"] == "same"


def test_a_job_resumes_it_and_leaves_its_segments_as_they_are(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    series = expected_of(folder)[0]["series"]
    with tt.Recorder(run, config={"ring.size": "64KiB"}) as recorder:
        recorder.log(series["name"], series["steps"] * series["slope"], step=series["steps"])
    steps, values = tt.Reader(run).series(series["name"])
    assert steps.tolist() == list(range(series["steps"] + 1))
    assert np.array_equal(values, steps * series["slope"])
    assert json.loads((run / "tensortap.json").read_text())["format"] == 2
    for segment in (folder / "run").rglob("*.h5"):
        assert (run / segment.relative_to(folder / "run")).read_bytes() == segment.read_bytes()


def decoders_in_the_docs():
    functions = {}
    text = (HERE.parents[1] / "docs" / "internals" / "payloads.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, functions)
    return functions


def rows_by_h5py(run):
    """Each visible record's rows, with their texts and their bytes."""
    records = {}
    for path in sorted(run.glob("rank-*/attempt-*/*.h5")):
        rank, attempt = (int(part.split("-")[1]) for part in path.parts[-3:-1])
        kind = {"stats": 1, "histograms": 2}.get(path.name.split("-")[0], 0)
        with h5py.File(path, "r") as file:
            commit = file["commits"][0]
            letters = file["text_bytes"][:].tobytes()
            places = file["texts"][: commit["texts"]].tolist()
            texts = {0: ""} | {id_: letters[at : at + size].decode() for id_, at, size, _ in places}
            heap = file["heap"][:].tobytes() if "heap" in file else b""
            index = file["records" if "records" in file else "index"][: commit["rows"]]
        for values in index.tolist():
            row = dict(zip(index.dtype.names, values, strict=True))
            row |= {key: texts[row[key]] for key in ("name", "mode", "shape")}
            row |= {"kind": KINDS[row.get("kind", kind)], "rank": rank, "attempt": attempt}
            row["bytes"] = heap[row.get("offset", 0) :][: row.get("size", 0)]
            if row["flags"] & 4 and not row["bytes"]:
                row["bytes"] = np.array(row["value"], DTYPES[row["dtype"]]).tobytes()
            rows = records.setdefault(tuple(map(row.get, IDENTITY)), [])
            if rows and rows[0]["seq"] != row["seq"]:
                assert row["flags"] & 2, "only a replacement may repeat an identity"
                rows.clear()
            rows.append(row)
    return records


def decoded(row, docs):
    payload, length = row["bytes"], row["length"]
    decoders = [
        lambda: np.frombuffer(payload, np.uint8),
        lambda: docs["unshuffle"](
            pyarrow.decompress(payload, length, "zstd"), DTYPES[row["dtype"]]
        ),
        lambda: docs["decode_bf16"](payload),
        lambda: docs["decode_fp16"](payload).astype(np.float32),
        lambda: docs["decode_mx8"](payload, length // 4).astype(np.float32),
        lambda: docs["unrotate"](pyarrow.decompress(payload, length, "zstd"), DTYPES[row["dtype"]]),
    ]
    return decoders[row["encoding"]]().tobytes()


def test_plain_h5py_and_the_docs_give_what_was_recorded(folder):
    expected, wanted = expected_of(folder)
    docs = decoders_in_the_docs()
    series = expected["series"]
    for identity, rows in rows_by_h5py(folder / "run").items():
        row = rows[0]
        if row["name"] == series["name"]:
            assert row["value"] == row["step"] * series["slope"]
            continue
        if row["name"].startswith("__call__/"):
            assert json.loads(row["bytes"].partition(b"\0")[0])["args"][1] == 3
            continue
        want = wanted.pop(identity)
        assert (DTYPES[row["dtype"]], json.loads(row["shape"])) == (want["dtype"], want["shape"])
        if row["kind"] == "stats":
            assert {key: row[key] for key in want["stats"]} == pytest.approx(want["stats"])
        elif row["kind"] == "histogram":
            (nan, posinf, neginf, zero), bins = docs["read_histogram"](row["bytes"])
            bins = sorted([*map(list, bins), [0, 5e-324, zero]])
            assert {"nan": nan, "posinf": posinf, "neginf": neginf, "bins": bins} == want[
                "histogram"
            ]
        elif "summary" in want:
            data = decoded(row | {"dtype": DTYPES.index("float64")}, docs)
            _, rank, doubles, _ = np.frombuffer(data, "<u2", 4).tolist()
            cells = np.prod(np.frombuffer(data, "<i8", rank, 8 + 8 * rank), dtype=int)
            columns = np.frombuffer(data, "<f8", doubles * cells, 8 + 16 * rank).reshape(
                doubles, -1
            )
            assert all(len(values) == cells for values in want["summary"].values())
            if row["kind"] == "axis_stats":
                assert all(values in columns.tolist() for values in want["summary"].values())
        else:
            data = b"".join(decoded(part, docs) for part in rows)
            values = bytes.fromhex(want["bytes"])
            if "indices" in want:
                head = [len(want["shape"]), len(want["indices"]) // len(want["shape"])]
                values = np.array(head + want["indices"], np.int64).tobytes() + values
            elif "mask" in want:
                mask = np.frombuffer(bytes.fromhex(want["mask"]), bool)
                values = np.frombuffer(values, want["dtype"])[mask].tobytes()
            assert data == values, identity
    assert wanted == {}
