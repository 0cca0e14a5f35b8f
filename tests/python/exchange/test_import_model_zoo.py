"""`tensortap import` of the Cerebras Model Zoo's files, which these tests write as it does."""

import json
from datetime import datetime

import importing
import numpy as np
import pytest
import torch
from command_line import flip_a_bit
from importing import ROWS, MakesAFolder
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

import tensortap as tt

pytestmark = pytest.mark.needs_torch("2.6")

source, do_import = importing.source, importing.do_import  # fixtures

START_NS = 1_700_000_000_123_456_789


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

    def add_scalars(self, scalars):
        """Each is a tag, a step and a value."""
        with self.event_file.open("ab") as file:
            writer = RecordWriter(file)
            for tag, step, value in scalars:
                summary = {"value": [{"tag": tag, "simple_value": value}]}
                writer.write(Event(step=step, wall_time=1.5, summary=summary).SerializeToString())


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
    assert do_import("--first-step", "0") == ((46, 0, 0), "")
    run = tt.Reader(tmp_path / "run")
    steps, values = run.series("model.fc.bwd.weight")
    assert (steps.tolist(), values.tolist()) == (list(range(23)), (-rows).tolist())
    assert run.load("model.fc.fwd", 5).seq < run.load("model.fc.bwd.weight", 5).seq
    assert do_import("--first-step", "0", path=source / "act_dumps_10.npz") == ((0, 4, 0), "")


def test_no_value_of_a_damaged_dump_is_imported(tmp_path, source, do_import):
    write_dumps(source, [ROWS[:3], ROWS[3:6], ROWS[6:]])
    damaged = flip_a_bit(source, "*.npz", (-ROWS[5]).tobytes())
    counts, warnings = do_import(status=1)
    assert counts == (8, 0, 1)
    assert f"{damaged}: skipped" in warnings
    run = tt.Reader(tmp_path / "run")
    assert run.steps("model.fc.fwd") == [1, 2, 3, 7]
    assert np.array_equal(run.load("model.fc.fwd", 7).numpy(), ROWS[6])

    write_dumps(source, [ROWS[:3], ROWS[3:6], ROWS[6:]])
    counts, warnings = do_import()
    assert counts == (6, 8, 0)
    assert "already had later steps" in warnings


def test_steps_after_a_lost_dump_are_called_an_estimate(tmp_path, source, do_import):
    write_dumps(source, [ROWS[:3], ROWS[3:6], ROWS[6:]])
    (source / "act_dumps_1.npz").unlink()
    assert "estimate" in do_import()[1]
    assert tt.Reader(tmp_path / "run").steps("model.fc.fwd") == [1, 2, 3, 7]


def write_loops(model_dir, loops):
    """A loop is its losses, and whether it trains."""
    (model_dir / "act_dumps").mkdir(exist_ok=True)
    for number, (losses, trains) in enumerate(loops):
        arrays = {"Model.fwd": np.float32(losses)}
        if trains:  # with two micro-batches
            arrays["fc.bwd.weight"] = np.float32(losses).repeat(2)
        np.savez(model_dir / f"act_dumps/act_dumps{f'_{number}' if number else ''}.npz", **arrays)


def calls_at(run, name, step, mode):
    return [record.numpy().item() for record in run.load(name, step, False, mode=mode)]


