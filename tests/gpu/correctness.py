"""Each check takes a Trial, and raises if capture on the device is wrong."""

import math
import warnings
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch
from references import assert_same_bits, assert_statistics
from torch import nn
from torch.utils import checkpoint

import tensortap as tt
from tensortap._torch.gpu import devices, summaries


class Trial:
    """One check under one choice of settings."""

    def __init__(self, gpu, folder, settings):
        self.gpu, self.cuda, self.settings = gpu, gpu.cuda, settings
        self._folder, self._runs = folder, 0

    @contextmanager
    def recorder(self, listeners, *, warns=None, watch=None, **config):
        """Fails on any loss or warning, unless one `warns`. Afterwards `self.run` reads it."""
        self._runs += 1
        path = self._folder / str(self._runs)
        config = {"ring.size": "8MiB", "store.min_free": 0, **self.settings, **config}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", tt.CaptureWarning)
            if watch:
                opened = tt.watch(*watch, path, listeners, config=config)
            else:
                opened = tt.Recorder(path, listeners, config=config)
            with opened as recorder:
                yield recorder
        self.run = tt.Reader(path)
        told = [str(each.message) for each in caught if each.category is tt.CaptureWarning]
        # Some machines do not pin shared memory, and a slow disk is no fault.
        told = [text for text in told if "not pin" not in text and "slower than" not in text]
        assert all(warns and warns in text for text in told) and bool(told) == bool(warns), told
        status = self.run.status()
        assert status.attempted == status.stored + status.dropped, status
        assert warns or status.dropped == 0, status

    def randn(self, *shape):
        return torch.randn(*shape, device=self.gpu.place)


def _awkward_tensors(trial):
    torch.manual_seed(0)
    x = trial.randn(5, 6, 7, 8)
    spoiled = x.flatten().clone()
    spoiled[::3], spoiled[1::7], spoiled[2::11], spoiled[5::13] = math.nan, math.inf, -math.inf, 0
    # Several pieces for Torch ops, and many blocks for the kernel.
    large = trial.randn(*((4099, 5003) if trial.gpu.is_real else (131, 301)))
    large[:70] = -math.inf
    z = torch.complex(x, x.flip(0))
    cases = {
        "transposed": x.transpose(1, 3),
        "sliced": x[1:, ::2, 1],
        "unaligned": x.bfloat16().flatten()[1:],
        "channels last": x.to(memory_format=torch.channels_last),
        "expanded": x[0, 0, 0].expand(9, 8),
        "one of stride 0": x[0, 0, 0, 0].expand(1),
        "number": x[1, 1, 1, 1],
        "empty": x[:0],
        "conjugate": z.conj(),
        "negative": z.conj().imag,
        "large": large,
        "large, transposed, far from zero": (large + 1e7).T,
        "constant": torch.full_like(x, 0.1),
        "constant with NaN": torch.where(x > 1, math.nan, 0.1),
        "all NaN": torch.full_like(x, math.nan),
        "large mean": spoiled + 1e6,
        "near overflow": x.sign() * 3e38,
        "denormal": x * 1e-42,
        "huge float64": spoiled.double() * 1e307,
        "widest float64": x.double().sign() * 1.7e308,
        "tiny float64": spoiled.double() * 1e-300,
        "zeros float64": torch.zeros_like(x).double(),
        "bool": x > 0,
    }
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.float8_e5m2):
        cases[f"spoiled {dtype}"] = spoiled.to(dtype)
    for dtype in (torch.int64, torch.int8, torch.float8_e4m3fn):
        cases[str(dtype)] = (x * 20).to(dtype)
    return cases


def values_of_every_kind(trial):
    cases = _awkward_tensors(trial)
    listeners = [tt.StatsListener("act/*", stop=1), tt.TensorListener("act/*", start=1)]
    with trial.recorder(listeners) as recorder:
        for step in range(2):
            with recorder.step(step):
                for name, tensor in cases.items():
                    tt.tap(name, tensor)
        recorder.log("sparse", cases["bool"].float().to_sparse(), 0)
    for name, tensor in cases.items():
        assert_statistics(trial.run.stats(f"act/{name}", 0), tensor, name)
        assert_same_bits(trial.run.load(f"act/{name}", 1), tensor, name)
    assert_same_bits(trial.run.load("sparse", 0), cases["bool"].float(), "sparse")


def torch_ops_read_no_value(trial):
    """A meta tensor has none, so any op that would wait for one raises."""
    for tensor in _awkward_tensors(trial).values():
        if tensor.numel():
            summaries.summarise(torch.empty_like(tensor, device="meta"))


