"""Each format on the outputs of distilgpt2's leaf modules for English text and their gradients,
the lossless one against ZipNN on its weights, and the disk that a statistics record takes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import torch
from harness import checks, machine, pretrained, workloads
from harness.bench import Bench
from harness.figures import Figure, per
from harness.pairing import alternate, pair, timed
from ways.way import Tensors, hook_activations

import tensortap as tt

# The largest error that docs/long-runs.md allows, as a share of a tensor's largest value.
FORMATS = {"zstd": 0, "bf16": 2**-8, "fp16": 2**-11, "mx8-e4m3": 1 / 8}
SMALLEST_FP16 = 2**-24


def _take_activations(bench: Bench) -> Tensors:
    trainer, tensors = pretrained.distilgpt2(1, bench.size(256, 8)), {}
    trainer.model.eval()
    # Dropout's output would repeat its input, and the logits would outweigh all the rest.
    leaves = trainer.leaves().items()
    kept = {name for name, each in leaves if not isinstance(each, torch.nn.Dropout)} - {"lm_head"}

    def keep(name: str, tensor: torch.Tensor) -> None:
        if name.partition("/")[2] in kept:
            tensors[name] = tensor.detach().clone()

    hook_activations(trainer, keep)
    trainer.step(0)
    return tensors


def _disk_bytes(run: Path) -> int:
    return sum(512 * path.stat().st_blocks for path in run.rglob("*"))


@dataclass
class _Store:
    """Stores the tensors in one format and reads them back, once for each call."""

    bench: Bench
    tensors: Tensors
    format: str | None
    read_seconds: list[float] = field(default_factory=list)
    disk_bytes: int = 0
    errors: list[float] = field(default_factory=list)

    def __call__(self) -> float:
        rule = {"format": self.format, "param_filter": "*"}
        config = {"listeners": [], "compression": [rule] if self.format else []}
        with self.bench.folder() as run:
            with machine.other_core():
                recorder = tt.Recorder(run, config=config)
            with recorder:
                recorder.flush()
                seconds = timed(self._store, recorder)
            checks.check_complete(run, len(self.tensors))
            self.disk_bytes = _disk_bytes(run)
            reader = tt.Reader(run)
            self.errors = self.errors or [self._error(reader, name) for name in self.tensors]
            self.read_seconds.append(sum(timed(reader.load, name, 0) for name in self.tensors))
        return seconds

    def _store(self, recorder: tt.Recorder) -> None:
        for name, tensor in self.tensors.items():
            recorder.log(name, tensor, step=0)
        recorder.flush()

    def _error(self, reader: tt.Reader, name: str) -> float:
        tensor = self.tensors[name].double()
        difference = reader.load(name, 0).tensor - tensor
        allowed = FORMATS.get(self.format, 0) * tensor.abs().max()
        allowed += SMALLEST_FP16 if self.format == "fp16" else 0
        checks.require(difference.abs().max() <= allowed, f"{name} is too far off in {self.format}")
        return float(difference.norm() / tensor.norm())


def _measure(bench: Bench, what: str, tensors: Tensors) -> Iterator[Figure]:
    size = sum(tensor.nbytes for tensor in tensors.values())
    raw, stores = _Store(bench, tensors, None), {f: _Store(bench, tensors, f) for f in FORMATS}
    results = alternate(raw, stores, bench.size(3, 1))
    for name, store in stores.items():
        group, pairs = f"{what}, `{name}`", results[name]
        speed = f"{median(per(size / 1e9, pairs.seconds)):.2f} GB/s"
        reads = per(size / 1e9, store.read_seconds[1:])
        checks.require(all(map(math.isfinite, store.errors)), "an error is not finite")
        for label, unit, samples, note in (
            ("smaller on disk", "x", [raw.disk_bytes / store.disk_bytes], ""),
            ("storing speed against raw", "x", pairs.speed_ratios, speed),
            ("reading", "GB/s", reads, ""),
            ("error, median tensor", "%", [100 * median(store.errors)], ""),
            ("error, worst tensor", "%", [100 * max(store.errors)], ""),
        ):
            yield Figure("compression", label, unit, samples, group=group, note=note)


@dataclass
class _ZipNN:
    """Compresses each tensor on one thread and writes it to a file, once for each call."""

    bench: Bench
    tensors: Tensors
    disk_bytes: int = 0

    def __call__(self) -> float:
        from zipnn import ZipNN

        codec = ZipNN(input_format="torch", threads=1)
        copies = [tensor.clone() for tensor in self.tensors.values()]  # it changes its input
        with self.bench.folder() as folder:
            with open(folder / "weights", "wb", buffering=0) as file, machine.other_core():
                seconds = timed(lambda: [file.write(codec.compress(each)) for each in copies])
            self.disk_bytes = _disk_bytes(folder)
        last = next(reversed(self.tensors.values()))
        again = codec.decompress(codec.compress(last.clone()))
        checks.require(torch.equal(again, last), "ZipNN's data differs")
        return seconds


def _against_zipnn(bench: Bench) -> Iterator[Figure]:
    model = pretrained.distilgpt2(1, 8).model
    matrices = [(name, each) for name, each in model.named_parameters() if each.dim() == 2]
    weights = {name: each.detach().bfloat16() for name, each in bench.size(matrices, matrices[1:3])}
    size = sum(each.nbytes for each in weights.values())
    ours, theirs = _Store(bench, weights, "zstd"), _ZipNN(bench, weights)
    try:
        pairs = pair(theirs, ours, bench.rounds(7))
    except ImportError as error:
        for target in ("zipnn_ratio", "zipnn_speed"):
            yield Figure("measures", "", target=target, note=str(error))
        return
    ratio = [theirs.disk_bytes / ours.disk_bytes]
    smaller = f"{size / ours.disk_bytes:.3f}x smaller"
    yield Figure("measures", smaller, samples=ratio, target="zipnn_ratio")
    speed = f"{median(per(size / 1e9, pairs.seconds)):.2f} GB/s"
    yield Figure("measures", speed, samples=pairs.speed_ratios, target="zipnn_speed")


def _bytes_for_a_record(bench: Bench, dtype: torch.dtype) -> Figure:
    """Every file of a run of the GPT with the defaults, by the blocks that it takes."""
    trainer = workloads.gpt(batch=1)
    trainer.model.to(dtype)
    with bench.folder() as run:
        with tt.watch(trainer.model, trainer.optimizer, run):
            for step in range(bench.size(600, 3)):
                trainer.step(step)
        checks.check_complete(run)
        reader = tt.Reader(run)
        records = sum(1 for _ in reader.follow(from_start=True, kind="stats"))
        label = f"{str(dtype).removeprefix('torch.')}, {records:,} records"
        return Figure("measures", label, "bytes", [_disk_bytes(run) / records], "disk_per_record")


def run(bench: Bench) -> Iterator[Figure]:
    for dtype in (torch.bfloat16, torch.float32):
        yield _bytes_for_a_record(bench, dtype)
    yield from _against_zipnn(bench)
    tensors = _take_activations(bench)
    for what, prefix in (("activations", "act/"), ("gradients", "act_grad/")):
        yield from _measure(bench, what, {k: v for k, v in tensors.items() if k.startswith(prefix)})
