"""DTensor's placements and FSDP2's parameters."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tensortap._torch.compat.lookup import optional

#: Whether `distribute_tensor` cuts a strided shard's dimension into all its chunks at once, while
#: FSDP2 cuts it in two rounds.
STRIDED_CUTS_DIFFER = torch.__version__ < "2.10"


def is_initialized() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def is_dtensor(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "_local_tensor")


def split_factor(placement: Any) -> int | None:
    """Into how many pieces a dimension is cut before each piece is sharded: 1 for a plain Shard,
    more where FSDP2 shards what tensor parallelism has. None for any other placement."""
    if type(placement).__name__ == "_StridedShard":
        return int(placement.split_factor)
    return 1 if type(placement).__name__ == "Shard" else None


def is_sharded_in_mesh_order(dtensor: Tensor) -> bool:
    """Whether its placements apply from left to right, as they do unless it says otherwise."""
    order = optional("_spec.shard_order", dtensor) or ()
    return all(list(entry.mesh_dims) == sorted(entry.mesh_dims) for entry in order)


def fsdp2_groups(module: nn.Module) -> list[Any]:
    """The groups of parameters that FSDP2 gathers and reduces together for this module."""
    if not hasattr(type(module), "_get_fsdp_state"):
        return []
    state = module._get_fsdp_state()  # type: ignore[operator]
    groups = getattr(state, "_fsdp_param_groups", None) or [optional("_fsdp_param_group", state)]
    return [group for group in groups if group is not None]


def gathered_parameters(module: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
    """The whole parameters that FSDP2 has put into `module` and its submodules for the moment,
    each with the shard that the optimizer knows."""
    for group in fsdp2_groups(module):
        for each in getattr(group, "fsdp_params", ()):
            for key in ("_unsharded_param", "_sharded_post_forward_param"):
                if (gathered := getattr(each, key, None)) is not None:
                    yield gathered, each.sharded_param
