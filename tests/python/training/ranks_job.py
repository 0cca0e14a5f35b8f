"""What four ranks do under one torchrun: `ranks_job.py FOLDER`. Each way makes a run there."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import tensortap as tt

RANKS, STEPS = 4, 3
WHOLE = torch.arange(7 * 5 * 3, dtype=torch.float32).reshape(7, 5, 3)


class Model(nn.Module):
    """No size divides by 4, and most ranks have no row of `head`."""

    def __init__(self):
        super().__init__()
        self.up, self.down, self.head = nn.Linear(5, 7), nn.Linear(7, 6), nn.Linear(6, 1)

    def forward(self, x):
        return self.head(self.down(self.up(x).tanh()))


def new_model():
    torch.manual_seed(0)
    return Model().double()


def batch(step):
    return torch.randn(8, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(step))


def new_optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)


def open_run(path, **config):
    listeners = [
        tt.TensorListener(["param/*", "grad/*", "optim/*", "act/up", "act_grad/up"]),
        tt.StatsListener(["param/*", "grad/*", "act/*", "op/*", "op_grad/*"]),
        tt.HistogramListener("grad/*"),
        tt.StatsListener(["grad/*.weight", "act/up"], per=-1, extra="kurtosis", name="columns"),
        tt.StatsListener("grad/*.weight", per=0, name="rows"),
        tt.FingerprintListener("param/*", name="print"),
        tt.NormListener("grad/*", name="grad_norm"),
        tt.NormListener("act/up"),
    ]
    return tt.Recorder(path, listeners, config={"ring.size": "1MiB", **config})


def train(path, spread, data=(0, 1), **config):
    """`spread` distributes a model that is attached already. `data` is this rank's part."""
    model = new_model()
    with open_run(path, **config) as recorder:
        if spread is nn.parallel.DistributedDataParallel:
            model = spread(model)
            recorder.attach(model)
        else:
            recorder.attach(model)
            spread(model)
        optimizer = new_optimizer(model)
        recorder.attach(model, optimizer)
        for step in range(STEPS):
            with recorder.step(step):
                loss = model(batch(step).chunk(data[1])[data[0]]).square().mean()
                loss.backward()
                for parameter in model.parameters():  # as clipping would, after `grad/*`
                    parameter.grad.mul_(0.5)
                optimizer.step()
                optimizer.zero_grad()
                recorder.log("loss", loss)
            # FSDP2 leaves the root's parameters gathered after a forward with no backward.
            with recorder.step(step, "validate"), torch.no_grad():
                model(batch(0))
        if "listeners" in config:
            recorder.trigger("to be replayed")


def log_placements(path, grid):
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard

    shuffled, pair = DeviceMesh("cpu", [[3, 0], [1, 2]]), DeviceMesh("cpu", [1, 2])
    ways = {
        "rows_twice": (grid, [Shard(0), Shard(0)]),
        "blocks": (grid, [Shard(2), Shard(1)]),
        "copies": (grid, [Replicate(), Replicate()]),
        "copied_columns": (grid, [Replicate(), Shard(1)]),
        "strided": (grid, [_StridedShard(0, split_factor=2), Shard(0)]),
        "interleaved": (grid, [_StridedShard(0, split_factor=2), Replicate()]),
        "shuffled": (shuffled, [Shard(0), Shard(1)]),
        "two_ranks": (pair, [Shard(0)]),
    }
    with tt.Recorder(path, config={"ring.size": "1MiB"}) as recorder:
        for name, way in ways.items():
            whole = distribute_tensor(WHOLE, *way, src_data_rank=None)
            recorder.log(f"whole/{name}", whole, 0)
        uneven = [_StridedShard(1, split_factor=2), Replicate()]
        recorder.log("uneven", distribute_tensor(WHOLE, grid, uneven, src_data_rank=None), 0)
        recorder.log("partial", DTensor.from_local(WHOLE, grid, [Partial(), Replicate()]), 0)
        ragged = torch.ones(1 + dist.get_rank())
        recorder.log("ragged", DTensor.from_local(ragged, grid, [Shard(0), Shard(0)]), 0)
        recorder.log("whole/copies", WHOLE, 1)


def main(folder):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Replicate, init_device_mesh
    from torch.distributed.tensor import parallel as tp

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    line = init_device_mesh("cpu", (RANKS,))
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))

    def shard(model, mesh=line):
        fully_shard(model.down, mesh=mesh)
        fully_shard(model, mesh=mesh)

    def split(model, mesh=line):
        plan = {
            "up": tp.ColwiseParallel(use_local_output=False),
            "down": tp.RowwiseParallel(output_layouts=Replicate()),
        }
        tp.parallelize_module(model, mesh, plan)

    def split_and_shard(model):
        split(model, grid["tp"])
        shard(model, grid["dp"])

    train(folder / "ddp", nn.parallel.DistributedDataParallel, (rank, RANKS))
    train(folder / "fsdp", shard, (rank, RANKS))
    train(folder / "hsdp", lambda model: shard(model, grid), (rank, RANKS))
    train(folder / "tp", split)
    train(folder / "fsdp_tp", split_and_shard, (rank // 2, 2))
    # A collective in capture would never be joined by the rank that is left out.
    train(folder / "without_2", shard, (rank, RANKS), **{"capture.ranks": [0, 1, 3]})
    window = {"type": "window", "patterns": "*"}
    train(folder / "window", shard, (rank, RANKS), listeners=window)
    log_placements(folder / "placements", grid)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
