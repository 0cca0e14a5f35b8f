"""Watches each operator, and follows non-finite values back to the one that made them.

A mask's infinities are not bad, and neither is a NaN that the call discards. So each bad tensor
carries its origin on, and what counts is the origin that reaches the call's result.
"""

import linecache
import math
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from tensortap._replay.values import NAN, PLUS_INF, example, nonfinite_kinds, summary
from tensortap._torch import compat
from tensortap._torch.eager.calls import LIBRARIES
from tensortap._torch.parts import tensor_parts

_OWN_FOLDER = f"{Path(__file__).parent}/"
#: Given an infinite number, these write it on purpose.
_FILLS = {"constant_pad_nd", "fill", "full", "full_like", "index_fill", "masked_fill", "new_full"}
_FILLS |= {"scalar_tensor", "scatter", "where"}
#: These may turn a mask's -inf into +inf.
_SIGN_CHANGES = {"abs", "div", "mul", "neg", "pow", "rsub", "sub"}
_UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty"}
_UNINITIALISED |= {"new_empty_strided"}


class Line(NamedTuple):
    file: str
    line: int
    function: str
    code: str

    @property
    def is_users(self) -> bool:
        return not self.file.startswith(LIBRARIES)


@dataclass(frozen=True, slots=True)
class Site:
    """Where an operator ran."""

    operator: str
    module: str | None
    stack: list[Line]  # outermost first


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a bad value was made, or the kept tensor that had it already."""

    order: int
    output: dict[str, Any]
    given: str | None = None
    #: In backward, the forward operator whose derivative made it.
    site: Site | None = None
    #: In backward, the autograd node and the operator that it was running.
    backward: tuple[str, str] | None = None
    inputs: list[Any] = field(default_factory=list)
    example: dict[str, Any] | None = None
    #: Where its infinity turned into NaN.
    then_nan: Site | None = None


def _floats(value: object) -> list[Tensor]:
    parts = (tensor for _, tensor in tensor_parts(value))
    return [each for each in parts if each.is_floating_point() or each.is_complex()]


def _memory(tensor: Tensor) -> int:
    """The same for a tensor, its views, and what autograd has saved of it."""
    if tensor.is_sparse:
        tensor = compat.tensors.sparse_values(tensor)
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


class Trace(compat.tensors.DispatchMode):  # type: ignore[misc]
    def __init__(self, paths: dict[int, str]) -> None:
        super().__init__()
        self.operators = 0
        #: The first bad value that any operator made, whatever became of it.
        self.first: Origin | None = None
        self._paths = paths
        self._origins: dict[int, Origin] = {}  # by memory
        self._sites: dict[int, Site] = {}  # by the number of the autograd node
        self._thread, self._next_node = threading.get_ident(), compat.autograd.next_node_number()
        self._last_site: Site | None = None

    def give(self, name: str, tensor: Tensor) -> None:
        """Of the inputs and buffers, one with only -inf may be a mask."""
        kinds = nonfinite_kinds(tensor)
        if kinds & {NAN, PLUS_INF} or (kinds and not name.startswith(("input/", "buffer/"))):
            self._origins[_memory(tensor)] = Origin(self.operators, summary(tensor), given=name)

    def origin(self, tensors: Iterable[Tensor]) -> Origin | None:
        """The earliest behind the bad values in these."""
        return self._earliest(tensor for tensor in tensors if nonfinite_kinds(tensor))

    def _earliest(self, nonfinite: Iterable[Tensor]) -> Origin | None:
        found = [origin for each in nonfinite if (origin := self._origins.get(_memory(each)))]
        return min(found, key=lambda each: (each.order, each.then_nan is None), default=None)

    def __torch_dispatch__(
        self, operator: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        self.operators += 1
        name = operator.name().partition(".")[0]
        verb = name.removeprefix("aten::").removesuffix("_")
        operands = [*args, *(value for key, value in kwargs.items() if key != "out")]
        tensors = _floats(operands)
        kinds_in = [set() if operator.is_view else nonfinite_kinds(each) for each in tensors]
        if verb in ("copy", "fill") and tensors and tensors[0] is args[0]:
            kinds_in[0] = set()  # it is overwritten
        # Batch norm does not declare that it changes its running statistics.
        if changes := compat.tensors.changes_arguments(operator) or "batch_norm" in verb:
            operands = [each.clone() if isinstance(each, Tensor) else each for each in operands]

        result = operator(*args, **kwargs)

        outputs = _floats(result)
        for tensor, before in zip(tensors, kinds_in, strict=True) if changes else ():
            if nonfinite_kinds(tensor) - before and not any(tensor is each for each in outputs):
                outputs.append(tensor)
        site = self._site(name)
        self._note_nodes(site, bool(outputs) and any(each.requires_grad for each in tensors))
        if operator.is_view and verb != "lift_fresh":
            return result
        shared = {_memory(each) for each in (*tensors, *_floats(kwargs.get("out")))}
        inherited = self._earliest(t for t, kinds in zip(tensors, kinds_in, strict=True) if kinds)
        came_in = set().union(*kinds_in)
        for output in outputs:
            if verb in _UNINITIALISED:
                output.zero_()
            if verb == "lift_fresh" or _memory(output) not in shared:  # it may have been reused
                self._origins.pop(_memory(output), None)
            if not (kinds := nonfinite_kinds(output)):
                continue
            if inherited is not None and verb != "lift_fresh":
                turns = NAN in kinds and NAN not in came_in and inherited.then_nan is None
                origin = replace(inherited, then_nan=self._blamed(site)) if turns else inherited
            elif _is_meant(verb, operands, came_in, kinds):
                continue
            else:
                origin = self._new_origin(operator, site, operands, output)
            self._origins[_memory(output)] = origin
        return result

    def _site(self, operator: str) -> Site:
        stack, module = [], None
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code.co_filename.startswith(_OWN_FOLDER):
            frame = frame.f_back
        while frame is not None and not frame.f_code.co_filename.startswith(_OWN_FOLDER):
            code, line = frame.f_code, frame.f_lineno
            if code.co_name == "forward":
                module = module or self._paths.get(id(frame.f_locals.get("self")))
            if code.co_name == "forward" or not code.co_filename.startswith(LIBRARIES):
                text = linecache.getline(code.co_filename, line).strip()
                stack.append(Line(code.co_filename, line, code.co_name, text))
            frame = frame.f_back
        return Site(operator, module, stack[::-1])

    def _note_nodes(self, site: Site, differentiable: bool) -> None:
        """An operator's node is made just before it runs, but after it if it changes a view."""
        if threading.get_ident() != self._thread:  # a device's backward numbers its own nodes
            return
        numbers = range(self._next_node, compat.autograd.next_node_number())
        for number in numbers:
            own = number == numbers[-1] and differentiable
            self._sites[number] = site if own else self._last_site or site
        self._next_node, self._last_site = numbers.stop, site

    def _blamed(self, site: Site) -> Site:
        """In backward, the forward operator, unless the user's own code is running."""
        node = compat.autograd.running_node()
        if node is None or isinstance(node, BackwardCFunction):
            return site
        if any(line.is_users for line in site.stack):  # a hook, or a checkpoint's second run
            return site
        return self._sites.get(compat.autograd.node_number(node), site)

    def _new_origin(self, operator: Any, site: Site, operands: list[Any], output: Tensor) -> Origin:
        node = compat.autograd.running_node()
        pointwise = torch.Tag.pointwise in operator.tags or site.operator == "aten::_to_copy"
        origin = Origin(
            self.operators,
            summary(output),
            site=self._blamed(site),
            backward=None if node is None else (node.name(), site.operator),
            inputs=[summary(tensor) for _, tensor in tensor_parts(operands)],
            example=example(operands, output) if pointwise else None,
        )
        self.first = self.first or origin
        return origin


def _is_meant(verb: str, operands: list[Any], came_in: set[str], kinds: set[str]) -> bool:
    """Whether the infinities in an output are a mask's, written or passed on."""
    if NAN in kinds:
        return False
    if verb in _FILLS and any(isinstance(each, float) and math.isinf(each) for each in operands):
        return True
    return kinds <= came_in or (bool(came_in) and verb in _SIGN_CHANGES)
