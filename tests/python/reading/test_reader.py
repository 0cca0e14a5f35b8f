"""The Python Reader, on runs from the real Recorder."""

import dataclasses
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from datetime import datetime, timezone

import numpy as np
import pytest
import torch
from command_line import NASTY_NAME, flip_a_bit, open_recorder

import tensortap as tt

DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
float8_e8m0fnu float4_e2m1fn_x2""".split()  # noqa: SIM905
DTYPES = [name for name in DTYPES if hasattr(torch, name)]
VALUES = np.array([3, -4, 0, np.nan, np.inf, 0.5], np.float32)

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")


def random_bits(dtype):
    size = getattr(torch, dtype).itemsize
    bits = np.random.default_rng(0).integers(2 if dtype == "bool" else 256, size=(2, 3 * size))
    return bits.astype(np.uint8)


def sparse_tensor():
    return torch.sparse_coo_tensor(
        [[4, 1, 4]], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], (6, 2), check_invariants=True
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    listeners = [tt.StatsListener("*x"), tt.HistogramListener("*x"), tt.TensorListener("*sparse")]
    with open_recorder(path, listeners) as recorder:
        with recorder.step(0):
            for dtype in DTYPES:
                tensor = torch.from_numpy(random_bits(dtype)).view(getattr(torch, dtype))
                recorder.log(f"dtype/{dtype}", tensor)
            recorder.log("empty", np.zeros((0, 3), np.float64))
            recorder.log("twice", 1)
            recorder.log("twice", 2)
            recorder.log(NASTY_NAME, VALUES)
        for step in range(4):
            with recorder.step(step):
                recorder.log("loss", 1 / (step + 1))
                tt.tap("sparse", sparse_tensor())
                tt.tap("x", torch.from_numpy(VALUES * (step + 1)))
        with recorder.step(3, mode="validate"):
            recorder.log("loss", 9.0)
    return tt.Reader(path)


def test_lists(run):
    assert run.names("[al]*") == ["act/sparse", "act/x", "loss"]
    assert run.names(kind="histogram") == ["act/x"]
    assert run.names(mode="validate") == ["loss"]
    assert run.steps("loss") == [0, 1, 2, 3]
    assert run.steps("loss", start=1, stop=np.int64(3)) == [1, 2]
    assert run.steps("act/x", kind="tensor") == run.steps("unknown") == []
    assert run.modes() == ["train", "validate"]
    assert run.ranks() == [0]


def test_a_record_says_what_it_is(run):
    record = run.load("loss", 3, mode="validate")
    identity = record.name, record.kind, record.step, record.mode, record.rank, record.attempt
    assert identity == ("loss", "tensor", 3, "validate", 0, 0)
    assert (record.shape, record.lossy, record.stats, record.histogram) == ((), False, None, None)
    assert record.numpy() == record.tensor.item() == 9
    assert record.seq > run.load("loss", 3).seq
    assert 0 <= (datetime.now(timezone.utc) - record.utctime).total_seconds() < 3600
    assert record.utctime.microsecond == record.ns_since_epoch // 1000 % 10**6


def test_load_gives_the_latest_or_all_or_none(run):
    assert run.load("twice", 0).numpy() == 2
    assert run.load("twice", 0, call=0).numpy() == 1
    assert [record.call for record in run.load("twice", 0, latest_only=False)] == [0, 1]
    assert run.load("twice", 1) is run.load("twice", 1, latest_only=False) is None
    assert run.stats("twice", 1) is run.histogram("twice", 1) is None


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_keeps_its_bits_in_one_copy(run, dtype):
    record = run.load(f"dtype/{dtype}", 0)
    tensor, array = record.tensor, record.numpy()
    assert (record.dtype, record.shape) == (dtype, (2, 3))
    assert (tensor.dtype, tensor.shape, array.shape) == (getattr(torch, dtype), (2, 3), (2, 3))
    assert array.dtype.name == dtype or dtype in ("complex32", "float4_e2m1fn_x2")
    assert tensor.data_ptr() == array.ctypes.data == record.numpy().ctypes.data
    del record
    gc.collect()
    assert array.tobytes() == random_bits(dtype).tobytes()


def test_changing_an_array_leaves_the_run_alone(run):
    run.load("dtype/int8", 0).numpy()[:] = 0
    assert run.load("dtype/int8", 0).numpy().tobytes() == random_bits("int8").tobytes()


def test_an_empty_tensor_keeps_its_shape(run):
    record = run.load("empty", 0)
    assert record.numpy().shape == record.tensor.shape == (0, 3)
    assert record.tensor.dtype == torch.float64


def test_a_sparse_tensor_comes_back_sparse(run):
    record = run.load("act/sparse", 0)
    assert record.tensor.is_sparse
    assert record.tensor.indices().tolist() == [[1, 4]]
    assert torch.equal(record.tensor.to_dense(), sparse_tensor().to_dense())
    assert np.array_equal(record.numpy(), sparse_tensor().to_dense().numpy())


def test_statistics_agree_with_numpy(run):
    finite = VALUES[np.isfinite(VALUES)].astype(np.float64) * 2
    expected = {"count": 6, "nan": 1, "posinf": 1, "neginf": 0, "zero": 1, "min": -8, "max": 6}
    expected |= {"absmax": 8, "mean": finite.mean(), "std": finite.std()}
    expected |= {"rms": np.sqrt(np.mean(finite**2)), "l2": np.linalg.norm(finite)}
    assert dataclasses.asdict(run.stats("act/x", 1, rank="all")) == pytest.approx(expected)


def test_a_histogram_agrees_with_numpy(run):
    histogram = run.histogram("act/x", 0)
    assert (histogram.counts.sum(), histogram.nan, histogram.posinf) == (4, 1, 1)
    assert len(histogram.edges) == len(histogram.counts) + 1
    assert histogram.quantile([0, 1]) == pytest.approx([-4, 3], rel=0.3)
    assert histogram.quantile(1) == histogram.quantile([1])[0]
    with pytest.raises(tt.BadValueError):
        histogram.quantile(50)


def test_series(run):
    steps, values = run.series("loss")
    assert (steps.dtype, values.dtype) == (np.int64, np.float64)
    assert (steps.tolist(), values.tolist()) == ([0, 1, 2, 3], [1, 1 / 2, 1 / 3, 1 / 4])
    assert run.series("act/x", "absmax", 1, 3)[1].tolist() == [8, 12]
    assert run.series("unknown")[0].shape == (0,)


def test_records_of_other_kinds_carry_their_contents(run):
    first = {each.kind: each for each in run.follow("act/x", from_start=True) if each.step == 0}
    assert first["stats"].stats == run.stats("act/x", 0)
    assert first["stats"].shape == (6,)
    assert first["histogram"].histogram.counts.sum() == 4
    with pytest.raises(tt.Error, match="holds no tensor"):
        first["stats"].numpy()


def test_status_and_gaps(tmp_path):
    config = {"ring.size": "64KiB", "ring.on_full": "drop"}
    with pytest.warns(tt.CaptureWarning), open_recorder(tmp_path, config=config) as recorder:
        recorder.log("small", 1, step=0)
        recorder.log("large", np.zeros(100_000), step=7)
        recorder.flush()
        run = tt.Reader(tmp_path)
        (rank,) = run.status().ranks
        assert (rank.state, rank.trainer_pid) == ("running", os.getpid())
        assert rank.writer_pid not in (None, os.getpid())
    status = run.status()
    assert (status.state, status.attempted, status.stored, status.dropped) == ("finished", 2, 1, 1)
    assert status.losses == {"too_large": 1}
    assert run.gaps() == [tt.Gap("large", "tensor", "train", 7, 7, 1, "too_large", 0, 0)]
    assert run.gaps("small") == []


def test_new_counts_from_the_call_and_ends_with_the_run(tmp_path):
    with open_recorder(tmp_path) as recorder:
        recorder.log("n", 0, step=0)
        recorder.flush()
        new = tt.Reader(tmp_path).follow()
        everything = tt.Reader(tmp_path).follow(from_start=True)
        recorder.log("n", 1, step=1)
    assert [record.step for record in new] == [1]
    assert [record.step for record in everything] == [0, 1]


def test_following_goes_on_after_a_timeout_and_after_ctrl_c(tmp_path):
    with open_recorder(tmp_path) as recorder:
        impatient = tt.Reader(tmp_path).follow(timeout=0.01)
        patient = tt.Reader(tmp_path).follow()
        assert list(impatient) == []
        interrupt = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            interrupt.start()
            next(patient)
        signal.signal(signal.SIGINT, handler)
        recorder.log("n", 1, step=5)
        recorder.flush()
        assert next(impatient).step == next(patient).step == 5


def test_other_threads_run_during_a_read(run):
    """With no time slices, the main thread gets a turn only if the reader gives up the GIL."""
    stop = threading.Event()
    deadline = time.monotonic() + 30

    def read():
        while not stop.is_set() and time.monotonic() < deadline:
            run.stats("act/x", 0)

    thread = threading.Thread(target=read)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        assert time.monotonic() < deadline
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        thread.join()


def test_damage_raises_and_following_goes_on(tmp_path):
    values = np.random.default_rng(0).random((3, 8))
    with open_recorder(tmp_path) as recorder:
        for step, row in enumerate(values):
            recorder.log("x", row, step=step)
    flip_a_bit(tmp_path, "*.h5", values[1].tobytes())
    run = tt.Reader(tmp_path)
    with pytest.raises(tt.DamageError):
        run.load("x", 1)
    records = run.follow(from_start=True)
    assert next(records).step == 0
    with pytest.raises(tt.DamageError):
        next(records)
    assert [record.step for record in records] == [2]


def test_a_pickled_reader_reads_elsewhere_without_torch(run, tmp_path, monkeypatch):
    monkeypatch.chdir(run.path.parent)
    script = """
