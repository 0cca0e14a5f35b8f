"""One Recorder's names, each looked up in the extension once."""

from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tensortap import _recorder_ext
from tensortap._capture.arguments import as_bytes, wrong_type
from tensortap._recorder_ext import Channel, Point, Session
from tensortap._torch import compat, tensors
from tensortap._torch.eager import activations
from tensortap._torch.parts import input_parts, tensor_parts
from tensortap._torch.state import shards

_recorder_ext.load_pytorch(
    tensor_type=Tensor,
    parameter_type=nn.Parameter,
    take=shards.take,
    announce=activations.announce,
    watch_gradient=activations.watch_gradient,
    recomputed=activations.recomputed,
    **compat.extension.for_the_extension(),
)


class Places:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._channels: dict[str, Channel] = {}
        self._points: dict[str, Point] = {}
        self._leaf_hooks: list[RemovableHandle] = []

    def channel(self, name: str) -> Channel:
        if (channel := self._channels.get(name)) is None:
            channel = self._channels[name] = self.session.channel(as_bytes(name))
        return channel

    def point(self, name: str) -> Point:
        """`act/<name>` with its gradient."""
        if (point := self._points.get(name)) is None:
            act, grad = self.channel(f"act/{name}"), self.channel(f"act_grad/{name}")
            point = self._points[name] = Point(act, grad, activations.PointState(self._leaf_hooks))
        return point

    def tap(self, name: str, value: object) -> None:
        if tensors.is_symbol(value):
            return
        if not isinstance(value, Tensor | None) and not tensor_parts(value):
            raise wrong_type("tensor", "a tensor, or a tuple, list or dict of them", value)
        if self.session.any_due():
            self.session.shield(self.take_outputs, name, value)

    def take_outputs(self, name: str, output: object) -> None:
        parts = tensor_parts(output)
        for suffix, tensor in parts:
            self.point(name + suffix).observe(tensor)
        if len(parts) > 1:
            self._warn_of_partial_gradients(name, parts)

    def _warn_of_partial_gradients(self, name: str, parts: list[tuple[str, Tensor]]) -> None:
        """One result of a compiled graph may feed another, out of sight of hooks outside it."""
        results = [
            suffix for suffix, tensor in parts if compat.compiler.left_compiled_graph(tensor)
        ]
        if len(results) > 1 and any(self.point(name + each).grad.wanted() for each in results):
            self.session.warn_once(
                f"results of compiled {name}",
                f"{name!r} returns several results of a compiled graph. Where one is computed from "
                f"another, as a loss is from logits, act_grad/{name}:* lacks that part of the "
                "gradient. The act_grad of the submodule that made the result is whole. To silence "
                "this, leave those names out with a listener's exclude.",
            )

    def take_inputs(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for suffix, tensor in input_parts(args, kwargs):
            self.take_input(name + suffix, tensor)

    def take_input(self, name: str, tensor: Tensor) -> None:
        if compat.autograd.graph_task_id() == -1:  # or else it is recomputed
            channel = self.channel(f"input/{name}")
            self.offer(channel, tensor, channel.next_call())

    def offer(
        self, channel: Channel, tensor: Tensor, call: int = 0, provisional: bool = False
    ) -> None:
        if self.session.surveying():
            tensors.announce(channel, tensor)
        channel.take(tensor, call, provisional)

    def remove_leaf_hooks(self) -> None:
        while self._leaf_hooks:
            self._leaf_hooks.pop().remove()
