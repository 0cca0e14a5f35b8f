"""One Recorder's sites. A site is where the tensors of one name go, and is looked up once."""

from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tensortap import _recorder_ext
from tensortap._capture.arguments import as_bytes, wrong_type
from tensortap._capture.recording import Recording
from tensortap._recorder_ext import WANT_MASK, Session, Site, SitePair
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

_ONE_OF_SEVERAL_RESULTS = (
    "it is one of several results of a compiled graph, which may compute one from another, as a "
    "loss from logits. The act_grad of the submodule that made the result is whole"
)


class Sites:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._sites: dict[str, Site] = {}
        self._pairs: dict[str, SitePair] = {}
        self._input_pairs: dict[str, SitePair] = {}
        self._operator_pairs: dict[str, SitePair] = {}
        self._leaf_hooks: list[RemovableHandle] = []

    def get(self, name: str) -> Site:
        if (site := self._sites.get(name)) is None:
            site = self._sites[name] = self.session.site(as_bytes(name))
        return site

    def pair(self, name: str) -> SitePair:
        """`act/<name>` with its gradient."""
        return self._pairs.get(name) or self._pairs.setdefault(name, self._new_pair("act", name))

    def input_pair(self, name: str) -> SitePair:
        """`input/<name>` with its gradient."""
        pairs = self._input_pairs
        return pairs.get(name) or pairs.setdefault(name, self._new_pair("input", name))

    def operator_pair(self, name: str) -> SitePair:
        """`op_grad/<name>`, which counts its own calls."""
        if (pair := self._operator_pairs.get(name)) is None:
            site, state = self.get(f"op_grad/{name}"), activations.PairState(self._leaf_hooks)
            pair = self._operator_pairs[name] = SitePair(site, site, state)
        return pair

    def _new_pair(self, kind: str, name: str) -> SitePair:
        value, gradient = self.get(f"{kind}/{name}"), self.get(f"{kind}_grad/{name}")
        return SitePair(value, gradient, activations.PairState(self._leaf_hooks))

    def tap(self, name: str, value: object) -> None:
        if tensors.is_symbol(value):
            return
        if not isinstance(value, Tensor | None) and not tensor_parts(value):
            raise wrong_type("tensor", "a tensor, or a tuple, list or dict of them", value)
        if self.session.any_due():
            self.session.shield(self.take_outputs, name, value)

    def take_outputs(self, name: str, output: object) -> None:
        parts = tensor_parts(output)
        graphs = [compat.compiler.graph_of(tensor) for _, tensor in parts] if len(parts) > 1 else []
        for index, (suffix, tensor) in enumerate(parts):
            pair = self.pair(name + suffix)
            # One result of a compiled graph may feed another, out of sight of hooks outside it.
            if not graphs or graphs[index] is None or graphs.count(graphs[index]) == 1:
                pair.observe(tensor)
            else:
                self._take_without_gradient(pair, tensor)

    def _take_without_gradient(self, pair: SitePair, tensor: Tensor) -> None:
        if compat.autograd.graph_task_id() != -1:  # recomputed by activation checkpointing
            call = pair.state.first_runs.claim(pair.gradient.step_token())
        else:
            if self.session.is_discovery_step():
                activations.announce(pair, tensor)
            pair.value.take(tensor, call := pair.value.next_call(), False)
        if call is not None:
            pair.gradient.skip(_ONE_OF_SEVERAL_RESULTS, call, False)

    def take_inputs(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parts = input_parts(args, kwargs)
        self.begin_call(name)
        masks: list[tuple[str, Tensor]] = []
        others: list[tuple[str, Tensor]] = []
        for suffix, tensor in parts:
            is_mask = len(parts) > 1 and self.get(f"input/{name}{suffix}").due_outputs() & WANT_MASK
            (masks if is_mask else others).append((name + suffix, tensor))
        for mask in masks:  # which serves the other inputs too, so it goes first
            self.take_input(*mask)
        for other in others if masks else ():
            self.note_length(*other)
        for other in others:
            self.take_input(*other)

    def note_length(self, name: str, tensor: Tensor) -> None:
        """Of an input that comes with a mask."""
        if compat.autograd.graph_task_id() == -1 and not tensor.is_nested:
            shape = compat.tensors.unwrap_tensor(tensor).shape
            self.session.note_input(as_bytes(f"input/{name}"), shape)

    def begin_call(self, name: str) -> None:
        if compat.autograd.graph_task_id() == -1:  # or else it is recomputed
            self.get(f"input/{name}").begin_call()

    def take_input(self, name: str, tensor: Tensor) -> None:
        if compat.autograd.graph_task_id() == -1:  # or else it is recomputed
            site = self.get(f"input/{name}")
            self.offer(site, tensor, site.next_call())

    def offer(self, site: Site, tensor: Tensor, call: int = 0, provisional: bool = False) -> None:
        if self.session.is_discovery_step():
            tensors.announce(site, tensor)
        site.take(tensor, call, provisional)

    def remove_leaf_hooks(self) -> None:
        while self._leaf_hooks:
            self._leaf_hooks.pop().remove()


_sites: WeakKeyDictionary[Recording, Sites] = WeakKeyDictionary()


def sites_of(recording: Recording) -> Sites:
    if (sites := _sites.get(recording)) is None:
        sites = _sites[recording] = Sites(recording.session)
        recording.after_step.append(sites.remove_leaf_hooks)
    return sites
