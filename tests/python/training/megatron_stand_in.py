"""Stands in for Megatron Core 0.21, whose buffers and optimizers need a GPU.

It has the names that tensortap reads, and moves gradients in the same order. Two ranks are either
one tensor-parallel group, or one data-parallel group with the distributed optimizer.
"""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn

_groups = {}


@contextmanager
def imported(tensor_parallel):
    alone = dist.new_subgroups(1)[0]
    _groups["tensor"], _groups["data"] = (dist.group.WORLD, alone)[:: 1 if tensor_parallel else -1]
    parallel_state = SimpleNamespace(
        model_parallel_is_initialized=lambda: True,
        get_tensor_model_parallel_group=lambda: _groups["tensor"],
    )
    modules = {
        "megatron.core": SimpleNamespace(parallel_state=parallel_state),
        "megatron.core.optimizer.optimizer": SimpleNamespace(MegatronOptimizer=MegatronOptimizer),
    }
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]


def mark_as_split(parameter, dim):
    parameter.tensor_model_parallel = True
    parameter.partition_dim, parameter.partition_stride = dim, 1


class DistributedDataParallel(nn.Module):
    """Moves each gradient from `.grad` into one buffer as soon as backward has made it."""

    __module__ = "megatron.core.distributed.distributed_data_parallel"

    def __init__(self, module):
        super().__init__()
        self.module, self.params = module, list(module.parameters())[::-1]
        sizes = [each.numel() for each in self.params]
        self.gradients = torch.zeros(sum(sizes) + sum(sizes) % 2)
        self.starts = [sum(sizes[:index]) for index in range(len(sizes))]
        for parameter, start in zip(self.params, self.starts, strict=True):
            parameter.main_grad = self.gradients[start:][: parameter.numel()].view_as(parameter)
            parameter.register_post_accumulate_grad_hook(self._move)

    def _move(self, parameter):
        parameter.main_grad.add_(parameter.grad)
        parameter.grad = None

    def forward(self, x):
        return self.module(x)

    def zero_grad_buffer(self):
        self.gradients.zero_()

    def finish_grad_sync(self):
        """A reduce-scatter: the other ranks' parts of the buffer stay as they were."""
        group = _groups["data"]
        mean = self.gradients / group.size()
        dist.all_reduce(mean, group=group)
        own = self.gradients.chunk(group.size())[group.rank()]
        own.copy_(mean.chunk(group.size())[group.rank()])


class MegatronOptimizer:
    grad_scaler = "constant"

    def get_loss_scale(self):
        return torch.tensor([64.0])

    def zero_grad(self):
        self.optimizer.zero_grad()


class Float16OptimizerWithFloat16Params(MegatronOptimizer):
    def __init__(self, model, new_optimizer, clip):
        for parameter in model.params:
            parameter.main_param = parameter.detach().clone()
        self.float16_groups, self.clip = [model.params], clip
        self.fp32_from_float16_groups = [[each.main_param for each in model.params]]
        self.optimizer = new_optimizer(self.fp32_from_float16_groups[0])

    def step(self):
        for parameter in self.float16_groups[0]:
            parameter.main_param.grad = parameter.main_grad.div_(self.get_loss_scale())
        self.clip(self.optimizer)
        self.optimizer.step()
        for parameter in self.float16_groups[0]:
            parameter.data.copy_(parameter.main_param)


class DistributedOptimizer(MegatronOptimizer):
    def __init__(self, model, new_optimizer, clip):
        self.data_parallel_group, self.buffers, self.clip = _groups["data"], [model], clip
        size = len(model.gradients) // self.data_parallel_group.size()
        first = size * self.data_parallel_group.rank()
        self.model_param_gbuf_map, self.model_param_group_index_map, masters = {}, {}, []
        for parameter, start in zip(model.params, model.starts, strict=True):
            own = slice(max(first - start, 0), min(first + size - start, parameter.numel()))
            if own.start < own.stop:
                self.model_param_gbuf_map[parameter] = own
                self.model_param_group_index_map[parameter] = 0, len(masters)
                masters.append(parameter.detach().view(-1)[own])
        self.optimizer = new_optimizer(masters)

    def _get_model_param_range_map(self, parameter):
        own = self.model_param_gbuf_map[parameter]
        return {"param": SimpleNamespace(start=own.start, end=own.stop)}

    def step(self):
        masters = self.optimizer.param_groups[0]["params"]
        for master, (parameter, own) in zip(
            masters, self.model_param_gbuf_map.items(), strict=True
        ):
            master.grad = parameter.main_grad.view(-1)[own].div_(self.get_loss_scale())
        self.clip(self.optimizer)
        self.optimizer.step()
        for parameter in self.buffers[0].params:
            gathered, own = torch.zeros(parameter.numel()), self.model_param_gbuf_map.get(parameter)
            if own is not None:
                gathered[own] = parameter.data.view(-1)[own]
            dist.all_reduce(gathered)
            parameter.data.copy_(gathered.view_as(parameter))


class ChainedOptimizer(MegatronOptimizer):
    def __init__(self, link):
        self.chained_optimizers = [link]

    @property
    def optimizer(self):
        return self.chained_optimizers[0].optimizer

    def step(self):
        self.chained_optimizers[0].step()


def get_optimizer(model, new_optimizer, clip):
    """`clip` is given the torch optimizer, whose gradients are unscaled by then."""
    distributed = _groups["data"].size() > 1
    kind = DistributedOptimizer if distributed else Float16OptimizerWithFloat16Params
    return ChainedOptimizer(kind(model, new_optimizer, clip))