def side_streams_and_in_place_ops(trial):
    """A tensor exists only between two in-place ops on a stream that is behind. Each step has
    more bytes than the ring."""
    streams = [trial.cuda.Stream(), trial.cuda.Stream()]
    source = trial.randn(5000)
    listeners = [tt.StatsListener("act/*"), tt.TensorListener("act/whole*")]
    names = ["summarised", "whole", "whole again"]
    with trial.recorder(listeners, **{"ring.size": "64KiB"}) as recorder:
        for stream in streams:
            stream.wait_stream(trial.cuda.current_stream())
        for step in range(3):
            with recorder.step(step):
                for index, stream in enumerate(streams):
                    with trial.cuda.stream(stream):
                        tensor = torch.zeros_like(source)
                        for name in names:
                            trial.gpu.delay(0.02 if index == step % 2 else 0.001)
                            tt.tap(f"{name} {index}", tensor.add_(source).mul_(step + index + 1))
                            tensor.zero_()
    for step in range(3):
        for index in range(2):
            for name in (f"act/{name} {index}" for name in names):
                expected = source * (step + index + 1)
                assert_statistics(trial.run.stats(name, step), expected, name)
                if "whole" in name:
                    assert_same_bits(trial.run.load(name, step), expected, name)


class _Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(16, 32), nn.ReLU(inplace=True))
        self.saved = nn.Sequential(nn.Linear(32, 32), nn.Dropout(0.5), nn.Linear(32, 4))

    def forward(self, x):
        ops = [torch.ops.aten.addmm.default, torch.ops.aten._to_copy.default]
        policy = partial(checkpoint.create_selective_checkpoint_contexts, ops)
        return checkpoint.checkpoint(
            self.saved, self.first(x), use_reentrant=False, context_fn=policy
        )


class _Largest(tt.Listener):
    def on_tensor(self, name, tensor):
        self.log(name, tensor.max())


class _Training:
    """With autocast, a scaler that overflows at step 1, dropout, selective checkpointing and two
    micro-batches. Nothing in it waits for the device."""

    def __init__(self, trial):
        torch.manual_seed(0)
        self.trial, self.place = trial, trial.gpu.place
        self.model = _Model().to(self.place)
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=True)
        self.scaler = torch.amp.GradScaler(self.place, init_scale=1000.0)

    def step(self, number, recorder=None):
        with recorder.step(number) if recorder else nullcontext():
            for _ in range(2):
                with torch.autocast(self.place, torch.bfloat16):
                    loss = self.model(self.trial.randn(8, 16)).float().square().mean()
                self.scaler.scale(loss * (math.inf if number == 1 else 1)).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            if recorder:
                recorder.log("loss", loss)
                recorder.log("on the host", float(number))

    def run(self, recorder=None):
        if recorder:
            recorder.attach(self.model, self.optimizer, self.scaler)
        for number in range(3):
            self.step(number, recorder)
        return [*self.model.parameters(), self.trial.randn(3)]


def _records(run):
    records = list(run.follow(from_start=True))
    return sorted(records, key=lambda record: record.seq)


_SWITCHED_OFF = {"gpu.fused_stats": False, "gpu.async_copy": False}
_on_the_host = partial(mock.patch.object, devices, "DEVICE_TYPE", None)


def training_matches_synchronous_copies(trial):
    """The same records in the same order, and the same model as without capture."""

    def listeners():
        return [
            tt.StatsListener(["act/*.0", "act_grad/first.0", "grad/first.*", "param/saved.2.*"]),
            tt.NormListener(["grad/saved.2.*", "act/__root__"]),
            tt.TensorListener(["act/first.*", "act_grad/saved.0", "grad/first.*"], every=2),
            tt.HistogramListener("grad/saved.2.bias"),
            _Largest("act/saved.0", name="largest"),
        ]

    plain = _Training(trial).run()
    with _on_the_host(), trial.recorder(listeners(), **_SWITCHED_OFF) as recorder:
        _Training(trial).run(recorder)
    expected_run = trial.run
    with trial.recorder(listeners()) as recorder:
        captured = _Training(trial).run(recorder)
    assert all(map(torch.equal, captured, plain)), "capture changed the training"

    def identity(record):
        return record.seq, record.name, record.kind, record.step, record.call, record.dtype

    actual, expected = _records(trial.run), _records(expected_run)
    assert list(map(identity, actual)) == list(map(identity, expected)), "the records differ"
    assert list(trial.run.series("scaler/skipped")[1]) == [0, 1, 0]
    for ours, theirs in zip(actual, expected, strict=True):
        what = f"{ours.name} at step {ours.step}"
        if ours.kind == "stats":
            pair = [run.stats(ours.name, ours.step) for run in (trial.run, expected_run)]
            fields = ("count", "nan", "posinf", "neginf", "zero", "min", "max", "std", "l2")
            numbers = [[float(getattr(each, field)) for field in fields] for each in pair]
        elif ours.name.startswith("norm/"):
            numbers = [float(ours.tensor), float(theirs.tensor)]
        else:
            if ours.kind == "tensor":
                assert_same_bits(ours, theirs.tensor, what)
            continue
        numbers = torch.tensor(numbers, dtype=torch.float64)
        assert torch.allclose(
            *numbers,
            rtol=3e-6 if "16" in str(ours.dtype) or ours.name.startswith("norm/") else 1e-9,
            atol=0,
            equal_nan=True,
        ), f"{what}: {numbers}"


