"""What every export format does with filters, damage, interruptions and an OUT that exists."""

import json
import os
import shutil
import signal
import sys

import h5py
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from command_line import flip_a_bit
from export_runs import VALUES, awkward_run, export
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tensortap._exchange.exporting import selection


def hdf5_steps(path):
    with h5py.File(path) as file:
        return file["/tensors/x/steps"][:].tolist()


def event_steps(path):
    return [point.step for point in EventAccumulator(str(path)).Reload().Scalars("x@absmax")]


STEPS_OF_X = {
    "npz": lambda path: np.load(path / "train.rank0.000000.npz")["x@steps"].tolist(),
    "hdf5": hdf5_steps,
    "safetensors": lambda path: load_file(path)["x@steps"].tolist(),
    "parquet": lambda path: pyarrow.parquet.read_table(path)["step"].to_pylist(),
    "csv": lambda path: pyarrow.csv.read_csv(path)["step"].to_pylist(),
    "tensorboard": event_steps,
}
every_format = pytest.mark.parametrize("name", STEPS_OF_X)
and_follow = pytest.mark.parametrize("how", [*STEPS_OF_X, "tensorboard --follow"])


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def damaged_run(tmp_path_factory):
    copy = shutil.copytree(awkward_run(), tmp_path_factory.mktemp("damaged") / "run")
    flip_a_bit(copy, "*.h5", VALUES[1].tobytes())
    return copy


@and_follow
def test_filters_apply(tmp_path, capsys, how):
    filters = ["--names", "x", "none", "--start", 1, "--stop", 20, "--mode", "train", "--rank", 0]
    name, *follow = how.split()
    assert (
        export(awkward_run(), tmp_path / "out", "--format", name, *follow, *filters, "--json") == 0
    )
    assert STEPS_OF_X[name](tmp_path / "out") == [10]
    files = list(map(str, files_in(tmp_path)))
    assert json.loads(capsys.readouterr().out) == {"files": files, "records": 1, "skipped": 0}


@and_follow
def test_a_damaged_record_is_skipped_and_counted(damaged_run, tmp_path, capsys, how):
    name, *follow = how.split()
    assert export(damaged_run, tmp_path / "out", "--format", name, *follow, "--names", "x") == 1
    assert "(1 skipped for damage)" in capsys.readouterr().out
    assert STEPS_OF_X[name](tmp_path / "out") == [0, 20]


def test_an_empty_run_writes_nothing(record, run_path, tmp_path, capsys):
    record().close()
    for name in STEPS_OF_X:
        assert export(run_path, tmp_path / "out", "--format", name) == 2
        assert "nothing to export" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [run_path]
    assert export(run_path, tmp_path / "out", "--format", "tensorboard", "--follow") == 0
    assert "Wrote 0 records" in capsys.readouterr().out


@every_format
def test_an_earlier_export_stays_until_a_whole_one_replaces_it(tmp_path, capsys, monkeypatch, name):
    command = [awkward_run(), tmp_path / "out", "--format", name, "--names", "x"]
    assert export(*command) == 0
    earlier = files_in(tmp_path)
    assert export(*command) == 2
    assert "--overwrite" in capsys.readouterr().err

    def fail_late(self, part, *arguments, **keywords):
        if part.mode == "validate":  # after whole files for the other modes
            raise OSError("the disk has gone")
        return tables(self, part, *arguments, **keywords)

    tables = selection.Selection.tables
    monkeypatch.setattr(selection.Selection, "tables", fail_late)
    assert export(*command, "loss", "--overwrite") == 2
    assert "the disk has gone" in capsys.readouterr().err
    assert files_in(tmp_path) == earlier

    assert export(*command, "--start", 20, "--overwrite") == 0
    assert (STEPS_OF_X[name](tmp_path / "out"), len(files_in(tmp_path))) == ([20], 1)


@every_format
def test_the_wrong_sort_of_out_is_never_replaced(tmp_path, capsys, name):
    os.mkfifo(tmp_path / "pipe")
    outs = [tmp_path / "pipe"] if name in ("npz", "tensorboard") else [tmp_path / "pipe", tmp_path]
    for out in outs:
        assert export(awkward_run(), out, "--format", name, "--names", "x", "--overwrite") == 2
        assert "folder" in capsys.readouterr().err
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_file_that_looks_whole(run_script, tmp_path, number):
    result = run_script(f"""
        import signal
        from tensortap._commands import run_command
        from tensortap import _terminal as terminal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        terminal.Progress.advance = lambda *_: signal.raise_signal({number})
        run_command("export", [{str(awkward_run())!r}, {str(tmp_path / "x.csv")!r}])
    """)
    assert result.returncode == -number
    left = [path.suffix for path in tmp_path.iterdir()]
    assert left == ([".part"] if number == signal.SIGKILL else [])


def test_a_full_disk_is_one_line_and_leaves_nothing(run_script, tmp_path):
    result = run_script(f"""
        import resource
        from tensortap._commands import run_command

        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        for name in {list(STEPS_OF_X)}:
            arguments = [{str(awkward_run())!r}, {str(tmp_path)!r} + "/" + name, "--format", name]
            assert run_command("export", [*arguments, "--kind", "tensor"]) == 2
    """)
    assert result.returncode == 0, result.stderr
    assert ["File too large" in line for line in result.stderr.splitlines()] == [True] * 6
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("hdf5", "h5py"),
        ("parquet", "pyarrow"),
        ("tensorboard", "tensorboard"),
        ("tensorboard", "google-crc32c"),
        ("wandb", "wandb"),
    ],
)
def test_a_missing_library_is_named(tmp_path, capsys, monkeypatch, name, library):
    package = library.replace("-", "_")
    for module in {package, *sys.modules}:
        if module.partition(".")[0] == package:
            monkeypatch.setitem(sys.modules, module, None)
        elif module.startswith("tensortap.") and module.endswith((f"{name}_export", "event_files")):
            monkeypatch.delitem(sys.modules, module)
    assert export(awkward_run(), tmp_path / "out", "--format", name) == 2
    assert f"Run `pip install {library}`" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
