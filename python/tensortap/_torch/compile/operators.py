"""The operators that stand for capture inside a compiled graph.

They look up the step and the schedule when they run, so that one graph serves every step. A
`handle` says which module they belong to. It is a tensor, because identical blocks that are
compiled one by one reuse one graph, and a number in it would compile it again for each block.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensortap._capture import process
from tensortap._capture.recording import Step, active_recording, recordings
from tensortap._recorder_ext import SitePair
from tensortap._torch import compat, logged
from tensortap._torch.eager import activations
from tensortap._torch.sites import Sites, sites_of

_library = torch.library.Library("tensortap", "DEF")  # type: ignore[no-untyped-call]
_handle_numbers = itertools.count()
_handle_owners: dict[int, Any] = {}
_order_kept: list[Callable[[], None]] = []  # what undoes that
_NO_CALL = (0, 0)
#: In place of an input's suffix: the module's call begins.
CALL_BEGINS = "("
#: Before an input's suffix: only its length is wanted, for the call's mask.
LENGTH_OF = "#"


def new_handle(owner: object) -> Tensor:
    number = next(_handle_numbers)
    _handle_owners[number] = owner
    with compat.tensors.unobserved(), torch.inference_mode(False):
        return torch.tensor(number, device="cpu")


def forget_handle(handle: Tensor) -> None:
    _handle_owners.pop(int(handle), None)


def handle_owner(handle: Tensor) -> Any:
    return _handle_owners.get(int(handle))


def _keep_in_inductor() -> None:
    if not recordings:
        return
    if (undo := compat.compiler.keep_operators_in_inductor(skip)) is not None:
        process.after_last_close.append(undo)
    if not _order_kept and (undos := compat.compiler.keep_order_in_inductor()):
        _order_kept.extend(undos)
        process.after_last_close.extend([*undos, _order_kept.clear])


def operator(
    schema: str, run: Callable[..., object], fake: Callable[..., object] | None = None
) -> Any:
    name = schema.partition("(")[0]
    # Any strides will do, and the replay of a CUDA graph would not call `run`.
    tags = [getattr(torch.Tag, tag, None) for tag in ("flexible_layout", "cudagraph_unsafe")]
    _library.define(schema, tags=[tag for tag in tags if tag is not None])  # type: ignore[no-untyped-call]
    _library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]

    def trace(*arguments: object) -> object:
        _keep_in_inductor()  # now, because Inductor is imported only to compile
        return fake(*arguments) if fake else None

    torch.library.register_fake(f"tensortap::{name}", trace, lib=_library)
    overload = getattr(torch.ops.tensortap, name).default
    # This keeps it in the graph. An ordered effect would too, but fails inside a checkpoint.
    torch.fx.node.has_side_effect(overload)
    return overload


def _open_watched_steps(session: object = None) -> None:
    # A graph may run its operators in any order that its data allows.
    for recording in recordings:
        if recording.finder is not None and session in (None, recording.session):
            recording.finder.ensure_step()


def locate(handle: Tensor | None, name: str) -> tuple[Sites, str] | None:
    """The Recorder and the full name, unless nothing is due. A `tap` has no handle."""
    if handle is not None:
        if (hooks := handle_owner(handle)) is None:
            return None
        _open_watched_steps(hooks.sites.session)
        if not hooks.native.listening():
            return None
        hooks.native.called = True
        return hooks.sites, hooks.name + name
    _open_watched_steps()
    recording = active_recording()
    if recording is None or not recording.session.any_due():
        return None
    return sites_of(recording), name


def _run_boundary(handle: Tensor, entering: bool) -> None:
    if (hooks := handle_owner(handle)) is not None:
        hooks.native.tell_watcher(entering, hooks.module)


def _run_input(tensor: Tensor, handle: Tensor, name: str) -> None:
    if name == CALL_BEGINS:
        if found := locate(handle, ""):
            found[0].begin_call(found[1])
    elif name.startswith(LENGTH_OF):
        if found := locate(handle, name.removeprefix(LENGTH_OF)):
            found[0].session.shield(found[0].note_length, found[1], tensor)
    elif found := locate(handle, name):
        found[0].session.shield(found[0].take_input, found[1], tensor)


def _run_output(tensor: Tensor, handle: Tensor | None, name: str) -> None:
    if found := locate(handle, name):
        found[0].session.shield(_take, *found, tensor, False)


def _run_output_with_gradient(tensor: Tensor, handle: Tensor | None, name: str) -> Tensor:
    """Returns a ticket, which the graph keeps for the gradient: the call and the step's token."""
    found = locate(handle, name)
    ticket = found[0].session.shield(_take, *found, tensor, True) if found else None
    return torch.tensor(ticket or _NO_CALL, device="cpu")


