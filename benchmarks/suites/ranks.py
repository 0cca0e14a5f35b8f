"""A run of 512 ranks: time must grow no faster than the ranks, and open files not at all.

Real Recorders store real DTensors, one rank after another, under PyTorch's fake process group.
"""

import os
import resource
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from harness import checks
from harness.bench import Bench
from harness.figures import Figure
from harness.pairing import pair, timed
from torch import nn
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

import tensortap as tt

NAMES, STEPS, ROWS, COLUMNS = 8, 64, 8, 256
NAME = "param/0"
QUESTIONS: dict[str, Callable[[tt.Reader], object]] = {
    "open, and `load` one rank's shard": lambda run: run.load(NAME, 0, rank=1),
    "`status`": lambda run: run.status(),
    "`names`": lambda run: run.names(),
    "`load` of all ranks": lambda run: run.load(NAME, 0, rank="all"),
    "`stats` of all ranks": lambda run: run.stats(NAME, STEPS // 2, rank="all"),
    "`series` of all ranks": lambda run: run.series(NAME, "rms", rank="all"),
    "the total norm's `series`": lambda run: run.series("norm/__all__", rank="all"),
    "`diagnose`": tt.diagnose,
}


def _record_rank(path: Path, rank: int, ranks: int, shard: torch.Tensor) -> None:
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        # Named apart, or PyTorch's caches would give this rank the last one's mesh.
        mesh = init_device_mesh("cpu", (ranks,), mesh_dim_names=(f"of {rank}",))
        model = nn.ParameterList(DTensor.from_local(shard, mesh, [Shard(0)]) for _ in range(NAMES))
        listeners = [
            tt.StatsListener("param/*"),
            tt.NormListener("param/*"),
            tt.TensorListener(NAME, every=STEPS),
        ]
        with tt.Recorder(path, listeners, config={"ring.size": "1MiB"}) as recorder:
            recorder.attach(model)
            for step in range(STEPS):
                with recorder.step(step):
                    pass
    finally:
        dist.destroy_process_group()


def _generate(path: Path, ranks: int) -> Path:
    whole = torch.randn(ranks * ROWS, COLUMNS, generator=torch.Generator().manual_seed(0))
    for rank, shard in enumerate(whole.chunk(ranks)):
        _record_rank(path, rank, ranks, shard)
    run, norm = tt.Reader(path), float(whole.double().norm())
    checks.require(torch.equal(run.load(NAME, 0, rank="all").tensor, whole), "the whole differs")
    curves = run.series(NAME, "l2", rank="all")[1], run.series("norm/__all__", rank="all")[1]
    expected = np.full(STEPS, norm), np.full(STEPS, norm * NAMES**0.5)
    checks.require(np.allclose(curves, expected), "the norms differ")
    return path


def _ask(question: Callable[[tt.Reader], object], path: Path) -> None:
    question(tt.Reader(path))


def _open_files(ask: Callable[[], None]) -> int:
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    # The limit is on a descriptor's number, so note which numbers the next ones would get.
    free = [os.open(os.devnull, os.O_RDONLY) for _ in range(64)]
    for descriptor in free:
        os.close(descriptor)
    for count, descriptor in enumerate(free, 1):
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor + 1, usual[1]))
        try:
            ask()
            return count
        except tt.Error:
            continue
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    raise AssertionError(f"a question needs more than {len(free)} open files")


def run(bench: Bench) -> Iterator[Figure]:
    many = bench.size(512, 32)
    with bench.folder() as folder:
        paths = [_generate(folder / str(ranks), ranks) for ranks in (many // 8, many)]
        for group, question in QUESTIONS.items():
            small, large = (partial(_ask, question, path) for path in paths)
            pairs = pair(partial(timed, small), partial(timed, large), bench.rounds(9))
            figure = partial(Figure, "ranks", group=group)
            yield figure(f"{many} ranks", "ms", [1e3 * each for each in pairs.seconds])
            yield figure(f"against {many // 8}", samples=pairs.time_ratios)
            yield figure("open files", "files", [_open_files(large)])
