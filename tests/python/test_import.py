"""`tensortap import` of other tools' files, which these tests write as those tools do."""

import json
import os
from datetime import datetime

import numpy as np
import pytest
import torch
from command_line import NASTY_NAME, flip_a_bit, is_inert, open_recorder

import tensortap as tt
from tensortap._commands import run_command

START_NS = 1_700_000_000_123_456_789
ROWS = np.random.default_rng(0).random((7, 2, 3), np.float32)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def do_import(tmp_path, source, capsys):
    """Imports in this process, which has PyTorch loaded. Gives the counts and the warnings."""

    def call(*options, path=source, status=0):
        arguments = [str(path), str(tmp_path / "run"), "--json", *options]
        got = run_command("import", arguments)
        out, err = capsys.readouterr()
        assert got == status, err
        assert is_inert(err)
        return tuple(json.loads(out).values()) if out else None, err

    return call


class Summaries:
    """One summary writer's folder."""

    def __init__(self, parent, version, suffix="1700000000.host.1.0"):
        self.old = version == "1.0"
        self.folder = parent / f"events.out.{'cb' if self.old else 'cs'}events.{suffix}"
        self.folder.mkdir(parents=True)
        self.event_file = parent / f"events.out.tfevents.{suffix}"
        self.event_file.touch()
        (self.folder / "__metadata__").write_text(json.dumps({"__version__": version}))

    def add(self, name, step, tensor, ns=START_NS):
        time = ns if self.old else f"{datetime.fromtimestamp(ns / 1e9):%Y-%m-%dT%H:%M:%S.%f}.pt"
        path = self.folder / "tensors" / name / f"{step}.{time}"
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({"step": step, "ns_since_epoch": ns, "tensor": tensor}, path)
        return path


@pytest.mark.parametrize("version", ["1.0", 1.1])
def test_summaries_keep_their_names_steps_times_and_bits(tmp_path, source, do_import, version):
    tensors = {
        "layer": torch.from_numpy(ROWS[0]).t(),
        "layer/out/0": torch.from_numpy(ROWS[1]).bfloat16().requires_grad_(),
        "number": torch.tensor(7),
        "strided": torch.arange(6.0)[2::5],
        "empty": torch.zeros(0, 2),
        "conjugate": torch.tensor([1 + 2j]).conj(),
    }
    summaries = Summaries(source, version)
    for name, tensor in tensors.items():
        summaries.add(name, 10, tensor)
    summaries.add("number", 2, torch.tensor(5), START_NS - 10**9)
    summaries.add("number", 10, torch.tensor(7), START_NS - 10**6)

    assert do_import() == ((8, 0, 0), "")
    run = tt.Reader(tmp_path / "run")
    assert run.names() == sorted(tensors)
    for name, tensor in tensors.items():
        record = run.load(name, 10)
        assert (record.tensor.dtype, record.ns_since_epoch) == (tensor.dtype, START_NS)
        assert torch.equal(record.tensor, tensor)
    assert [record.call for record in run.load("number", 10, latest_only=False)] == [0, 1]
    assert [each.tolist() for each in run.series("number")] == [[2, 10], [5, 7]]

    for path in (source, summaries.folder, summaries.event_file):
        assert do_import(path=path) == ((0, 8, 0), "")
    summaries.add("number", 11, torch.tensor(8))
    assert do_import() == ((1, 8, 0), "")
    assert run.series("number")[1].tolist() == [5, 7, 8]


def test_each_summary_folder_is_an_attempt(tmp_path, source, do_import):
    for value, suffix in enumerate(["1700000000.b", "1700000500.a"]):
        Summaries(source / "train", 1.1, suffix).add("x", 1, torch.tensor(value), START_NS + value)
    Summaries(source / "eval", "1.0").add("x", 1, torch.tensor(9))
    assert do_import() == ((3, 0, 0), "")
    run = tt.Reader(tmp_path / "run")
    assert [record.numpy() for record in run.load("x", 1, latest_only=False)] == [0, 1]
    assert run.load("x", 1, mode="validate").numpy() == 9


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bad_summaries_are_skipped_with_a_warning_each(tmp_path, source, do_import):
    summaries = Summaries(source, 1.1)
    summaries.add("good", 0, torch.ones(2))
    cut = summaries.add("cut", 0, torch.ones(2))
    cut.write_bytes(cut.read_bytes()[:100])
    summaries.add("flipped", 0, torch.from_numpy(ROWS[0].copy()))
    flipped = flip_a_bit(source, "*.pt", ROWS[0].tobytes())
    (cut.parent / "notes.txt").touch()
    future = Summaries(source, "2.0", "future")
    future.add("future", 0, torch.ones(2))
    unversioned = Summaries(source, 1.1, "unversioned")
    (unversioned.folder / "__metadata__").write_text("{")
    bad = [
        cut,
        flipped,
        cut.parent / "notes.txt",
        future.folder,
        unversioned.folder,
        summaries.add("code", 0, MakesAFolder(tmp_path / "made")),
        summaries.add("text", 0, "no tensor"),
        summaries.add("__metadata__", 0, torch.ones(2)),
    ]
    counts, warnings = do_import(status=1)
    assert counts == (1, 0, len(bad))
    assert all(f"{path}: skipped" in warnings for path in bad)
    assert "unknown version 2.0" in warnings
    assert not (tmp_path / "made").exists()
    assert tt.Reader(tmp_path / "run").names() == ["good"]


