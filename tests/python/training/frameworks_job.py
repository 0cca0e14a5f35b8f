"""Trains one model in many ways on two ranks: `frameworks_job.py FOLDER [WAY...]`.

Each way makes a run in that folder. All accumulate two batches, clip, and update by AdamW.
"""

import os
import sys
import warnings
from collections import OrderedDict
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import megatron_stand_in
import torch
import torch.distributed as dist
from torch import nn

import tensortap as tt

RANKS, STEPS, MAX_NORM = 2, 3, 0.05
FAMILIES = ["param", "grad", "optim", "final_grad", "update", "staleness"]


def new_model():
    """Most sizes are odd, so ranges end inside rows, and one rank has nothing of `head.bias`."""
    torch.manual_seed(0)
    layers = {"embed": nn.Linear(5, 5), "up": nn.Linear(5, 6), "tanh": nn.Tanh()}
    return nn.Sequential(OrderedDict(layers, down=nn.Linear(6, 7), head=nn.Linear(7, 1)))


def new_optimizer(parameters):
    # With a small eps, the first update would be the sign of the gradient, rounding and all.
    return torch.optim.AdamW(parameters, lr=0.01, eps=1e-3)


def batch(step):
    return torch.randn(8, 5, generator=torch.Generator().manual_seed(step))


def own_batches(step):
    return batch(step).chunk(RANKS)[dist.get_rank()].chunk(2)


def loss_of(output, target=None):
    return (output.float() - 1).square().mean()


def listeners():
    state = [f"{family}/*" for family in FAMILIES]
    everything = [*state, "act/*", "act_grad/*"]
    return [tt.TensorListener(state), tt.StatsListener(everything), tt.NormListener("grad/*")]


def record(path, model, optimizer, train_step, **options):
    with tt.Recorder(path, listeners(), config={"ring.size": "2MiB"}) as recorder:
        recorder.attach(model, optimizer, **options)
        for step in range(STEPS):
            with recorder.step(step):
                train_step(step)


def watch(path, model, optimizer, train_step):
    with tt.watch(model, optimizer, path, listeners(), config={"ring.size": "2MiB"}):
        for step in range(STEPS):
            train_step(step)


def clip_across_ranks(gradients, replicas=()):
    gradients = [getattr(gradient, "_local_tensor", gradient) for gradient in gradients]
    squares = sum(gradient.square().sum() for gradient in gradients)
    squares = squares - sum(gradient.square().sum() for gradient in replicas) / 2
    dist.all_reduce(squares)
    for gradient in gradients:
        gradient.mul_(min(MAX_NORM / (squares.sqrt().item() + 1e-6), 1))


