"""Each check takes a Trial, and raises if capture on the device is wrong."""

import math
import mmap
import sys
import warnings
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch
from references import assert_same_bits, assert_statistics
from torch import nn
from torch.utils import checkpoint

import tensortap as tt
from tensortap._torch.eager import calls
from tensortap._torch.gpu import devices, summaries
from tensortap._torch.state import scaling


class Trial:
    """One check under one choice of settings."""

    def __init__(self, gpu, folder, settings):
        self.gpu, self.cuda, self.settings = gpu, gpu.cuda, settings
        self._folder, self._runs = folder, 0

    @contextmanager
    def recorder(self, listeners, *, warns=None, **config):
        """Fails on any loss or warning, unless one `warns`. Afterwards `self.run` reads it."""
        self._runs += 1
        path = self._folder / str(self._runs)
        config = {"ring.size": "8MiB", "store.min_free": 0, **self.settings, **config}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", tt.CaptureWarning)
            with tt.Recorder(path, listeners, config=config) as recorder:
                yield recorder
        self.run = tt.Reader(path)
        told = [str(each.message) for each in caught if each.category is tt.CaptureWarning]
        # One check is about pinning, and a slow disk is no fault.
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
    # Several pieces for Torch ops, and more blocks than the kernel has programs.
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
            summaries.summarise(torch.empty_like(tensor, device="meta"), False)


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
    with mock.patch.object(devices, "DEVICE_TYPE", None), trial.recorder(listeners()) as recorder:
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
        assert torch.allclose(*numbers, rtol=1e-9, atol=0, equal_nan=True), f"{what}: {numbers}"


def a_step_never_waits(trial):
    """Its statistics come in one transfer."""
    listeners = [tt.StatsListener(["act/first.*", "grad/first.*"]), tt.NormListener("param/f*")]
    if trial.settings.get("gpu.async_copy"):
        listeners.append(tt.TensorListener("act*/first.0"))
    training = _Training(trial)
    fetch = mock.patch.object(
        devices.CopyEngine, "fetch", autospec=True, side_effect=devices.CopyEngine.fetch
    )
    with trial.recorder(listeners) as recorder:
        # Compiling and allocating may wait, so they are over before it counts.
        training.run(recorder)
        trial.gpu.delay(0.2)
        training.step(3, recorder)
        assert recorder.flush()
        with trial.gpu.never_waited_for(), fetch as fetched:
            training.step(4, recorder)
        assert fetched.call_count == 1, f"{fetched.call_count} transfers"
    assert trial.run.steps("act/first.0") == trial.run.steps("loss") == list(range(5))


def cuda_graphs(trial):
    """Step 0's records are still on their way when the capture begins."""
    model, x = nn.Linear(8, 8).to(trial.gpu.place).requires_grad_(False), trial.randn(4, 8)
    graph = trial.cuda.CUDAGraph()
    model(x).sum()  # loads the kernels, which may wait for the device
    listeners = [tt.StatsListener("act/__root__"), tt.TensorListener("act/whole")]
    with trial.recorder(listeners, warns="CUDA graph") as recorder:
        recorder.attach(model)
        with recorder.step(0):
            trial.gpu.delay(0.05)
            eager = tt.tap("whole", model(x))
        with trial.cuda.graph(graph), recorder.step(1):
            replayed = tt.tap("whole", model(x))
            recorder.log("sum", replayed.sum())
            recorder.flush()
        with recorder.step(2):
            graph.replay()
            tt.tap("whole", replayed)
    assert torch.allclose(replayed, eager), "the graph is spoiled"
    assert trial.run.status().losses == {"cuda_graph": 3}, trial.run.status().losses
    assert (trial.run.steps("act/__root__"), trial.run.steps("act/whole")) == ([0], [0, 2])
    assert_statistics(trial.run.stats("act/__root__", 0), eager, "the step before")
    assert_same_bits(trial.run.load("act/whole", 2), replayed, "the replay's result")


