"""Records a small run with every kind of record, and writes down what it must contain.

    python - tests/conformance/runs/<a new name> < tests/conformance/make_run.py

Read from standard input, it leaves no path of its machine in the run.

What is expected comes from the inputs, never from reading the run. A stored run is never made
again or changed: a new kind of record gets a new one beside it.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

import tensortap as tt

DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
    complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
    float8_e8m0fnu float4_e2m1fn_x2""".split()  # noqa: SIM905
FORMATS = ["zstd", "bf16", "fp16", "mx8-e4m3"]
CONFIG = {
    "ring.size": "64KiB",
    "store.min_free": 0,
    "alerts.ignore": ["dtype/*", "loss"],
    "compression": [{"format": name, "param_filter": f"compressed/{name}"} for name in FORMATS],
    "selective_grad": {"init_method": "from_zeros"},
}
WHOLE = torch.arange(6.0).reshape(3, 2)
records = []


def as_hex(tensor):
    return bytes(tensor.contiguous().reshape(-1).view(torch.uint8).tolist()).hex()


def expect(name, tensor, kind="tensor", **fields):
    usual = {"mode": "train", "step": 0, "call": 0, "rank": 0, "attempt": 0}
    dtype = str(tensor.dtype).removeprefix("torch.")
    if kind == "tensor" and "bytes" not in fields:
        fields["bytes"] = as_hex(tensor)
    head = {"name": name, "kind": kind, "dtype": dtype, "shape": list(tensor.shape)}
    records.append(head | usual | fields)


def log(recorder, name, tensor, **fields):
    recorder.log(name, tensor, step=fields.get("step"))
    expect(name, tensor, **fields)


def record_tensors(recorder):
    random = np.random.default_rng(0)
    for name in DTYPES:
        dtype = getattr(torch, name)
        bits = random.integers(0, 2 if name == "bool" else 256, (2, 3 * dtype.itemsize), np.uint8)
        log(recorder, f"dtype/{name}", torch.from_numpy(bits).view(dtype))
    log(recorder, "empty", torch.zeros(0, 3))
    log(recorder, "../a name\n\x1b[0m\u00e9", torch.tensor(7))
    log(recorder, "fragments", torch.arange(2500, dtype=torch.int16))
    for call in range(2):
        log(recorder, "twice", torch.tensor([call, 5.0]), call=call)
    for name in FORMATS:  # small whole numbers, which every format holds exactly
        log(recorder, f"compressed/{name}", torch.arange(256.0) % 8, lossy=name != "zstd")
    noise = torch.from_numpy(random.standard_normal(600)).bfloat16()  # for the encoding `exponents`
    log(recorder, "compressed/zstd", noise, call=1)


def record_reductions():
    tensor = torch.tensor([[1, 0, -3], [np.nan, np.inf, 6]])
    tt.tap("reduced", tensor)
    finite = np.array([1, 0, -3, 6.0])
    counts = {"nan": 1, "posinf": 1, "neginf": 0}
    moments = {"min": -3, "max": 6, "mean": finite.mean(), "std": finite.std()}
    expect("act/reduced", tensor, "stats", stats={"count": 6, "zero": 1} | counts | moments)
    bins = [[-3, -2.875, 1], [0, 5e-324, 1], [1, 1.0625, 1], [6, 6.25, 1]]
    expect("act/reduced", tensor, "histogram", histogram=counts | {"bins": bins})

    sparse = torch.tensor([[0, 4.0], [3, 0], [0, 0]]).to_sparse()
    tt.tap("sparse", sparse)
    expect("act/sparse", sparse, bytes=as_hex(sparse.values()), indices=[0, 1, 1, 0])
    for name in ("norm/act/sparse", "norm/__all__"):
        expect(name, torch.tensor(5, dtype=torch.float64))