def fsdp1(path, run=record, inner=False, **options):
    from torch.distributed.fsdp import FullyShardedDataParallel

    wrap = partial(FullyShardedDataParallel, device_id=torch.device("cpu"), **options)
    model = new_model()
    model.down = wrap(model.down)
    wrapped = wrap(model)
    optimizer = new_optimizer(wrapped.parameters())

    def train_step(step):
        for index, x in enumerate(own_batches(step)):
            with wrapped.no_sync() if index == 0 and step == 1 else nullcontext():
                (loss_of(wrapped(x)) / 2).backward()
        wrapped.clip_grad_norm_(MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()

    run(path, model if inner else wrapped, optimizer, train_step)


def fsdp1_unsharded(path):
    from torch.distributed.fsdp import ShardingStrategy

    fsdp1(path, sharding_strategy=ShardingStrategy.NO_SHARD, use_orig_params=True)


def fsdp2(path):
    """It finalises backward by hand where PyTorch can, and else with the last batch."""
    from torch.distributed.fsdp import fully_shard

    model, mesh = new_model(), dist.init_device_mesh("cpu", (RANKS,))
    fully_shard(model.down, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = new_optimizer(model.parameters())
    if by_hand := hasattr(model, "set_manual_backward_finalization"):
        model.set_manual_backward_finalization(True)

    def train_step(step):
        for index, x in enumerate(own_batches(step)):
            model.set_is_last_backward(index == 1)
            (loss_of(model(x)) / 2).backward()
        if by_hand:
            model.finalize_backward()
        # Such a hook would make FSDP2 wait for each gradient that it offloads.
        assert not any(each._post_accumulate_grad_hooks for each in model.parameters())
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()

    record(path, model, optimizer, train_step)


def tensor_parallel(path):
    from torch.distributed.tensor import parallel

    model, mesh = new_model(), dist.init_device_mesh("cpu", (RANKS,))
    plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh, plan)
    optimizer = new_optimizer(model.parameters())

    def train_step(step):
        for x in batch(step).chunk(2):
            (loss_of(model(x)) / 2).backward()
        whole = [*model.embed.parameters(), *model.head.parameters(), model.down.bias]
        replicas = [getattr(each.grad, "_local_tensor", each.grad) for each in whole]
        clip_across_ranks([each.grad for each in model.parameters()], replicas)
        optimizer.step()
        optimizer.zero_grad()

    record(path, model, optimizer, train_step)


def pipeline(path, sharded=False, zero_bubble=False):
    from torch.distributed import pipelining
    from torch.distributed.fsdp import fully_shard

    whole, rank, group = new_model(), dist.get_rank(), None
    parts = (
        [whole[:1], whole[1:3], whole[3:4], whole[4:]] if zero_bubble else [whole[:3], whole[3:]]
    )
    own = dict(list(enumerate(parts))[rank::RANKS])
    if sharded:
        mesh = dist.init_device_mesh("cpu", (RANKS, 1), mesh_dim_names=("pp", "dp"))
        group = mesh["pp"].get_group()
        fully_shard(own[rank], mesh=mesh["dp"])
    stages = [
        pipelining.PipelineStage(part, index, len(parts), torch.device("cpu"), group=group)
        for index, part in own.items()
    ]
    if zero_bubble:
        schedule = pipelining.ScheduleInterleavedZeroBubble(stages, 4, loss_fn=loss_of)
        model = nn.ModuleDict([item for part in own.values() for item in part.named_children()])
    else:
        schedule, model = pipelining.ScheduleGPipe(stages[0], 4, loss_fn=loss_of), own[rank]
    optimizer = new_optimizer(model.parameters())

    def train_step(step):
        schedule.step(target=batch(step)) if rank else schedule.step(batch(step))
        clip_across_ranks([each.grad for each in model.parameters()])
        optimizer.step()
        optimizer.zero_grad()

    record(path, model, optimizer, train_step)


class Experts(nn.ModuleList):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Linear(5, 1) for _ in range(RANKS))

    def forward(self, x, expert):
        return self[expert](x)


def unused_parameters(path):
    model = nn.parallel.DistributedDataParallel(Experts(), find_unused_parameters=True)

    def train_step(step):
        model.zero_grad()
        loss_of(model(batch(step), dist.get_rank())).backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)

    with warnings.catch_warnings():
        # Both are true of this job.
        warnings.filterwarnings(
            "ignore", "These selected modules were not called|The pattern 'optim"
        )
        record(path, model, None, train_step)


def zero(path, stage, run=record, inner=False, zero_options=(), **config):
    import deepspeed

    model = new_model()
    groups = [[each for each in model.parameters() if each.dim() == dim] for dim in (2, 1)]
    config |= {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": MAX_NORM,
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, **dict(zero_options)},
    }
    optimizer = new_optimizer([{"params": group} for group in groups])
    engine, optimizer, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    dtype = model.head.bias.dtype

    def train_step(step):
        for x in own_batches(step):
            engine.backward(loss_of(engine(x.to(dtype))))
            engine.step()

    run(path, model if inner else engine, optimizer, train_step)


class _SumOverRanks(torch.autograd.Function):
    """Of the values, or else of the gradient."""

    @staticmethod
    def forward(context, x, in_forward):
        context.in_forward = in_forward
        return _SumOverRanks.total(x) if in_forward else x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient if context.in_forward else _SumOverRanks.total(gradient), None

    @staticmethod
    def total(x):
        dist.all_reduce(x := x.clone())
        return x


SPLIT_ALONG = {"up.weight": 0, "up.bias": 0, "down.weight": 1}


def split_by_hand(model):
    for name, dim in SPLIT_ALONG.items():
        parameter = model.get_parameter(name)
        parameter.data = parameter.data.chunk(RANKS, dim)[dist.get_rank()].clone()
    model.up.register_forward_pre_hook(lambda _, args: _SumOverRanks.apply(args[0], False))
    down = model.down
    down.forward = lambda x: _SumOverRanks.apply(x @ down.weight.T, True) + down.bias
    return [each for name, each in model.named_parameters() if name not in SPLIT_ALONG]


