"""FSDP2 and tensor parallelism keep DTensors, which tell their own places.

FSDP2 reduces gradients on a stream of its own, in backward or later, and a hook on a parameter
would make its copy to the CPU blocking. So gradients are taken when it has finalised their group.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tensortap._torch import compat
from tensortap._torch.frameworks.fitting import Fitting


def adapt(fitting: Fitting) -> None:
    known = fitting.layout.by_parameter()
    data_dimensions: dict[int, int] = {}  # of each parameter's mesh, by its id
    for module in (*fitting.structure.modules.values(), *fitting.structure.wrappers):
        for group in compat.distributed.fsdp2_groups(module):
            keys = [id(each.sharded_param) for each in group.fsdp_params]
            keys = [key for key in keys if key in known and key not in data_dimensions]
            for key in keys:
                known[key][1].by_autograd = False
                data_dimensions[key] = group.mesh_info.mesh.ndim
            if names := [known[key][0] for key in keys]:
                fitting.around(group, "finalize_backward", partial(_finalising, fitting, names))
    for key, (_, held) in known.items():
        if compat.distributed.is_dtensor(held.parameter):
            ranks = _tensor_parallel_ranks(held.parameter, data_dimensions.get(key, 0))
            if len(ranks) > 1:
                fitting.note_tensor_parallel(ranks)
                return


@contextmanager
def _finalising(fitting: Fitting, names: list[str]) -> Iterator[None]:
    yield
    fitting.gradients.reached(names)


def _tensor_parallel_ranks(parameter: Any, data_dimensions: int) -> list[int]:
    """FSDP2 puts its dimensions of the mesh first."""
    mesh = parameter.device_mesh
    if (coordinate := mesh.get_coordinate()) is None or mesh.ndim == data_dimensions:
        return []
    with compat.tensors.unobserved():
        ranks: list[int] = mesh.mesh[tuple(coordinate[:data_dimensions])].flatten().tolist()
    return ranks
