"""`tensortap import` of files of arrays, each written by its own library."""

import h5py
import importing
import ml_dtypes
import numpy as np
import pytest
import torch
from command_line import NASTY_NAME, open_recorder
from importing import ROWS, MakesAFolder
from safetensors.numpy import save_file

import tensortap as tt

source, do_import = importing.source, importing.do_import  # fixtures


def save_h5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


SAVERS = {
    "npz": lambda path, arrays: np.savez(path, **arrays),
    "pt": lambda path, arrays: torch.save({k: torch.tensor(x) for k, x in arrays.items()}, path),
    "safetensors": lambda path, arrays: save_file(arrays, path),
    "h5": save_h5,
    "npy": lambda path, arrays: np.save(path, *arrays.values()),
}


def save(path, **arrays):
    if path.suffix == ".pt":
        pytest.importorskip("torch", minversion="2.6")
    path.parent.mkdir(parents=True, exist_ok=True)
    SAVERS[path.suffix[1:]](path, arrays)


def holds(run, name, steps, rows, **where):
    found = [run.load(name, step, **where).numpy() for step in steps]
    return run.steps(name, **where) == list(steps) and np.array_equal(found, rows)


@pytest.mark.parametrize(
    "path",
    [
        *(f"rank{{rank}}/act_step_{{step}}.{suffix}" for suffix in SAVERS),
        "checkpoint-{step}/Rank_{rank:02}/act.npy",
        "rank-{rank}/{step:06}.npz",
        "iter{step}.rank{rank}.pt",
    ],
)
def test_paths_give_the_step_and_the_rank(tmp_path, source, do_import, path):
    for rank in (0, 2):
        for step in (1, 2, 10):
            save(source / path.format(rank=rank, step=step), act=ROWS[step % 7] + rank)
    assert do_import() == ((6, 0, 0), "")
    run = tt.Reader(tmp_path / "run")
    assert all(holds(run, "act", [1, 2, 10], ROWS[[1, 2, 3]] + r, rank=r) for r in (0, 2))
    assert run.series("act", "max", rank=0)[0].tolist() == [1, 2, 10]


@pytest.mark.parametrize("suffix", SAVERS)
def test_a_shared_first_dimension_is_steps_with_a_note(tmp_path, source, do_import, suffix):
    save(source / f"act.{suffix}", act=ROWS)
    assert "--layout" in do_import()[1]
    assert holds(tt.Reader(tmp_path / "run"), "act", range(7), ROWS)


@pytest.mark.parametrize(
    ("name", "other", "options", "step"),
    [
        ("dump.npz", {"y": ROWS[:5]}, [], 0),
        ("dump.npz", {}, ["--layout", "snapshot", "--first-step", "4"], 4),
        ("dump_v2_30.npz", {}, ["--layout", "per-step"], 30),
        ("dump.npz", {"step": 12}, [], 12),
        ("model.safetensors", {"fc.weight": ROWS}, [], 0),
    ],
)
def test_other_arrays_are_never_cut(tmp_path, source, do_import, name, other, options, step):
    save(source / name, x=ROWS, **other)
    assert do_import(*options, path=source / name)[1] == ""
    assert holds(tt.Reader(tmp_path / "run"), "x", [step], [ROWS])


def test_a_stack_begins_at_the_step_in_its_name(tmp_path, source, do_import):
    save(source / "step_10.npz", x=ROWS[:3])
    save(source / "step_13.npz", x=ROWS[3:], y=ROWS[:1])
    assert do_import("--layout", "stack") == ((8, 0, 0), "")
    assert holds(tt.Reader(tmp_path / "run"), "x", range(10, 17), ROWS)


def test_no_file_hides_another(tmp_path, source, do_import):
    save(source / "query_step1.npz", x=ROWS[0], only=ROWS[0])
    save(source / "key_step1.npz", x=ROWS[1])
    save(source / "key_step1.pt", x=ROWS[2])
    assert "key_step1.npz has the same names" in do_import(status=1)[1]
    run = tt.Reader(tmp_path / "run")
    assert run.names() == ["key/x", "only", "query/x"]
    assert holds(run, "key/x", [1], ROWS[1:2]) and holds(run, "query/x", [1], ROWS[:1])


@pytest.mark.needs_torch("2.8")
def test_a_checkpoint_is_flattened_and_runs_no_code(tmp_path, source, do_import):
    weight = torch.from_numpy(ROWS[0]).bfloat16().t()
    saved = {"model": {"fc.weight": weight}, "layers": [ROWS[1], None], "betas": (0.5, 0.25)}
    torch.save(saved | {"global_step": 3}, source / "last.pth")
    torch.save({"x": weight, "config": MakesAFolder(tmp_path / "made")}, source / "code.pt")
    torch.save(np.array([MakesAFolder(tmp_path / "made")]), source / "objects.pt")
    np.save(source / "objects.npy", np.array([MakesAFolder(tmp_path / "made")]))
    counts, warnings = do_import(status=1)
    assert (counts, (tmp_path / "made").exists()) == ((4, 0, 3), False)
    assert "Python object" in warnings and "damaged" not in warnings
    run = tt.Reader(tmp_path / "run")
    assert torch.equal(run.load("model/fc.weight", 3).tensor, weight)
    assert holds(run, "layers/0", [3], ROWS[1:2]) and holds(run, "betas", [3], [[0.5, 0.25]])


def test_no_checkpoint_is_given_to_a_pytorch_that_could_run_it(source, do_import, monkeypatch):
    torch.save(torch.ones(2), source / "x.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    save(source / "y.npy", y=ROWS[0])
    counts, warnings = do_import(status=1)
    assert counts == (2, 0, 1) and "Upgrade PyTorch" in warnings


def test_numpy_files_of_small_floats(tmp_path, source, do_import):
    wide, narrow = ROWS.astype(ml_dtypes.bfloat16), ROWS.astype(ml_dtypes.float8_e4m3fn)
    save(source / "step0.npz", wide=wide, narrow=narrow, __metadata__='{"model": "gpt"}')
    counts, warnings = do_import(status=1)
    assert (counts, "which 8-bit type" in warnings, "damaged" in warnings) == (
        (1, 0, 2),
        True,
        False,
    )
    record = tt.Reader(tmp_path / "run").load("wide", 0)
    assert (record.dtype, record.numpy().tobytes()) == ("bfloat16", wide.tobytes())


def test_every_file_that_is_passed_over_is_named(tmp_path, source, do_import):
    save(source / "step1.npz", x=ROWS)
    (source / "logs").mkdir()
    (source / "logs/run.log").touch()
    (source / "loop").symlink_to(source)
    open_recorder(source / "a run").close()
    counts, warnings = do_import()
    assert counts == (1, 0, 2)
    assert all(f"{source / name}: skipped" in warnings for name in ("logs/run.log", "a run"))
    save(source / "no_number.npz", x=ROWS)
    (source / "cut.h5").write_bytes(b"\x89HDF")
    (source / "gone.pt").symlink_to("nowhere")
    assert do_import("--layout", "per-step", status=1)[0] == (0, 1, 5)


def test_the_run_may_be_the_folder_that_is_read(tmp_path, do_import):
    save(tmp_path / "run/rank-0/step1.npz", x=ROWS)
    assert do_import(path=tmp_path / "run") == ((1, 0, 0), "")
    assert do_import(path=tmp_path / "run") == ((0, 1, 0), "")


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
    np.savez(source / "x.npz", x=ROWS, y=ROWS)
    with open_recorder(tmp_path / "run"):
        assert "is being recorded" in do_import(status=2)[1]
    assert do_import()[0] == (14, 0, 0)
