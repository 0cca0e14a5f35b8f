"""One run with every awkward case in it, for the tests of each export format."""

import functools
import json
import os
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from command_line import NASTY_NAME, open_recorder

import tensortap as tt
from tensortap._commands import run_command
from tensortap._exchange.importing.destination import Destination
from tensortap._exchange.importing.source import Item, as_bytes

VALUES = np.random.default_rng(0).standard_normal((3, 2, 3)).astype(np.float32)
STEPS = [0, 10, 20]
LOSSES = [0.1, np.nan, -np.inf]
WILD = np.array([np.nan, np.inf, -np.inf, 0, 3], np.float32)
GRADIENT = np.arange(1, 9, dtype=np.float32).reshape(2, 4)
SPARSE = np.array([[0, 0], [3, 4], [0, 0]], np.float32)
DEEP = (1,) * 32 + (2,)
META = {"lr": 0.1, "model": {"layers": 2}}
ODD_MODE = "=../val"
FORMULAS = ("=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1", "a;=1", '"=1', "a,=1")
ODD_NAMES = (
    *FORMULAS,
    *(NASTY_NAME, "../up", "/root", "a//b", "end/", ".", "a/./b", "a\0b", "50%41", "é" * 300),
    *("values", "x/values", "x/steps", "x/records", "x/values/0", "x/child", "x/%76alues"),
    *("x@steps", "x@0", "x@mean", "x%40mean", "x/mean", "@validate.rank0/loss"),
)
DTYPES = [
    dtype
    for dtype in """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32
    float64 complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2
    float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2""".split()  # noqa: SIM905
    if hasattr(torch, dtype)
]


def sample(dtype):
    """1, 2 and 4, but for booleans and float4."""
    if dtype == "float4_e2m1fn_x2":
        return torch.tensor([1, 2, 4], dtype=torch.uint8).view(getattr(torch, dtype))
    values = torch.tensor([1, 2j, 4] if "complex" in dtype else [1.0, 2.0, 4.0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that complex32 is experimental
        return values.to(getattr(torch, dtype))


def export(*arguments):
    """In this process, which is quicker."""
    return run_command("export", list(map(str, arguments)))


def _record_odd_cases(recorder):
    for dtype in DTYPES:
        recorder.log(f"dtype/{dtype}", sample(dtype))
        recorder.log(f"one/{dtype}", sample(dtype)[2])
    for number, name in enumerate(ODD_NAMES):
        recorder.log(name, number)
    recorder.log("retyped", np.int8(1))
    recorder.log("retyped", 2.5)
    recorder.log("sparse", torch.from_numpy(SPARSE).to_sparse(1))
    recorder.log("deep", np.array([1, 2]).reshape(DEEP))
    recorder.log("wild", WILD)
    recorder.log("huge", np.array([-1.0, 1.0]) * np.finfo(np.float64).max)
    tt.tap("nan", torch.tensor([np.nan, np.nan]))


def _record(path):
    listeners = [tt.StatsListener("act/*"), tt.HistogramListener("act/*")]
    model = torch.nn.Linear(4, 2, bias=False)
    masked = {"selective_grad": {"fraction": 0.5}}
    with open_recorder(path, [*listeners, tt.TensorListener("grad/*")], masked) as recorder:
        for step, values, loss in zip(STEPS, VALUES, LOSSES, strict=True):
            with recorder.step(step):
                recorder.log("x", values)
                recorder.log("loss", loss)
                recorder.log("growing", np.arange(step // 10))
                recorder.log("attempt", 0)
                for row in values:
                    tt.tap("fc", torch.from_numpy(row))
                if step == 0:
                    _record_odd_cases(recorder)
        recorder.attach(model)
        with recorder.step(20):
            (model.weight * torch.from_numpy(GRADIENT)).sum().backward()
        for mode, loss in (("validate", 7.0), (ODD_MODE, 8.0)):
            with recorder.step(20, mode=mode):
                recorder.log("loss", loss)
    with Destination(path) as run:
        one = as_bytes(np.int64(1))
        run.add(Item("attempt", "train", 0, 10, "int64", (), one, meta=json.dumps(META)), "")
    with mock.patch.dict(os.environ, RANK="3"), open_recorder(path) as recorder:
        recorder.log("loss", 9.0, step=0)


@functools.cache
def _recorded():
    folder = tempfile.TemporaryDirectory()  # removed at exit
    with pytest.warns(tt.CaptureWarning, match="matched nothing"):  # the model is attached late
        _record(Path(folder.name))
    return folder


def awkward_run():
    pytest.importorskip("numpy", minversion="2")  # for more than 32 dimensions
    return Path(_recorded().name)
