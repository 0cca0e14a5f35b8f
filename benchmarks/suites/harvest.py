"""Reading activations as a data set: one token of a large tensor, and shuffled rows.

Rows are 768 float32 values. The memory map holds the same rows, and is indexed a batch at a time.
For the cold figures the kernel is told to forget the run's files before each pass.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import checks
from harness.bench import MIB, Bench
from harness.figures import Figure, per
from harness.pairing import pair, timed

import tensortap as tt

WIDTH = 768
BATCH = 4096


def _record(run: Path, shape: tuple[int, int], steps: int) -> Iterator[np.ndarray]:
    """Gives each step's tensor as it is stored. A row's first value is its number."""
    hidden = np.random.default_rng(0).standard_normal((*shape, WIDTH), np.float32)
    rows = hidden[..., 0].size
    with tt.Recorder(run) as recorder:
        for step in range(steps):
            hidden[..., 0] = (step * rows + np.arange(rows)).reshape(shape)
            recorder.log("hidden", hidden, step=step)
            yield hidden
    checks.check_complete(run, steps)


def _one_token(bench: Bench) -> Iterator[Figure]:
    with bench.folder() as folder:
        (hidden,) = _record(folder / "run", (32, bench.size(1024, 64)), 1)
        load = partial(tt.Reader(folder / "run").load, "hidden", 0)
        token = partial(load, index=np.s_[3, 17])
        checks.require(np.array_equal(token().numpy(), hidden[3, 17]), "another token came")
        pairs = pair(partial(timed, load), partial(timed, token), bench.rounds(21))
    yield Figure("measures", "", samples=pairs.speed_ratios, target="read_token")


def _cold(files: list[Path], action: partial[None]) -> float:
    for path in files:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return timed(action)


def _read_in_order(files: list[Path]) -> None:
    piece = bytearray(8 * MIB)
    for path in files:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(piece):
                pass


def _check_pass(numbers: list[torch.Tensor], count: int) -> None:
    found = torch.cat(numbers).sort().values
    checks.require(found.equal(torch.arange(count).float()), "rows are missing or doubled")


def _from_run(run: Path, count: int, buffer: str) -> None:
    rows = tt.Reader(run).rows("hidden", batch_size=BATCH, shuffle=True, buffer=buffer)
    _check_pass([batch["hidden"][:, 0].clone() for batch in rows], count)


def _from_map(path: Path, count: int) -> None:
    rows = np.memmap(path, np.float32, "r", shape=(count, WIDTH))
    batches = np.array_split(np.random.default_rng(0).permutation(count), count // BATCH)
    _check_pass([torch.from_numpy(rows[chosen])[:, 0].clone() for chosen in batches], count)


def _shuffled_rows(bench: Bench) -> Iterator[Figure]:
    shape, steps, buffer = (8, 512), bench.size(340, 4), bench.size("1GiB", "16MiB")
    count = steps * shape[0] * shape[1]
    bench.require_disk(2.1 * count * WIDTH * 4)
    with bench.folder() as folder:
        with open(folder / "raw", "wb") as raw:
            for hidden in _record(folder / "run", shape, steps):
                raw.write(hidden)
        ours = partial(_from_run, folder / "run", count, buffer)
        mapped = partial(_from_map, folder / "raw", count)
        cached = pair(partial(timed, mapped), partial(timed, ours), bench.rounds(5))
        files = sorted((folder / "run").rglob("tensors-*.h5"))
        in_order = partial(_read_in_order, files)
        cold = pair(partial(_cold, files, in_order), partial(_cold, files, ours), bench.rounds(5))
    label = f"{count * WIDTH * 4 / 2**30:.2g} GiB"
    yield Figure("measures", label, samples=cached.speed_ratios, target="rows_cached")
    yield Figure("measures", label, samples=cold.speed_ratios, target="rows_cold")
    gigabytes = count * WIDTH * 4 / 1e9
    yield Figure("limits", "reading a run's files cold", "GB/s", per(gigabytes, cold.baseline))


def run(bench: Bench) -> Iterator[Figure]:
    yield from _one_token(bench)
    yield from _shuffled_rows(bench)