def by_hand(path):
    model = new_model()
    replicas, optimizer = split_by_hand(model), new_optimizer(model.parameters())

    def shards(name, parameter):
        return (SPLIT_ALONG[name], dist.get_rank(), RANKS) if name in SPLIT_ALONG else None

    def train_step(step):
        loss_of(model(batch(step))).backward()
        clip_across_ranks([each.grad for each in model.parameters()], [p.grad for p in replicas])
        optimizer.step()
        optimizer.zero_grad()

    record(path, model, optimizer, train_step, shards=shards)


def megatron(path, tensor_parallel):
    model, replicas = new_model(), []
    if tensor_parallel:
        replicas = split_by_hand(model)
        for name, dim in SPLIT_ALONG.items():
            megatron_stand_in.mark_as_split(model.get_parameter(name), dim)

    def clip(optimizer):
        gradients = [each.grad for each in optimizer.param_groups[0]["params"]]
        clip_across_ranks(gradients, [each.main_param.grad for each in replicas])

    with megatron_stand_in.imported(tensor_parallel):
        wrapped = megatron_stand_in.DistributedDataParallel(model)
        optimizer = megatron_stand_in.get_optimizer(wrapped, new_optimizer, clip)

        def train_step(step):
            wrapped.zero_grad_buffer()
            optimizer.zero_grad()
            for x in batch(step).chunk(2) if tensor_parallel else own_batches(step):
                (loss_of(wrapped(x)) / 2 * optimizer.get_loss_scale()).backward()
            wrapped.finish_grad_sync()
            optimizer.step()

        (record if tensor_parallel else watch)(path, wrapped, optimizer, train_step)


_OFFLOAD = {"offload_optimizer": {"device": "cpu"}}
_BFLOAT16 = {"bf16": {"enabled": True}}
_FLOAT16 = {"fp16": {"enabled": True, "loss_scale": 128}}

IN_FLOAT32 = {
    "fsdp1_flat": fsdp1,
    "fsdp1_original": partial(fsdp1, run=watch, use_orig_params=True),
    "fsdp1_from_inside": partial(fsdp1, run=watch, inner=True),
    "fsdp1_unsharded": fsdp1_unsharded,
    "fsdp2": fsdp2,
    "tensor_parallel": tensor_parallel,
    "pipeline": pipeline,
    "pipeline_over_fsdp2": partial(pipeline, sharded=True),
    "pipeline_zero_bubble": partial(pipeline, zero_bubble=True),
    "by_hand": by_hand,
    "megatron_tensor_parallel": partial(megatron, tensor_parallel=True),
    "megatron_distributed_optimizer": partial(megatron, tensor_parallel=False),
    "zero_0": partial(zero, stage=0, run=watch),
    "zero_1": partial(zero, stage=1),
    "zero_2": partial(zero, stage=2, run=watch, inner=True),
    "zero_2_round_robin": partial(zero, stage=2, zero_options={"round_robin_gradients": True}),
    "zero_2_offload": partial(zero, stage=2, zero_options=_OFFLOAD),
    "zero_3": partial(zero, stage=3, run=watch),
    "zero_3_offload": partial(zero, stage=3, zero_options=_OFFLOAD),
}
IN_16_BITS = {
    "zero_0_bfloat16": partial(zero, stage=0, **_BFLOAT16),
    "zero_1_bfloat16": partial(zero, stage=1, data_types={"grad_accum_dtype": "fp32"}, **_BFLOAT16),
    "zero_2_float16": partial(zero, stage=2, **_FLOAT16),
    "zero_3_float16": partial(zero, stage=3, **_FLOAT16),
}
WAYS = {"unused_parameters": unused_parameters, **IN_FLOAT32, **IN_16_BITS}


def on_rank(rank, folder, ways):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    for way in ways:
        WAYS[way](folder / way)
    dist.destroy_process_group()


def main(folder, ways):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu")
    torch.set_num_threads(1)
    if any(way.startswith("zero") for way in ways):
        import deepspeed

        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would be compiled
        # It asks whether the processor is fast at float16, and PyTorch computes it anyway.
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
    # Forked, so that the libraries are imported once.
    torch.multiprocessing.start_processes(on_rank, (folder, ways), RANKS, start_method="fork")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(WAYS))
