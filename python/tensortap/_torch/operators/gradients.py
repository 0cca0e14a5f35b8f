"""Takes `op_grad/*`: what each node of the autograd graph computes in backward.

Hooks on the nodes change no kernel and no order of sums. A dispatch mode would, since under one
PyTorch picks other formulas for some derivatives.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from torch import Tensor

from tensortap._recorder_ext import SitePair
from tensortap._torch import compat, tensors
from tensortap._torch.sites import Sites


@lru_cache(maxsize=4096)
def _operator_name(node_name: str) -> str:
    """`NativeLayerNormBackward0` is `native_layer_norm_backward`."""
    name = node_name.rpartition("::")[2].rstrip("0123456789").lstrip("_")
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()


@dataclass(slots=True)
class _Output:
    index: int
    pair: SitePair
    call: int = 0


@dataclass(slots=True, frozen=True)
class NodeOwner:
    """A module whose `op_grad/*` is wanted."""

    sites: Sites
    name: str
    #: Is given each node that will run a part of the module's forward again.
    follow_checkpoint: Callable[[Any], None]


class NodeSearch:
    """Hooks the nodes that one thread makes during one outermost call.

    Autograd numbers its nodes as it makes them, so a node's number tells which module was running.
    """

    def __init__(self) -> None:
        #: From each of these numbers on, the nodes belong to that owner.
        self._starts: list[int] = []
        self._owners: list[NodeOwner | None] = []
        self._seen: set[int] = set()
        # Only a reentrant checkpoint ever runs the nodes that it recomputes. So those get their
        # calls when the first of them runs.
        self._uncounted: list[_Output] = []

    def change_owner(self, owner: NodeOwner | None) -> None:
        if (number := compat.autograd.next_node_number()) >= 0:
            self._starts.append(number)
            self._owners.append(owner)

    def hook_new_nodes(self, results: Iterable[Tensor]) -> None:
        """Those that lead to `results`."""
        if not self._starts:
            return
        found, pending = {}, [tensor.grad_fn for tensor in results]
        numbers = range(self._starts[0], compat.autograd.next_node_number())
        while pending:
            if (node := pending.pop()) is None:
                continue
            number = compat.autograd.node_number(node)
            if number in numbers and number not in self._seen:
                self._seen.add(number)
                following = [edge[0] for edge in node.next_functions]
                found[number] = node, following
                pending += following
        for number in sorted(found):
            if (owner := self._owners[bisect_right(self._starts, number) - 1]) is not None:
                self._hook(owner, *found[number])
        if compat.autograd.graph_task_id() == -1:
            self._count_calls()

    def _hook(self, owner: NodeOwner, node: Any, following: list[Any]) -> None:
        sites, operator = owner.sites, _operator_name(node.name())
        if "checkpoint" in operator:
            owner.follow_checkpoint(node)
        stem, discovering = f"{owner.name}:{operator}", sites.session.is_discovery_step()
        outputs = []
        for index, receiver in enumerate(following):
            if receiver is not None:
                pair = sites.operator_pair(f"{stem}:{index}" if len(following) > 1 else stem)
                if discovering or pair.gradient.due_outputs():
                    outputs.append(_Output(index, pair))
        if outputs:
            self._uncounted += outputs
            token = outputs[0].pair.gradient.step_token()
            node.register_hook(
                partial(sites.session.shield, self._take, outputs, token, discovering)
            )

    def _count_calls(self) -> None:
        uncounted, self._uncounted = self._uncounted, []
        for output in uncounted:
            output.call = output.pair.gradient.next_call()

    def _take(
        self,
        outputs: list[_Output],
        step_token: int,
        discovering: bool,
        gradients: tuple[Tensor | None, ...],
        _: object,
    ) -> None:
        if self._uncounted:
            self._count_calls()
        for output in outputs:
            if (gradient := gradients[output.index]) is not None:
                if discovering:
                    tensors.announce(output.pair.gradient, gradient)
                output.pair.take_gradient(output.call, step_token, gradient)