def every_reducer_matches_the_host(trial):
    x = trial.randn(*((8, 1023, 768) if trial.gpu.is_real else (2, 33, 40))).bfloat16()
    x[0, 1, 2], x[1, 2, 3] = math.nan, 0
    listeners = [
        tt.StatsListener("act/x", extra=["kurtosis"]),
        tt.StatsListener("act/x", per=-1),
        tt.HistogramListener("act/x"),
        tt.FingerprintListener("act/x"),
    ]

    def results(guard, **settings):
        with trial.recorder(listeners, **settings) as recorder:
            for step, during in enumerate((nullcontext, guard)):
                with during(), recorder.step(step):
                    tt.tap("x", x)
                recorder.flush()
        run = trial.run
        numbers = [run.stats("act/x", 1).kurtosis, *run.stats("per/act/x", 1).std]
        exact = [run.fingerprint("act/x", 1).hash, *run.histogram("act/x", 1).counts]
        return torch.tensor(numbers), exact

    found = results(trial.gpu.never_waited_for)
    with _on_the_host():
        expected = results(nullcontext, **_SWITCHED_OFF)
    torch.testing.assert_close(found[0], expected[0], rtol=1e-5, atol=1e-5)
    assert found[1] == expected[1], "the fingerprint or the histogram differs"


def a_step_never_waits(trial):
    listeners = [tt.StatsListener(["act/first.*", "grad/first.*"]), tt.NormListener("param/f*")]
    listeners.append(tt.TensorListener("act*/first.0"))
    training = _Training(trial)
    with trial.recorder(listeners) as recorder:
        # Compiling and allocating may wait, so they are over before it counts.
        training.run(recorder)
        trial.gpu.delay(0.2)
        training.step(3, recorder)
        assert recorder.flush()
        with trial.gpu.never_waited_for():
            training.step(4, recorder)
    assert trial.run.steps("act/first.0") == trial.run.steps("loss") == list(range(5))


def launches_and_bytes(trial):
    """The stand-in counts them for the defaults."""
    counted = trial.gpu.controls
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(20)))
    optimizer, x = torch.optim.SGD(model.parameters()), trial.randn(4, 32)

    def train(recorder):
        for _ in range(5):
            with recorder.step():
                model(x).square().sum().backward()
                optimizer.step()
                optimizer.zero_grad()

    with trial.recorder([]) as recorder:
        recorder.attach(model, optimizer)
        train(recorder)
        counted.launches = counted.bytes_read = counted.allocations = 0
        with mock.patch.object(devices, "device_value", side_effect=AssertionError("in Python")):
            train(recorder)
    outputs, parameters = 2 * (len(model) + 1), 2 * sum(p.nbytes for p in model.parameters())
    found = counted.launches / 5, counted.bytes_read / 5, counted.allocations
    assert found == (outputs + 2, outputs * x.nbytes + parameters, 0), found


def a_device_side_assert(trial):
    """The trainer gets its own error, and the run keeps the NaN that came before."""
    x, raised = trial.randn(100), None
    x[3] = math.nan
    with trial.recorder([], warns="device-side assert") as recorder, recorder.step(0):
        tt.tap("evidence", x)
        try:
            trial.gpu.kill()
        except RuntimeError as error:
            raised = error
        tt.tap("too late", x)
    assert "device-side assert" in str(raised), raised
    assert trial.run.stats("act/evidence", 0).nan == 1
    assert trial.run.status().losses == {"gpu_failed": 1}, trial.run.status().losses


OF_THE_FALLBACK = [values_of_every_kind, torch_ops_read_no_value, a_step_never_waits]
CHECKS = [
    values_of_every_kind,
    every_reducer_matches_the_host,
    side_streams_and_in_place_ops,
    training_matches_synchronous_copies,
    a_step_never_waits,
]