def record_summaries(recorder):
    tensor = torch.zeros(2, 9)  # wide enough for the summary to be compressed
    tensor[:, 0] = torch.tensor([3.0, -4])
    tt.tap("channels", tensor)
    rest = [0] * 8
    per_channel = {"count": [2] * 9, "max": [3, *rest], "min": [-4, *rest], "mean": [-0.5, *rest]}
    expect("per/act/channels", tensor, "axis_stats", summary=per_channel)
    expect("per/act/channels", tensor, "moments", summary={"absmean": [3.5, *rest]})
    expect("act/channels", tensor, "fingerprint", summary={"l2": [5]})
    log(recorder, "fingerprinted", tensor)
    for kind, cell, summary in [
        ("maximum", [7.0], {"value": [7]}),
        ("weighted_mean", [2.0, 3.0], {"value": [2]}),
        ("norm_ratio", [1.0, 4.0], {"ratio": [0.25]}),
    ]:
        recorder._session.site(b"act/ready").log_summary(kind, cell, 0)
        expect("act/ready", torch.zeros((), dtype=torch.float64), kind, summary=summary)


def record_gradient(recorder):
    """Under a mask, and twice, so that the second hides the first."""
    model = torch.nn.Linear(2, 2, bias=False)
    model.weight.data = torch.tensor([[1.0, 0], [0, 1]])
    recorder.attach(model)
    for _ in range(2):
        model(torch.tensor([2.0, 3])).sum().backward()
    mask = model.weight != 0
    expect("mask/grad/weight", mask)
    expect("grad/weight", model.weight.grad * mask, mask=as_hex(mask), lossy=True)


class Power(torch.nn.Module):
    def forward(self, x, exponent):
        return x**exponent


def record_call(recorder):
    """The bytes of `__call__/*` are checked by replaying them: only they hold the exponent."""
    model, x = Power(), torch.tensor([1.0, 2])
    recorder.attach(model)
    expect("input/__root__", x, step=1, attempt=1)
    expect("act/__root__", model(x, 3), step=1, attempt=1)


def record_shard(recorder, rank, rows, **fields):
    torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
    mesh = init_device_mesh("cpu", (2,))
    whole = DTensor.from_local(rows, mesh, [Shard(0)], shape=WHOLE.shape, stride=WHOLE.stride())
    recorder.log("sharded", whole, step=0)
    torch.distributed.destroy_process_group()
    expect("sharded", rows, rank=rank, **fields)


def main(folder):
    run = folder / "run"
    folder.mkdir(parents=True)
    listeners = [
        tt.TensorListener(["act/sparse", "grad/*"]),
        tt.StatsListener("act/reduced"),
        tt.StatsListener("act/channels", per=-1, extra="absmean"),
        tt.FingerprintListener("act/channels"),
        tt.HistogramListener("act/reduced"),
        tt.NormListener("act/sparse"),
    ]
    with tt.Recorder(run, listeners, config=CONFIG) as recorder:
        with recorder.step(0):
            record_tensors(recorder)
            record_reductions()
            record_summaries(recorder)
            record_gradient(recorder)
        with recorder.step(3, "validate"):
            log(recorder, "accuracy", torch.tensor(0.75), step=3, mode="validate")
        for step in range(4100):  # more than a chunk, and enough for a summary
            recorder.log("loss", step / 2, step=step)
        recorder.set("ring.on_full", "drop")
        recorder.log("too large", torch.zeros(100_000), step=9)

    os.environ.update(RANK="0", WORLD_SIZE="2")
    window = tt.WindowListener(["act/*", "input/*"], steps=2)
    with tt.Recorder(run, window, config=CONFIG) as recorder:
        log(recorder, "twice", torch.tensor([9.0]), step=0, attempt=1)
        record_shard(recorder, 0, WHOLE[:2], attempt=1)
        with recorder.step(1):
            record_call(recorder)
            recorder.trigger("to keep it")
            log(recorder, "diverged", torch.tensor(np.nan), step=1, attempt=1)

        os.environ.update(RANK="1")
        with tt.Recorder(run, config=CONFIG) as other:
            log(other, "twice", torch.tensor([-1.0]), step=0, rank=1)
            record_shard(other, 1, WHOLE[2:])

    expected = {
        "series": {"name": "loss", "steps": 4100, "slope": 0.5},
        "gaps": [{"name": "too large", "first_step": 9, "count": 1, "reason": "too_large"}],
        "alerts": [["nonfinite", "act/reduced", 0], ["nonfinite", "diverged", 1]],
        "whole": {"name": "sharded", "shape": list(WHOLE.shape), "bytes": as_hex(WHOLE)},
    }
    lines = ",\n".join(map(json.dumps, records))
    text = f'{json.dumps(expected)[:-1]},\n"records": [\n{lines}\n]}}\n'
    (folder / "expected.json").write_text(text)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