@pytest.mark.parametrize("entry", [".", "launch", "launch/cs_events", "launch/tf_events"])
def test_a_model_dir_or_a_link_in_it_gives_one_run(tmp_path, source, do_import, entry):
    summaries = Summaries(source / "events", 1.1)
    for step in (11, 12, 13):
        summaries.add("hidden", step, torch.tensor(step))
    summaries.add("validate_0/hidden", 12, np.float32([5]))
    summaries.add("validate_1/hidden", 12, torch.tensor(6))
    summaries.add_scalars([("loss", 11, 1.0), ("loss", 12, 2.0), ("norms/__all__", 12, 0.5)])
    summaries.add_scalars([("validate_0/loss", 12, 7.0), ("validate_0/loss", 12, 8.0)])
    write_loops(source, [([1, 2], True), ([7, 8], False), ([9], False), ([3], True)])
    (source / "launch").mkdir()
    (source / "launch/cs_events").symlink_to(f"../events/{summaries.folder.name}")
    (source / "launch/tf_events").symlink_to(f"../events/{summaries.event_file.name}")

    with pytest.raises(tt.NoRunError, match="tensortap import"):
        tt.Reader(source / entry)
    assert do_import(path=source / entry) == ((22, 0, 0), "")
    run = tt.Reader(tmp_path / "run")
    assert run.modes() == ["train", "validate", "validate_1"]
    assert [each.tolist() for each in run.series("Model.fwd")] == [[11, 12, 13], [1, 2, 3]]
    assert [each.tolist() for each in run.series("loss")] == [[11, 12], [1, 2]]
    assert (run.steps("hidden"), run.load("norms/__all__", 12).numpy()) == ([11, 12, 13], 0.5)
    assert calls_at(run, "fc.bwd.weight", 12, "train") == [2, 2]
    assert calls_at(run, "Model.fwd", 12, "validate") == [7, 8, 9]
    assert calls_at(run, "loss", 12, "validate") == [7, 8]
    assert calls_at(run, "hidden", 12, "validate") == [5]
    assert run.status().ranks[0].attempt == 0
    assert do_import() == ((0, 22, 0), "")


@pytest.mark.parametrize(("logged", "first"), [([2, 4, 6], 1), ([12, 14], 11)])
def test_dumps_of_a_job_that_logs_seldom_get_a_warning(tmp_path, source, do_import, logged, first):
    Summaries(source / "events", 1.1).add_scalars([("loss", step, 0) for step in logged])
    write_loops(source, [([1, 2, 3, 4], True)])
    assert f"begin at step {first} is an estimate" in do_import(path=source / "act_dumps")[1]
    assert tt.Reader(tmp_path / "run").steps("Model.fwd") == list(range(first, first + 4))


def test_dumps_belong_to_the_latest_launch(tmp_path, source, do_import):
    for suffix, steps in (("999.host", [1, 2, 3, 4]), ("1000.host", [5, 6])):
        Summaries(source / "events", 1.1, suffix).add_scalars([("loss", s, s) for s in steps])
    write_loops(source, [([1, 2], True), ([3, 4], True)])
    write_loops(source, [([5, 6], True)])
    assert "act_dumps_1.npz: skipped: the latest launch" in do_import(status=1)[1]
    run = tt.Reader(tmp_path / "run")
    assert [each.tolist() for each in run.series("Model.fwd")] == [[5, 6], [5, 6]]
    assert run.series("loss")[1].tolist() == [1, 2, 3, 4, 5, 6]


def test_calls_are_ordered_by_their_time_as_a_number(tmp_path, source, do_import):
    old, new = Summaries(source, "1.0", "1"), Summaries(source, 1.1, "2")
    for call, (ns, time) in enumerate([(999, "00:00:01"), (1000, "00:00:01.000001")]):
        old.add("old", 1, torch.tensor(call), ns)
        path = new.add("new", 1, torch.tensor(call))
        path.rename(path.with_name(f"1.2026-01-01T{time}.pt"))
    do_import()
    run = tt.Reader(tmp_path / "run")
    assert calls_at(run, "old", 1, "train") == calls_at(run, "new", 1, "train") == [0, 1]


@pytest.mark.parametrize("damage", ["cut short", "checksum"])
def test_an_event_file_is_read_up_to_its_damage(tmp_path, source, do_import, damage):
    summaries = Summaries(source, 1.1)
    summaries.add_scalars([("loss", 1, 1.0), ("loss", 2, 2.75)])
    if damage == "checksum":
        flip_a_bit(source, "*tfevents*", np.float32(2.75).tobytes())
    else:
        summaries.event_file.write_bytes(summaries.event_file.read_bytes()[:-9])
    counts, warnings = do_import(status=1)
    assert (counts, damage in warnings) == ((1, 0, 1), True)
