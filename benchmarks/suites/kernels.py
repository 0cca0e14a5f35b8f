"""What a tensor costs the trainer's thread: a whole `Recorder::record`, from a warm tensor.

A burst fits in the ring, so this is the producer's speed. The store suite has the writer's.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from statistics import median

import torch
from harness import checks
from harness.bench import KIB, MIB, Bench, size_text
from harness.figures import Figure, per
from harness.pairing import pair, timed
from harness.producer import Producer, random_tensor

import tensortap as tt

SIZES = (256 * KIB, MIB, 16 * MIB)


def _record(producer: Producer, count: int) -> float:
    [seconds] = producer.advance("record", count)
    producer.flush()
    return seconds


def _against_memcpy(bench: Bench, kind: str, dtype: str, size: int) -> Iterator[Figure]:
    total = bench.size(64 * MIB, 16 * MIB)
    count = total // size
    with bench.folder() as folder, Producer(folder, size, dtype) as producer:
        with producer.recording(kind, names=1):
            pairs = pair(
                lambda: producer.seconds("memcpy", count),
                lambda: _record(producer, count),
                bench.rounds(11),
            )
    at, copy = size_text(size), kind == "tensor"
    label, target = ("copy", "copy") if copy else (f"{dtype} statistics", f"stats_{dtype}")
    speed = f"{total / 1e9 / median(pairs.seconds):.1f} GB/s"
    yield Figure("kernels", at, "x", pairs.speed_ratios, target, f"{label} / `memcpy`", speed)
    if copy:
        speeds = per(total / 1e9, pairs.baseline)
        yield Figure("limits", f"`memcpy` of {at} into a cold 256 MiB mapping", "GB/s", speeds)


def _against_histc(bench: Bench, size: int) -> Figure:
    count = 16 * MIB // size
    with bench.folder() as folder, Producer(folder, size) as producer:

        def histc() -> None:
            for _ in range(count):
                torch.histc(producer.tensor, bins=64)

        with producer.recording("histogram", names=1):
            pairs = pair(lambda: timed(histc), lambda: _record(producer, count), bench.rounds(11))
    speed = f"{count * size / 1e9 / median(pairs.seconds):.1f} GB/s"
    group = "histogram / `torch.histc`"
    return Figure("kernels", size_text(size), "x", pairs.speed_ratios, "histogram", group, speed)


def _reducers(bench: Bench, dtype: str, size: int) -> Iterator[Figure]:
    """From Python, where a hook costs little beside tensors of these sizes. A mode for each."""
    name, model = "act/__root__", torch.nn.Identity()
    tensor = random_tensor(size, dtype).view(-1, 16, 64)
    options = {
        "by channel": {"per": (1, 2)},
        "by head": {"per": 1},
        "by token": {"per": 0},
        "extra moments": {"extra": "kurtosis"},
    }
    listeners = [tt.StatsListener(name, modes=mode, **options[mode]) for mode in options]
    listeners += [
        tt.StatsListener(name, modes="plain"),
        tt.FingerprintListener(name, modes="fingerprint"),
    ]
    count = bench.size(64 * MIB, 4 * MIB) // size
    steps = itertools.count()
    with bench.folder() as folder:
        with tt.Recorder(folder / "run", listeners) as recorder:
            recorder.attach(model)

            def seconds(mode: str) -> float:
                with recorder.step(next(steps), mode=mode):
                    taken = timed(lambda: [model(tensor) for _ in range(count)])
                recorder.flush()
                return taken

            found = {
                mode: pair(partial(seconds, "plain"), partial(seconds, mode), bench.rounds(11))
                for mode in (*options, "fingerprint")
            }
        run = tt.Reader(folder / "run")
        checks.require(run.status().dropped == 0, "records were dropped")
        by_head = run.series(f"per/{name}", "mean", mode="by head")[1][-1]
        expected = tensor.double().mean((0, 2))
        checks.require(
            torch.allclose(torch.tensor(by_head), expected, atol=1e-6), "a mean is wrong"
        )
    for mode, pairs in found.items():
        speed = f"{count * size / 1e9 / median(pairs.seconds):.1f} GB/s"
        group = f"{dtype} {mode} / plain statistics"
        yield Figure("kernels", size_text(size), "x", pairs.speed_ratios, "reducers", group, speed)


def run(bench: Bench) -> Iterator[Figure]:
    bench.require_disk(1e9)
    sizes = bench.size(SIZES, (MIB,))
    for size in sizes:
        yield from _against_memcpy(bench, "tensor", "float32", size)
    for dtype in ("float32", "bfloat16", "float16"):
        for size in sizes:
            yield from _against_memcpy(bench, "stats", dtype, size)
    for size in sizes:
        yield _against_histc(bench, size)
    for dtype in ("float32", "bfloat16"):
        for size in bench.size((MIB, 16 * MIB), (MIB,)):
            yield from _reducers(bench, dtype, size)