def cuda_graph_of_a_training_step(trial):
    """Neither the flight recorder nor the unscaling of gradients does anything during a capture."""
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).to(trial.gpu.place)
    scaler, x = torch.amp.GradScaler(trial.gpu.place), trial.randn(4, 8)
    side = trial.cuda.Stream()
    side.wait_stream(trial.cuda.current_stream())
    with trial.cuda.stream(side):
        scaler.scale(model(x).sum()).backward()
    trial.cuda.current_stream().wait_stream(side)
    model.zero_grad()
    listeners = [tt.WindowListener("input/1"), tt.StatsListener("grad/0.bias")]
    with (
        mock.patch.object(calls, "random_state") as random_state,
        mock.patch.object(scaling, "unscaled") as unscaled,
        trial.recorder(listeners, warns="CUDA graph") as recorder,
    ):
        recorder.attach(model, scaler=scaler)
        with trial.cuda.graph(trial.cuda.CUDAGraph()), recorder.step(0):
            scaler.scale(model(x).sum()).backward()
    assert not random_state.called and not unscaled.called
    # The input, the call, its three buffers and the gradient.
    assert trial.run.status().losses == {"cuda_graph": 6}, trial.run.status().losses


def compiled_with_cuda_graphs(trial):
    """Capture's operators stay out of the graphs that `reduce-overhead` replays."""
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).to(trial.gpu.place)
    how = {"mode": "reduce-overhead"} if trial.gpu.is_real else {"backend": "aot_eager"}
    inputs = trial.randn(5, 4, 8)
    torch.compiler.reset()
    with trial.recorder([tt.TensorListener("act/0")]) as recorder, torch.no_grad():
        recorder.attach(model)
        compiled = torch.compile(model, **how)
        for step, x in enumerate(inputs):
            with recorder.step(step):
                compiled(x.clone())
    for step, x in enumerate(inputs):
        record = trial.run.load("act/0", step)
        assert record is not None, f"step {step} is missing"
        torch.testing.assert_close(record.tensor, model[0](x).detach().cpu())


def without_triton(trial):
    x = trial.randn(100)
    hidden = mock.patch.dict(sys.modules, {"tensortap._torch.gpu.summary_kernel": None})
    package = sys.modules[devices.__package__]
    with (
        hidden,
        mock.patch.dict(vars(package)),
        mock.patch.object(summaries, "_kernel_works", True),
    ):
        vars(package).pop("summary_kernel", None)
        with trial.recorder([], warns="Torch ops stand in") as recorder, recorder.step(0):
            tt.tap("x", x)
    assert_statistics(trial.run.stats("act/x", 0), x, "x")


def interrupted(trial):
    """Ctrl-C inside capture's own Python code reaches the trainer, and loses nothing."""
    x, start = trial.randn(100), devices.CopyEngine.copy
    strikes = [KeyboardInterrupt]

    def copy(*arguments):
        if strikes:
            raise strikes.pop()
        return start(*arguments)

    with trial.recorder([]) as recorder, mock.patch.object(devices.CopyEngine, "copy", copy):
        try:
            recorder.log("x", x, 0)
            raise AssertionError("Ctrl-C was swallowed")
        except KeyboardInterrupt:
            pass
    assert_same_bits(trial.run.load("x", 0), x, "x")


def pinning(trial):
    """A refusal leaves no error behind for the trainer, and the copies are staged."""
    x = trial.randn(300_000)
    engine = devices.engine_for(x)
    memory = memoryview(mmap.mmap(-1, 1 << 20))
    assert engine.pin(memory), "this machine does not pin shared memory, so copies are staged"
    assert not engine.pin(memory), "it was pinned twice"
    doubled = x * 2
    assert engine.unpin(memory)
    refusal = mock.patch.object(devices.CopyEngine, "pin", return_value=False)
    with refusal as refused, trial.recorder([]) as recorder:
        recorder.log("doubled", doubled, 0)
    assert refused.call_count == 1
    assert_same_bits(trial.run.load("doubled", 0), x * 2, "the staged copy")


_DEFAULT, _ASYNC = {}, {"gpu.async_copy": True}
_BOTH = {**_ASYNC, "gpu.fused_stats": True}
#: Each check, with its settings.
CHECKS = [
    (check, settings)
    for check in (
        values_of_every_kind,
        side_streams_and_in_place_ops,
        training_matches_synchronous_copies,
        a_step_never_waits,
        cuda_graphs,
    )
    for settings in (_DEFAULT, _BOTH)
] + [
    (check, _BOTH)
    for check in (
        torch_ops_read_no_value,
        without_triton,
        interrupted,
        pinning,
        cuda_graph_of_a_training_step,
        compiled_with_cuda_graphs,
    )
]
