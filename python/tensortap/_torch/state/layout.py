"""What this rank holds of each parameter, and where it finds the values, the gradient and the copy
that the optimizer updates. The adapters in `frameworks/` change what is not as in plain PyTorch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from tensortap._errors import BadValueError
from tensortap._torch import compat
from tensortap._torch.state import shards
from tensortap._torch.state.shards import Axis, Span, Split
from tensortap._torch.structure import Structure

#: The `shards` of `attach`.
ShardRule: TypeAlias = Callable[[str, Tensor], tuple[int, int, int] | None]


@dataclass(frozen=True, slots=True)
class Source:
    """`read` gives the tensor as it is now, or None. With a `span`, it gives just that."""

    read: Callable[[], Tensor | None]
    span: Span | None = None

    @classmethod
    def cut_from(cls, buffer: Callable[[], Tensor | None], span: Span) -> "Source":
        return cls(lambda: None if (found := buffer()) is None else span.of(found), span)


@dataclass(slots=True)
class Held:
    """One parameter, as far as this rank holds it."""

    parameter: Tensor
    #: Without any flattening. None while it is lazy.
    shape: tuple[int, ...] | None
    value: Source
    gradient: Source
    #: What the optimizer knows, and the part of it that is this parameter's.
    master: Tensor
    master_span: Span | None = None
    #: Whether `.grad` is complete when a backward pass that reached it ends. If not, an adapter
    #: tells when the gradient is.
    by_autograd: bool = True
    splits: list[Split] = field(default_factory=list)
    #: A copy that another rank has under another name.
    duplicate: bool = False
    _places: dict[Span | None, str] = field(default_factory=dict)

    @classmethod
    def plain(cls, parameter: Tensor) -> "Held":
        # These read without running Python code.
        value, gradient = [parameter].__getitem__, partial(getattr, parameter, "grad")
        shape = None if is_lazy(parameter) or parameter.is_nested else tuple(parameter.shape)
        return cls(parameter, shape, Source(partial(value, 0)), Source(gradient), parameter)

    def place(self, span: Span | None) -> str:
        if self.duplicate:
            return shards.NOWHERE
        if self.shape is None or not (self.splits or span):
            return ""
        if span not in self._places:
            self._places[span] = shards.place_by_hand(self.shape, self.splits, span)
        return self._places[span]

    def has_no_elements(self) -> bool:
        """Other ranks have them all. This one stores empty records, to show that none is lost."""
        return self.master_span is not None and self.master_span.is_empty

    def own_part(self, like_master: Tensor) -> tuple[Tensor, str]:
        """This parameter's local values in a tensor of the master's shape, and their place."""
        if compat.distributed.is_dtensor(like_master):
            return compat.tensors.unwrap_tensor(like_master), shards.place_of(like_master)
        span = self.master_span
        return like_master if span is None else span.of(like_master), self.place(span)


class Layout:
    def __init__(self, structure: Structure) -> None:
        self.held = {name: Held.plain(each) for name, each in structure.parameters.items()}
        self._identities = _identities(structure)
        self._lazy = [each for each in structure.parameters.values() if is_lazy(each)]
        self._by_master: dict[int, list[str]] | None = None
        self._names_in: dict[tuple[int, ...], list[str]] = {}

    def fits(self, structure: Structure) -> bool:
        return self._identities == _identities(structure)

    def has_grown(self) -> bool:
        """Whether a lazy parameter has since got its values."""
        return not all(map(is_lazy, self._lazy))

    def by_parameter(self) -> dict[int, tuple[str, Held]]:
        """By the id of the model's parameter."""
        return {id(held.parameter): (name, held) for name, held in self.held.items()}

    def names_in(self, groups: Iterable[dict[str, Any]]) -> list[str]:
        """The parameters that an optimizer with these `param_groups` updates."""
        key = tuple(map(id, [each for group in groups for each in group["params"]]))
        if (names := self._names_in.get(key)) is None:
            if self._by_master is None:
                self._by_master = {}
                for name, held in self.held.items():
                    self._by_master.setdefault(id(held.master), []).append(name)
            names = [name for each in key for name in self._by_master.get(each, ())]
            if names:  # other keys may be of tensors that come and go
                self._names_in[key] = names
        return names

    def split_by(self, rule: ShardRule) -> None:
        own = torch.distributed.get_rank() if compat.distributed.is_initialized() else 0
        for name, held in self.held.items():
            if held.shape is None or (answer := rule(name, held.parameter)) is None:
                continue
            dim, index, count = _checked(name, answer, held.shape)
            first = max(own - index, 0)
            held.splits = [Split(Axis(tuple(range(first, first + count)), index), dim)]


def _identities(structure: Structure) -> dict[str, int]:
    return {name: id(parameter) for name, parameter in structure.parameters.items()}


def _checked(name: str, answer: object, shape: tuple[int, ...]) -> tuple[int, int, int]:
    match answer:
        case (int(dim), int(index), int(count)):
            if -len(shape) <= dim < len(shape) and 0 <= index < count:
                return dim % len(shape), index, count
    raise BadValueError(
        f"shards gave {answer!r} for {name!r}, of shape {list(shape)}. Give None for a replica, or "
        "(dim, index, count), with one of its dimensions and an index from 0 to count - 1."
    )
