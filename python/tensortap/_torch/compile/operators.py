"""The operators that stand for capture inside a compiled graph.

They look up the step and the schedule when they run, so that one graph serves every step. A `site`
says which module they belong to. It is a tensor, because like blocks that are compiled one by one
share a graph, and a number in that graph would compile it again for each block.
"""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tensortap._capture import process, shortcuts
from tensortap._recorder_ext import Point
from tensortap._torch import compat
from tensortap._torch.eager import activations

if TYPE_CHECKING:
    from tensortap._torch.places import Places

_library = torch.library.Library("tensortap", "DEF")  # type: ignore[no-untyped-call]
_site_numbers = itertools.count()
_site_owners: dict[int, Any] = {}
_NO_CALL = (0, 0)


def new_site(owner: object) -> Tensor:
    number = next(_site_numbers)
    _site_owners[number] = owner
    with compat.tensors.unobserved(), torch.inference_mode(False):
        return torch.tensor(number, device="cpu")


def forget_site(site: Tensor) -> None:
    _site_owners.pop(int(site), None)


def site_owner(site: Tensor) -> Any:
    return _site_owners.get(int(site))


def operator(
    schema: str, run: Callable[..., object], fake: Callable[..., object] | None = None
) -> Any:
    name = schema.partition("(")[0]
    # Any strides will do, and the replay of a CUDA graph would not call `run`.
    tags = [getattr(torch.Tag, tag, None) for tag in ("flexible_layout", "cudagraph_unsafe")]
    _library.define(schema, tags=[tag for tag in tags if tag is not None])  # type: ignore[no-untyped-call]
    _library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]

    def trace(*arguments: object) -> object:
        # Now, because Inductor is imported only to compile.
        compat.compiler.keep_operators_in_inductor()
        return fake(*arguments) if fake else None

    torch.library.register_fake(f"tensortap::{name}", trace, lib=_library)
    overload = getattr(torch.ops.tensortap, name).default
    # This keeps it in the graph. An ordered effect would too, but fails inside a checkpoint.
    torch.fx.node.has_side_effect(overload)
    return overload


def _open_watched_steps() -> None:
    # A graph may run its operators in any order that its data allows.
    for recorder in process.recorders:
        if recorder._watcher is not None:
            recorder._watcher.ensure_step()


def locate(site: Tensor | None, name: str) -> "tuple[Places, str] | None":
    """The Recorder and the full name, unless nothing is due. A `tap` has no site."""
    _open_watched_steps()
    if site is not None:
        tap = site_owner(site)
        if tap is None or not tap.native.listening():
            return None
        tap.native.called = True
        return tap.places, tap.name + name
    recorder = process.active_recorder()
    if recorder is None or not recorder._session.any_due():
        return None
    return recorder._torch_places(), name


def _run_input(tensor: Tensor, site: Tensor, name: str) -> None:
    if found := locate(site, name):
        found[0].session.shield(found[0].take_input, found[1], tensor)


def _run_output(tensor: Tensor, site: Tensor | None, name: str) -> None:
    if found := locate(site, name):
        found[0].session.shield(_take, *found, tensor, False)


def _run_output_with_gradient(tensor: Tensor, site: Tensor | None, name: str) -> Tensor:
    """Returns a ticket, which the graph keeps for the gradient: the call and the step's token."""
    found = locate(site, name)
    ticket = found[0].session.shield(_take, *found, tensor, True) if found else None
    return torch.tensor(ticket or _NO_CALL, device="cpu")


def _take(places: "Places", name: str, tensor: Tensor, with_gradient: bool) -> tuple[int, int]:
    point = places.point(name)
    step_token, first_runs = point.act.step_token(), point.state.first_runs
    if compat.autograd.graph_task_id() != -1:  # recomputed by activation checkpointing
        call = first_runs.claim(step_token) if with_gradient else None
        return _NO_CALL if call is None else (call, step_token)
    call = point.act.next_call()
    if places.session.surveying():
        activations.announce(point, tensor)
    point.act.take(tensor, call, False)
    if not point.grad.wanted():
        return _NO_CALL
    if with_gradient or compat.autograd.inside_autograd_function():
        first_runs.note(step_token, call, in_graph=with_gradient)
    return call, step_token


def _run_gradient(gradient: Tensor, ticket: Tensor, site: Tensor | None, name: str) -> None:
    call, step_token = ticket.tolist()
    if step_token and (point := _point(site, name)) is not None:
        point.take_gradient(call, step_token, gradient)


def _point(site: Tensor | None, name: str) -> Point | None:
    if site is not None:
        tap = site_owner(site)
        return tap.places.point(tap.name + name) if tap else None
    recorder = process.active_recorder()
    return recorder._torch_places().point(name) if recorder else None


def _run_skip(site: Tensor, kind: str, name: str, why: str) -> None:
    if found := locate(site if site >= 0 else None, name):
        found[0].channel(f"{kind}/{found[1]}").skip(why, 0, False)


def _run_log(value: Tensor, index: int, name: str, step: int | None) -> None:
    _open_watched_steps()
    if compat.autograd.graph_task_id() != -1 or index >= len(process.recorders):
        return
    if index >= 0:
        recorder = process.recorders[index]
        recorder._session.shield(recorder._log, name, value, step)
    elif (active := process.active_recorder()) is not None:
        active._session.shield(shortcuts._log, name, value)


take_input = operator("input(Tensor tensor, Tensor site, str name) -> ()", _run_input)
take_output = operator("output(Tensor tensor, Tensor? site, str name) -> ()", _run_output)
take_output_with_gradient = operator(
    "output_with_gradient(Tensor tensor, Tensor? site, str name) -> Tensor",
    _run_output_with_gradient,
    lambda *_: torch.empty(2, dtype=torch.int64, device="cpu"),
)
take_gradient = operator(
    "gradient(Tensor gradient, Tensor ticket, Tensor? site, str name) -> ()", _run_gradient
)
skip = operator("skip(Tensor site, str kind, str name, str why) -> ()", _run_skip)
log = operator("log(Tensor value, int index, str name, SymInt? step) -> ()", _run_log)