def write_dumps(folder, rows_in_each):
    for number, rows in enumerate(rows_in_each):
        arrays = {"model.fc.fwd": rows, "model.fc.bwd.weight": -rows}
        np.savez(folder / f"act_dumps{f'_{number}' if number else ''}.npz", **arrays)


def test_activation_dumps_continue_each_others_steps(tmp_path, source, do_import):
    rows = np.arange(23.0)
    write_dumps(source, np.split(rows, range(2, 23, 2)))  # _10 and _11 come after _9
    assert do_import("--first-step", "1") == ((46, 0, 0), "")
    run = tt.Reader(tmp_path / "run")
    steps, values = run.series("model.fc.bwd.weight")
    assert (steps.tolist(), values.tolist()) == (list(range(1, 24)), (-rows).tolist())
    assert run.load("model.fc.fwd", 5).seq < run.load("model.fc.bwd.weight", 5).seq
    assert do_import("--first-step", "1", path=source / "act_dumps_10.npz") == ((0, 4, 0), "")


def test_no_value_of_a_damaged_dump_is_imported(tmp_path, source, do_import):
    write_dumps(source, [ROWS[:3], ROWS[3:6], ROWS[6:]])
    damaged = flip_a_bit(source, "*.npz", (-ROWS[5]).tobytes())
    counts, warnings = do_import(status=1)
    assert counts == (8, 0, 1)
    assert f"{damaged}: skipped" in warnings
    run = tt.Reader(tmp_path / "run")
    assert run.steps("model.fc.fwd") == [0, 1, 2, 6]
    assert np.array_equal(run.load("model.fc.fwd", 6).numpy(), ROWS[6])

    write_dumps(source, [ROWS[:3], ROWS[3:6], ROWS[6:]])
    counts, warnings = do_import()
    assert counts == (6, 8, 0)
    assert "already had later steps" in warnings


def test_steps_after_a_lost_dump_are_called_an_estimate(tmp_path, source, do_import):
    write_dumps(source, [ROWS[:3], ROWS[3:6], ROWS[6:]])
    (source / "act_dumps_1.npz").unlink()
    assert "estimate" in do_import()[1]
    assert tt.Reader(tmp_path / "run").steps("model.fc.fwd") == [0, 1, 2, 6]


def test_any_npz_of_numbers_is_read_as_numpy_reads_it(tmp_path, source, do_import):
    good = {"columns": np.asfortranarray(ROWS), "big": ROWS.astype(">f8"), NASTY_NAME: ROWS > 0.5}
    bad = {"objects": np.array([MakesAFolder(tmp_path / "made")]), "text\x1b": np.array(["a"])}
    np.savez_compressed(source / "any.npz", number=3, **good, **bad)
    assert do_import("--mode", "test", "--rank", "2", status=1)[0] == (22, 0, 2)
    run = tt.Reader(tmp_path / "run")
    assert (run.modes(), run.ranks(), run.load("number", 0).numpy()) == (["test"], [2], 3)
    for name, array in good.items():
        assert np.array_equal([run.load(name, step).numpy() for step in range(7)], array)
    assert not (tmp_path / "made").exists()


def test_an_export_from_a_later_release_is_skipped(source, do_import):
    np.savez(source / "new.npz", x=ROWS, __metadata__='{"format": "tensortap", "version": 2}')
    counts, warnings = do_import(status=1)
    assert counts == (0, 0, 1)
    assert "unknown version 2" in warnings


def test_a_source_with_nothing_in_it_makes_no_run(tmp_path, source, do_import):
    assert "nothing to import" in do_import(status=2)[1]
    assert "does not exist" in do_import(path=source / "missing", status=2)[1]
    assert not (tmp_path / "run").exists()


def test_a_rank_that_is_being_recorded_is_refused(tmp_path, source, do_import):
    write_dumps(source, [ROWS])
    with open_recorder(tmp_path / "run"):
        assert "is being recorded" in do_import(status=2)[1]
    assert do_import()[0] == (14, 0, 0)
