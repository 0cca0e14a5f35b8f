"""`tensortap export`, read back by NumPy and by `tensortap import`."""

import json
import random
import shutil
import zipfile
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np
import pytest
import torch
from command_line import NASTY_NAME, at_terminal, flip_a_bit, open_recorder, report, tensortap

import tensortap as tt
from tensortap._commands import run_command
from tensortap._exchange.exporting import ExportOptions, export_run
from tensortap._exchange.exporting.npz_export import key_of

VALUES = np.random.default_rng(0).standard_normal((5, 2, 3)).astype(np.float32)
NARROW = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float16")
ODD_NAMES = (NASTY_NAME, "../up", "/root", "x.npy", "x@steps", "50%41", "a\0b", "file")


def log_odd_values(recorder):
    for dtype in NARROW:
        recorder.log(dtype, torch.tensor([1.5, -448, 2**-9]).to(getattr(torch, dtype)))
    recorder.log("bits", torch.tensor([0x7F81, -1, -(2**15)]).short().view(torch.bfloat16))
    for number, name in enumerate(ODD_NAMES):
        recorder.log(name, number)
    recorder.log("twice", 1)
    recorder.log("twice", 2)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    with open_recorder(path, [tt.StatsListener("act/*")]) as recorder:
        for step, values in zip(range(0, 50, 10), VALUES, strict=True):
            with recorder.step(step):
                recorder.log("x", values)
                recorder.log("loss", step / 4)
                recorder.log("growing", np.arange(step // 10))
                tt.tap("fc", torch.from_numpy(values))
                if step == 0:
                    log_odd_values(recorder)
        with recorder.step(40, mode="../val.1"):
            recorder.log("loss", -1.0)
    return path


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "out"
    summary = report("export", run, out, "--format", "npz", "--buffer-steps", 2)
    assert summary["records"] == tt.Reader(run).status().stored
    assert sorted(summary["files"]) == sorted(map(str, out.parent.rglob("*.npz")))
    return out


def export(*arguments):
    """In this process, which is quicker."""
    return run_command("export", list(map(str, arguments)))


def test_a_new_file_begins_every_n_steps(exported):
    assert sorted(path.name for path in exported.iterdir()) == [
        "%2E%2E%2Fval%2E1.rank0.000000.npz",
        *(f"train.rank0.00000{number}.npz" for number in range(3)),
    ]
    files = [np.load(path) for path in sorted(exported.glob("train.*"))]
    assert [file["x@steps"].tolist() for file in files] == [[0, 10], [20, 30], [40]]
    assert np.array_equal(np.concatenate([file["x"] for file in files]), VALUES)
    assert files[1]["loss"].tolist() == [5, 7.5]
    assert files[1]["act/fc@stats"]["max"].tolist() == VALUES[2:4].max(axis=(1, 2)).tolist()


def test_numpy_alone_reads_every_entry(exported):
    file = dict(np.load(exported / "train.rank0.000000.npz", allow_pickle=False))
    for dtype in NARROW:
        assert np.array_equal(file[dtype], [[1.5, -448, 2**-9]])
    types = json.loads(file["__metadata__"].item())["types"]
    assert types[file["bfloat16@records"]["type"][0]] == {"dtype": "bfloat16", "shape": [3]}
    assert (file["growing@0"].tolist(), file["growing@1"].tolist()) == ([], [0])
    assert (file["twice"].tolist(), file["twice@steps"].tolist()) == ([1, 2], [0, 0])
    by_name = {unquote(key): array for key, array in file.items() if "@" not in key}
    assert [by_name[name].item() for name in ODD_NAMES] == list(range(len(ODD_NAMES)))


def test_no_name_becomes_a_path(exported):
    with zipfile.ZipFile(exported / "train.rank0.000000.npz") as archive:
        assert all(".." not in PurePosixPath(entry).parts for entry in archive.namelist())
    draw = random.Random(0)
    for _ in range(3000):
        name = "".join(draw.choices([*"./\\%@:a2E\0é", "..", "npy"], k=draw.randint(1, 6)))
        key = key_of(name)
        assert unquote(key) == name
        assert key.isprintable() and not key.endswith(".npy") and not set(key) & set("@\\")
        assert not set(key.split("/")) & {"", ".", ".."}
    assert key_of("act/h.0.attn:1") == "act/h.0.attn:1"


def contents(path):
    """Every record, in execution order."""
    records = sorted(tt.Reader(path).follow(from_start=True), key=lambda r: (r.step, r.seq))
    identities = [(r.name, r.mode, r.step, r.call, r.ns_since_epoch) for r in records]
    values = [(r.dtype, r.shape, r.stats or r.numpy().tobytes()) for r in records]
    return sorted(zip(identities, values, strict=True), key=lambda pair: pair[0][1])


def test_import_gives_the_run_back_and_twice_doubles_nothing(run, exported, tmp_path):
    count = tt.Reader(run).status().stored
    assert report("import", exported, tmp_path)["imported"] == count
    assert contents(tmp_path) == contents(run)
    files = sorted(tmp_path.rglob("*"))
    again = report("import", exported, tmp_path)
    assert again == {"imported": 0, "already_present": count, "skipped": 0}
    assert sorted(tmp_path.rglob("*")) == files
    assert report("status", tmp_path)["state"] == "finished"
    tensortap("verify", tmp_path)


def test_each_rank_has_its_files_and_keeps_its_number(tmp_path):
    for rank in (0, 3):
        np.savez(tmp_path / "rows.npz", x=VALUES + rank)
        arguments = [str(tmp_path / "rows.npz"), str(tmp_path / "run"), f"--rank={rank}"]
        assert run_command("import", arguments) == 0
    assert export(tmp_path / "run", tmp_path / "out") == 0
    assert np.array_equal(np.load(tmp_path / "out/train.rank3.000000.npz")["x"], VALUES + 3)
    assert run_command("import", [str(tmp_path / "out"), str(tmp_path / "copy")]) == 0
    merged = report("show", tmp_path / "copy", "x", 0, "--rank", "all")["stats"]
    assert np.float32([merged["min"], merged["max"]]).tolist() == [
        VALUES[0].min(),
        (VALUES[0] + 3).max(),
    ]


def test_filters_and_a_single_file(run, tmp_path):
    out = tmp_path / "one.npz"
    filters = ["--names", "x", "lo*", "--start", 10, "--stop", 40, "--mode", "train", "--rank", 0]
    assert "exporting [" in at_terminal("export", run, out, *filters)
    file = np.load(out)
    assert {key.partition("@")[0] for key in file} == {"x", "loss", "__metadata__"}
    assert np.array_equal(file["x"], VALUES[1:4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out", "--names", "nothing"], "nothing to export"),
        (["out", "--rank", "1"], "nothing to export"),
        (["out", "--buffer-steps", "0"], "no whole number from 1"),
        (["out", "--format", "mat"], "npz"),
        (["out.pt"], "no format has the suffix .pt"),
        (["out.csv", "--stats", "rms,median"], "'median' is no statistic"),
        (["out.h5", "--stats", "rms"], "only for --format parquet or csv or"),
        (["one.npz"], "needs 2 files"),
        (["out.csv", "--follow"], "only for --format tensorboard"),
        (["out.h5", "--buffer-steps", "2"], "only for --format npz"),
        (["out.parquet", "--kind", "histogram"], "parquet holds no histogram records"),
    ],
)
def test_a_mistake_writes_nothing(run, tmp_path, capsys, arguments, message):
    assert export(run, tmp_path / arguments[0], *arguments[1:]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_an_earlier_export_is_replaced_only_on_request(run, exported, tmp_path, capsys):
    out = shutil.copytree(exported, tmp_path / "out")
    (out / "mine.npz").touch()
    assert export(run, out) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert export(run, out, "--mode", "train", "--overwrite") == 0
    assert sorted(path.name for path in out.iterdir()) == ["mine.npz", "train.rank0.000000.npz"]


def test_a_damaged_record_is_skipped_and_counted(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    flip_a_bit(copy, "*.h5", VALUES[1].tobytes())
    assert export(copy, tmp_path / "x.npz", "--names", "x") == 1
    assert "skipped step 10 of 'x'" in capsys.readouterr().err
    assert np.array_equal(np.load(tmp_path / "x.npz")["x"], VALUES[[0, 2, 3, 4]])


def test_a_missing_segment_is_not_passed_over(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    (segment,) = copy.rglob("tensors-*.h5")
    segment.unlink()
    assert export(copy, tmp_path / "out") == 1
    assert segment.name in capsys.readouterr().err
    assert len(np.load(tmp_path / "out/train.rank0.000000.npz")["loss"]) == 5


def test_a_resumed_run_exports_one_history(tmp_path):
    for attempt, steps in enumerate([range(4), range(1, 3)]):
        with open_recorder(tmp_path / "run") as recorder:
            for step in steps:
                recorder.log("attempt", attempt, step=step)
    assert export(tmp_path / "run", tmp_path / "latest.npz") == 0
    assert np.load(tmp_path / "latest.npz")["attempt"].tolist() == [0, 1, 1]
    assert export(tmp_path / "run", tmp_path / "late.npz", "--start", 2) == 0
    assert np.load(tmp_path / "late.npz")["attempt@steps"].tolist() == [2]
    with open_recorder(tmp_path / "run") as recorder:
        recorder.log("attempt", 2, step=0)
    assert export(tmp_path / "run", tmp_path / "undone.npz", "--start", 2) == 0
    assert "attempt" not in np.load(tmp_path / "undone.npz")
    assert export(tmp_path / "run", tmp_path / "first.npz", "--attempt", 0) == 0
    assert np.load(tmp_path / "first.npz")["attempt"].tolist() == [0, 0, 0, 0]


@pytest.mark.filterwarnings("ignore:Training restarted")
def test_a_restart_takes_over_every_kind_of_a_name(tmp_path):
    listeners = [tt.StatsListener("act/x"), tt.TensorListener("act/x", every=4)]
    for steps in (range(10), range(5, 7)):
        with open_recorder(tmp_path / "run", listeners) as recorder:
            for step in steps:
                with recorder.step(step):
                    tt.tap("x", torch.ones(2))
    done = export_run(tmp_path / "run", ExportOptions(tmp_path / "x.npz"))
    file = np.load(tmp_path / "x.npz")
    assert (file["act/x@steps"].tolist(), done.records) == ([0, 4], 9)
    assert file["act/x@stats"]["step"].tolist() == list(range(7))


def test_histograms_become_a_table_of_bins(tmp_path):
    with open_recorder(tmp_path / "run", [tt.HistogramListener("*")]) as recorder:
        with recorder.step(3):
            tt.tap("x", torch.tensor([-5.1, 0.7, 0.7, np.inf]))
    assert export(tmp_path / "run", tmp_path / "x.npz") == 0
    table = np.load(tmp_path / "x.npz")["act/x@histogram"]
    assert (table["step"].tolist(), table["count"].tolist()) == ([3, 3, 3], [1, 2, 1])
    assert all(table["low"] <= [-5.1, 0.7, np.inf]) and all(table["high"] >= [-5.1, 0.7, np.inf])


def test_a_stack_larger_than_the_spool_passes_through_the_disk(tmp_path):
    block = np.random.default_rng(0).integers(256, size=1 << 20, dtype=np.uint8)
    with open_recorder(tmp_path / "run") as recorder:
        for step in range(40):
            recorder.log("x", block + step, step=step)
    assert export(tmp_path / "run", tmp_path / "x.npz") == 0
    steps = np.arange(40, dtype=np.uint8)[:, None]
    assert np.array_equal(np.load(tmp_path / "x.npz")["x"], block + steps)
    assert run_command("import", [str(tmp_path / "x.npz"), str(tmp_path / "copy")]) == 0
    for step in (0, 31, 32, 39):  # on both sides of a commit
        assert np.array_equal(tt.Reader(tmp_path / "copy").load("x", step).numpy(), block + step)
