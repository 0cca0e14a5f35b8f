"""Takes `input_grad/*`: what one call of a module passes back to each of its inputs.

An input's own gradient has the shares of all its other uses too, and an alias in the graph would
change the order of autograd's sums, and so the training's bits. So the graph is left as it is: the
nodes that the call has made are searched for edges to the input, and what those carry is added up.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from tensortap._recorder_ext import SitePair
from tensortap._torch import compat, tensors
from tensortap._torch.eager import activations
from tensortap._torch.parts import input_parts, tensor_parts
from tensortap._torch.sites import Sites

#: A node and the number of its output, or the id of a leaf.
_Edge: TypeAlias = tuple[Any, int] | int


def _edge_to(tensor: Tensor) -> _Edge:
    return id(tensor) if tensor.grad_fn is None else (tensor.grad_fn, tensor.output_nr)


@dataclass(slots=True)
class _Input:
    pair: SitePair
    call: int
    tensor: Tensor
    version: int
    edge: _Edge
    #: An in-place op on a view sends the gradient to the view's base.
    base_edge: _Edge | None


class _Sum:
    """Of what some edges carry in one backward pass, which need not run them all."""

    def __init__(self, edges: int, take: Callable[[Tensor], None], shape: torch.Size) -> None:
        self._edges, self._take, self._shape = edges, take, shape
        self._total: Tensor | None = None
        self._arrived = 0

    def add(self, index: int, of_base: bool, gradients: tuple[Tensor | None, ...], _: Any) -> None:
        if not self._arrived and self._edges > 1:
            compat.autograd.after_backward(self._finish)
        self._arrived += 1
        if (gradient := gradients[index]) is not None:
            if of_base or self._total is not None:
                with compat.tensors.without_modes(), torch.no_grad():
                    gradient = gradient.reshape(self._shape) if of_base else gradient
                    gradient = gradient if self._total is None else self._total + gradient
            self._total = gradient
        if self._arrived == self._edges:
            self._finish()

    def _finish(self) -> None:
        total, self._total, self._arrived = self._total, None, 0
        if total is not None:
            self._take(total)


class InputGradients:
    def __init__(self, sites: Sites, name: str) -> None:
        self._sites, self._name = sites, name
        #: Each thread's calls under way, with the number of each one's first node.
        self._calls: defaultdict[int, list[tuple[int, list[_Input]]]] = defaultdict(list)
        self._step_token = 0

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (token := self._sites.input_pair(self._name).gradient.step_token()) != self._step_token:
            self._step_token = token
            self._calls.clear()  # of those that raised
        inputs = []
        for suffix, tensor in input_parts(args, kwargs):
            pair = self._sites.input_pair(self._name + suffix)
            if (call := self._call_of(pair, tensor)) is not None:
                if self._sites.session.is_discovery_step():
                    tensors.announce(pair.gradient, tensor)
                base = compat.autograd.view_base(tensor)
                edges = _edge_to(tensor), None if base is None else _edge_to(base)
                inputs.append(_Input(pair, call, tensor, compat.autograd.version(tensor), *edges))
        self._calls[threading.get_ident()].append((compat.autograd.next_node_number(), inputs))

    def after(self, output: object) -> None:
        calls = self._calls[threading.get_ident()]
        first_node, inputs = calls.pop() if calls else (0, [])
        if not inputs or first_node < 0:
            return
        outputs = [tensor for _, tensor in tensor_parts(output)]
        users = defaultdict(list)
        for node, index, edge in _edges_below(outputs, first_node):
            users[edge].append((node, index))
        for each in inputs:
            self._hook(each, outputs, users)

    def _call_of(self, pair: SitePair, tensor: Tensor) -> int | None:
        """None if no gradient is to be taken of this run of the forward."""
        if not pair.gradient.due_outputs():
            return None
        if compat.autograd.graph_task_id() != -1:  # recomputed by activation checkpointing
            call = pair.state.first_runs.claim(self._step_token)
        else:
            call = pair.gradient.next_call()
            if compat.autograd.inside_autograd_function():
                pair.state.first_runs.note(self._step_token, call)
        if call is None or not torch.is_grad_enabled():
            return None
        if not tensor.requires_grad and compat.tensors.under_vmap(tensor) is not None:
            tensors.announce(pair.gradient, tensor)
            pair.gradient.skip(activations.INSIDE_VMAP, call, False)
        return call if tensor.requires_grad else None

    def _hook(
        self, given: _Input, outputs: list[Tensor], users: dict[_Edge, list[tuple[Any, int]]]
    ) -> None:
        tensor, pair = given.tensor, given.pair
        changed = compat.autograd.version(tensor) != given.version
        if not changed and any(tensor is output for output in outputs):
            activations.watch_gradient(pair, tensor, given.call)
            return
        edges = [(*use, False) for use in users.get(given.edge, ())]
        if changed and given.base_edge is not None:
            if not activations.is_like_its_base(tensor):
                pair.gradient.skip(activations.CHANGED_VIEW, given.call, False)
                return
            edges += [(*use, True) for use in users.get(given.base_edge, ())]
        take = partial(pair.take_gradient, given.call, self._step_token)
        total = _Sum(len(edges), take, torch.Size() if tensor.is_nested else tensor.shape)
        for node, index, of_base in edges:
            node.register_hook(partial(self._sites.session.shield, total.add, index, of_base))


def _edges_below(outputs: list[Tensor], first_node: int) -> Iterator[tuple[Any, int, _Edge]]:
    """Of the nodes from `first_node` on that lead to `outputs`, each with its index there."""
    pending, seen = [tensor.grad_fn for tensor in outputs], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen or compat.autograd.node_number(node) < first_node:
            continue
        seen.add(node)
        for index, (following, number) in enumerate(node.next_functions):
            if (leaf := getattr(following, "variable", None)) is not None:
                yield node, index, id(leaf)
            elif following is not None:
                yield node, index, (following, number)
                pending.append(following)