import pickle, sys
run = pickle.load(sys.stdin.buffer)
record = run.load("dtype/bfloat16", 0)
record.numpy()
assert "torch" not in sys.modules
pickle.dump((record, run.status()), sys.stdout.buffer)
"""
    reader = pickle.dumps(tt.Reader(run.path.name))
    output = subprocess.check_output([sys.executable, "-c", script], input=reader, cwd=tmp_path)
    record, status = pickle.loads(output)
    assert record.numpy().tobytes() == random_bits("bfloat16").tobytes()
    assert status == run.status()


def test_reprs_are_short_and_inert(run):
    record = run.load(NASTY_NAME, 0)
    assert record.name == NASTY_NAME
    assert repr(run.load("twice", 0)) == "Record('twice', step=0, tensor of int64[], call=1)"
    status = run.status()
    for value in (record, status, *status.ranks, run.stats("act/x", 0), run.histogram("act/x", 0)):
        assert repr(value).isprintable()
        assert len(repr(value)) <= 100


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda run: run.load(0, "loss"), TypeError, "name must be a str, not int"),
        (lambda run: run.load("loss", 1.0), TypeError, "step must be an integer, not float"),
        (lambda run: run.load("loss", 2**63), tt.BadValueError, "step is 9223372036854775808"),
        (lambda run: run.load("loss", 0, rank=-1), tt.BadValueError, "rank is -1"),
        (lambda run: run.load("loss", 0, rank="any"), tt.BadValueError, "or 'all'"),
        (lambda run: run.load("loss", 0, call=-1), tt.BadValueError, "call is -1"),
        (lambda run: run.names(["a", "b"]), TypeError, "pattern must be a str, not list"),
        (lambda run: run.names(kind="stat"), tt.BadValueError, "'stats'"),
        (lambda run: run.series("act/x", "norm"), tt.BadValueError, "l2"),
        (lambda run: run.follow(timeout=float("nan")), tt.BadValueError, "timeout is nan"),
        (lambda run: run.follow(timeout="1s"), TypeError, "number of seconds"),
        (lambda run: tt.Reader(None), TypeError, "path must be"),
        (lambda run: tt.Reader(""), tt.BadValueError, "no path"),
        (lambda run: tt.Reader(run.path / "nothing"), tt.NoRunError, "nothing"),
    ],
)
def test_wrong_arguments_are_named(run, call, error, message):
    with pytest.raises(error, match=message):
        call(run)
