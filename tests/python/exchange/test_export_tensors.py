"""Exports of whole tensors, read back by h5py and by safetensors."""

import json
import random
from urllib.parse import unquote

import h5py
import numpy as np
import pytest
import torch
from export_runs import (
    DEEP,
    DTYPES,
    GRADIENT,
    LOSSES,
    ODD_NAMES,
    SPARSE,
    STEPS,
    VALUES,
    WILD,
    awkward_run,
    export,
    sample,
)
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.torch import load_file

from tensortap._exchange.exporting import safetensors_export
from tensortap._exchange.exporting.hdf5_export import path_of


@pytest.fixture(scope="module")
def h5(tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "any name"
    assert export(awkward_run(), out, "--format", "hdf5") == 0
    with h5py.File(out) as file:
        yield file


@pytest.fixture(scope="module")
def safetensors_path(tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "run.safetensors"
    assert export(awkward_run(), out) == 0
    return out


@pytest.fixture(params=["hdf5", "safetensors"])
def read(request, h5, safetensors_path):
    """Gives a name's `values`, `steps`, `calls` or `lossy`, or the tensor in one row."""
    tensors = load_file(safetensors_path)

    def from_safetensors(name, what="values", label=None):
        key = (f"@{label}/" if label else "") + name + ("" if what == "values" else f"@{what}")
        return tensors[key].numpy()

    def from_hdf5(name, what="values", label=""):
        group = h5[f"{label}/tensors/{name}"]
        if what in ("calls", "lossy"):
            return group["records"][what.removesuffix("s")]
        return np.asarray(group[what if isinstance(what, str) else f"values/{what}"][()])

    return from_hdf5 if request.param == "hdf5" else from_safetensors


def test_tensors_are_stacked_with_their_steps(read):
    assert_array_equal(read("x"), VALUES, strict=True)
    assert read("x", "steps").tolist() == STEPS
    assert_array_equal(read("loss"), LOSSES, strict=True)
    assert_array_equal(read("wild"), [WILD])


def test_tensors_whose_shape_or_dtype_varies_stand_alone(read):
    assert [read("growing", row).tolist() for row in range(3)] == [[], [0], [0, 1]]
    assert read("growing", "steps").tolist() == STEPS
    assert_array_equal(read("retyped", 0), np.int8(1), strict=True)
    assert_array_equal(read("retyped", 1), 2.5, strict=True)
    assert read("retyped", "steps").tolist() == [0, 0]
    assert read("retyped", "calls").tolist() == [0, 1]
    assert read("deep", 0).ravel().tolist() == [1, 2]


def test_modes_ranks_and_attempts_stay_apart(read):
    labels = ("validate.rank0", "%3D%2E%2E%2Fval.rank0", "train.rank3")
    assert [read("loss", label=label).tolist() for label in labels] == [[7], [8], [9]]
    assert (read("attempt").tolist(), read("attempt", "steps").tolist()) == ([0, 1], [0, 10])


def test_sparse_and_masked_gradients_are_dense(read):
    assert_array_equal(read("sparse"), [SPARSE])
    mask = read("mask/grad/weight")
    assert mask.sum() == 4
    assert_array_equal(read("grad/weight"), GRADIENT * mask)
    assert (read("grad/weight", "lossy").tolist(), read("x", "lossy").any()) == ([True], False)


def test_hdf5_holds_every_dtype_exactly(h5):
    for dtype in DTYPES:
        values = h5[f"/tensors/dtype/{dtype}/values"]
        expected = [1, 1, 1] if dtype == "bool" else [1, 2j if "complex" in dtype else 2, 4]
        assert (values.attrs["dtype"], values[:].tolist()) == (dtype, [expected])
        assert values.dtype.name in (dtype, "float32", "complex64") or "float4" in dtype
    assert tuple(h5["/tensors/deep/values/0"].attrs["shape"]) == DEEP


def test_hdf5_has_tables_of_statistics_and_bins(h5):
    stats = h5["/stats/act/fc/values"][:]
    assert stats[["step", "call"]].tolist() == [(step, call) for step in STEPS for call in (0, 1)]
    assert_array_equal(stats["max"], VALUES.max(axis=2).ravel())
    bins = h5["/histograms/act/fc/values"][:]
    bins = bins[(bins["step"] == 10) & (bins["call"] == 1)]
    assert bins["count"].tolist() == [1, 1, 1]
    assert all((bins["low"] <= np.sort(VALUES[1, 1])) & (np.sort(VALUES[1, 1]) < bins["high"]))
    assert dict(h5.attrs) == {"format": "tensortap", "version": 1, "mode": "train", "rank": 0}


def test_hdf5_gives_every_odd_name_a_group_of_its_own(h5):
    paths = []
    h5["tensors"].visit(paths.append)
    groups = {unquote(path[:-6]): path[:-6] for path in paths if path.endswith("/steps")}
    found = [h5[f"tensors/{groups[name]}/values"][0] for name in ODD_NAMES]
    assert found == list(range(len(ODD_NAMES)))

    draw = random.Random(0)
    for _ in range(2000):
        letters = [*"/./%7\0é\n", "..", "values", "steps", "records", "payloads"]
        name = "".join(draw.choices(letters, k=draw.randint(1, 6)))
        first, *others = path_of(name).split("/")
        assert unquote(path_of(name)) == name and path_of(name).isprintable()
        assert not {first, *others} & {"", ".", ".."}
        assert not set(others) & {"values", "steps", "records", "payloads"}


def test_safetensors_keeps_dtypes_bits_and_names(safetensors_path):
    with safe_open(safetensors_path, "pt") as file:
        converted = json.loads(file.metadata()["recorded_dtypes"])
        for dtype in DTYPES:
            key, expected = f"dtype/{dtype}", sample(dtype)
            if dtype == "complex32":
                expected = expected.to(torch.complex64)
            elif dtype == "complex128":
                expected = torch.view_as_real(expected)
            elif dtype == "float4_e2m1fn_x2":
                expected = expected.view(torch.uint8)
            tensor = file.get_tensor(key)
            assert (tensor.dtype, tensor.shape) == (expected.dtype, (1, *expected.shape))
            assert tensor[0].view(torch.uint8).equal(expected.view(torch.uint8))
            assert f"torch.{converted.get(key, dtype)}" == str(sample(dtype).dtype)
            assert (key in converted) == (tensor.dtype != sample(dtype).dtype)
        assert_array_equal(file.get_slice("x")[1], VALUES[1])
        keys = {unquote(key): key for key in file.keys() if "@" not in key}  # noqa: SIM118
        found = [file.get_tensor(keys[name]).item() for name in ODD_NAMES]
        assert found == list(range(len(ODD_NAMES)))


def test_safetensors_refuses_a_header_that_no_reader_takes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(safetensors_export, "_LONGEST_HEADER", 300)
    assert export(awkward_run(), tmp_path / "x.safetensors", "--names", "growing") == 2
    assert "more tensors than a safetensors header can list" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_stack_of_several_blocks_is_copied_whole(record, run_path, tmp_path):
    rows = np.random.default_rng(0).integers(256, size=(5, 400_000), dtype=np.uint8)
    with record() as recorder:
        for step, row in enumerate(rows):
            recorder.log("x", row, step=step)
    assert export(run_path, tmp_path / "x.h5") == export(run_path, tmp_path / "x.safetensors") == 0
    with h5py.File(tmp_path / "x.h5") as file:
        assert np.array_equal(file["/tensors/x/values"], rows)
    assert np.array_equal(load_file(tmp_path / "x.safetensors")["x"].numpy(), rows)