def _take(sites: Sites, name: str, tensor: Tensor, with_gradient: bool) -> tuple[int, int]:
    pair = sites.pair(name)
    step_token, first_runs = pair.value.step_token(), pair.state.first_runs
    if compat.autograd.graph_task_id() != -1:  # recomputed by activation checkpointing
        call = first_runs.claim(step_token) if with_gradient else None
        return _NO_CALL if call is None else (call, step_token)
    call = pair.value.next_call()
    if sites.session.is_discovery_step():
        activations.announce(pair, tensor)
    pair.value.take(tensor, call, False)
    if not pair.gradient.due_outputs():
        return _NO_CALL
    if with_gradient or compat.autograd.inside_autograd_function():
        first_runs.note(step_token, call, in_graph=with_gradient)
    return call, step_token


def _run_gradient(gradient: Tensor, ticket: Tensor, handle: Tensor | None, name: str) -> None:
    call, step_token = ticket.tolist()
    if step_token and (pair := _pair(handle, name)) is not None:
        pair.take_gradient(call, step_token, gradient)


def _pair(handle: Tensor | None, name: str) -> SitePair | None:
    if handle is not None:
        hooks = handle_owner(handle)
        return hooks.sites.pair(hooks.name + name) if hooks else None
    recording = active_recording()
    return sites_of(recording).pair(name) if recording else None


def _run_skip(handle: Tensor, kind: str, name: str, why: str) -> None:
    if found := locate(handle if handle >= 0 else None, name):
        site = found[0].get(f"{kind}/{found[1]}")
        if site.due_outputs():
            site.announce("unknown", [])
            site.skip(why, 0, False)


def _run_log(
    value: Tensor, index: int, name: str, step: int | None, coming: bool, lost: str
) -> None:
    """`lost`, unless empty, says why `value` only stands for what was logged."""
    _open_watched_steps()
    if compat.autograd.graph_task_id() != -1 or index >= len(recordings):
        return
    if (recording := recordings[index] if index >= 0 else active_recording()) is None:
        return
    at: Step = "next" if coming else step
    if lost:
        recording.session.shield(recording.skip_log, name, at, lost)
    else:
        recording.session.shield(logged.log, recording, name, value, at)


boundary = operator("boundary(Tensor handle, bool entering) -> ()", _run_boundary)
take_input = operator("input(Tensor tensor, Tensor handle, str name) -> ()", _run_input)
take_output = operator("output(Tensor tensor, Tensor? handle, str name) -> ()", _run_output)
take_output_with_gradient = operator(
    "output_with_gradient(Tensor tensor, Tensor? handle, str name) -> Tensor",
    _run_output_with_gradient,
    lambda *_: torch.empty(2, dtype=torch.int64, device="cpu"),
)
take_gradient = operator(
    "gradient(Tensor gradient, Tensor ticket, Tensor? handle, str name) -> ()", _run_gradient
)
skip = operator("skip(Tensor handle, str kind, str name, str why) -> ()", _run_skip)
log = operator(
    "log(Tensor value, int index, str name, SymInt? step, bool coming, str lost) -> ()", _run_log
)
