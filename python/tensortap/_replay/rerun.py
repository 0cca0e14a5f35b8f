"""Runs a rebuilt call under the Trace, and leaves the process as it found it."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensortap._capture.recording import recordings
from tensortap._errors import Error
from tensortap._reading.record import Record
from tensortap._replay.kept import Call, KeptStep, without_listener
from tensortap._replay.scene import Scene, is_here
from tensortap._replay.trace import Origin, Trace
from tensortap._replay.wording import KEEP_ALL
from tensortap._torch import compat
from tensortap._torch.call_format import dtype_of
from tensortap._torch.eager.calls import random_state
from tensortap._torch.eager.modules import add_hook, add_pre_hook
from tensortap._torch.parts import input_parts, tensor_parts
from tensortap._torch.structure import Structure


@dataclass(slots=True)
class Rerun:
    call: Call
    missing: list[str]
    notes: list[str]
    operators: int = 0
    ran_backward: bool = False
    origin: Origin | None = None
    #: A bad value that reached no result.
    discarded: Origin | None = None
    #: `same`, `close`, `different` or, if neither has a finite value, `nonfinite`.
    output: str | None = None


def _set_random_state(device: torch.device, state: Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def _isolated() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for recording in recordings:  # the module may call `tap` or `log`
            stack.enter_context(recording.scoped({"capture.enabled": False}))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            torch.set_autocast_enabled(kind, False)
        if hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _restore_random(scene: Scene, stack: ExitStack) -> None:
    for name, state in scene.state.random.items():
        if is_here(device := torch.device(name)):
            stack.callback(_set_random_state, device, random_state(device))
            try:
                _set_random_state(device, torch.frombuffer(bytearray(state), dtype=torch.uint8))
            except RuntimeError:
                scene.missing.append(f"A random state for {name} that this PyTorch can read.")


def _forward(scene: Scene, trace: Trace, with_grad: bool) -> Any:
    with ExitStack() as stack:
        stack.enter_context(torch.set_grad_enabled(with_grad))
        for kind, dtype in scene.state.autocast.items():
            usable = kind if is_here(torch.device(kind)) else "cpu"
            stack.enter_context(torch.autocast(usable, dtype_of(dtype), cache_enabled=False))
        with trace:
            return scene.module(*scene.args, **scene.kwargs)


def _compare(outputs: dict[str, Tensor], kept: dict[str, Record]) -> str | None:
    verdict, has_numbers = "same" if kept else None, False
    for suffix, record in kept.items():
        ours, theirs = outputs.get(suffix), record.tensor
        if ours is not None and ours.is_nested:
            ours = ours.to_padded_tensor(0)
        if ours is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return "different"
        wide = torch.complex128 if ours.is_complex() else torch.float64
        tolerance = torch.finfo(ours.dtype).eps ** 0.5 if ours.is_floating_point() else 0
        ours, theirs = (each.detach().cpu().to_dense().to(wide) for each in (ours, theirs))
        if not ours.allclose(theirs, 0, 0, equal_nan=True):
            size = float(theirs.nan_to_num(0, 0, 0).abs().max())
            if not ours.allclose(theirs, 0, tolerance * size, equal_nan=True):
                return "different"
            verdict = "close"
        has_numbers = has_numbers or bool(theirs.isfinite().any())
    return verdict if has_numbers or verdict is None else "nonfinite"


def _is_reentrant(outputs: list[Tensor]) -> bool:
    nodes, seen = [each.grad_fn for each in outputs], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [following for following, _ in node.next_functions]
    return any(node.name() == "CheckpointFunctionBackward" for node in seen)


def _backward(scene: Scene, trace: Trace, outputs: list[Tensor], gradients: list[Tensor]) -> None:
    # Naming the leaves spares any tensor of the user's that a closure has brought into the graph.
    # A reentrant checkpoint refuses that.
    leaves = None if _is_reentrant(outputs) else list(scene.leaves.values())
    with trace:
        torch.autograd.backward(outputs, gradients, inputs=leaves)


def _watch(scene: Scene, trace: Trace, culprit: str, found: Rerun) -> None:
    """The tensor that `diagnose` has named counts even if it reaches no result."""
    family, _, rest = without_listener(culprit).partition("/")
    path, colon, part = rest.partition(":")

    def look(tensor: Tensor | None) -> None:
        if tensor is not None and found.origin is None:
            with compat.tensors.without_modes():
                found.origin = trace.origin([tensor])

    def before(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        look(dict(input_parts(args, kwargs)).get(colon + part))

    def after(_: object, args: object, output: object) -> None:
        tensor = dict(tensor_parts(output)).get(colon + part)
        if family == "act":
            look(tensor)
        elif tensor is not None and tensor.grad_fn is not None:
            compat.autograd.hook_node(tensor, look)

    def after_all(module: nn.Module, args: object, output: object) -> None:
        if family == "buffer":
            for buffer in module.buffers():
                look(buffer)
        else:  # a `tap`, which no hook reaches
            found.origin = found.origin or trace.first

    if family == "buffer" or (family == "act" and path not in scene.paths.values()):
        add_hook(scene.module, after_all)
    for module in scene.module.modules():
        if module is not scene.module and scene.paths.get(id(module)) == path:
            if family == "input":
                add_pre_hook(module, before, with_kwargs=True)
            elif family in ("act", "act_grad"):
                add_hook(module, after)


def _run(kept: KeptStep, scene: Scene, trace: Trace, phase: str | None, found: Rerun) -> None:
    with_grad = scene.state.grad_enabled or phase == "backward"
    outputs = dict(tensor_parts(_forward(scene, trace, with_grad)))
    found.output = _compare(outputs, kept.parts("act/", found.call))
    if phase != "backward":
        found.origin = found.origin or trace.origin(outputs.values())
    wanting = [suffix for suffix, output in outputs.items() if output.requires_grad]
    if found.origin is not None or phase == "forward" or not (wanting and scene.leaves):
        return
    if not (records := kept.gradients(found.call, wanting)):
        found.missing.append(f"act_grad/{found.call.module}, so backward was not run.")
        return
    roots = {}  # a tensor that is returned twice has its whole gradient under each name
    for suffix, record in records.items():
        gradient = record.tensor.to(outputs[suffix].device)
        trace.give(f"act_grad/{found.call.module}{suffix}", gradient)
        roots[id(outputs[suffix])] = outputs[suffix], gradient
    _backward(scene, trace, *map(list, zip(*roots.values(), strict=True)))
    found.ran_backward = True
    results = [leaf.grad for leaf in scene.leaves.values() if leaf.grad is not None]
    found.origin = found.origin or trace.origin(results)
    if found.origin is not None and found.origin.site and not found.origin.backward:
        found.notes.append("It did its harm in backward, as a value that torch.where hides does.")


def rerun(
    kept: KeptStep, call: Call, structure: Structure, phase: str | None, culprit: str | None
) -> Rerun:
    """Looks in `phase`, or in forward and then in backward."""
    with _isolated(), ExitStack() as stack:
        scene = Scene(kept, call, structure)
        found, trace = Rerun(call, scene.missing, scene.notes), Trace(scene.paths)
        for name, tensor in scene.given.items():
            trace.give(name, tensor)
        if culprit is not None:
            _watch(scene, trace, culprit, found)
        _restore_random(scene, stack)
        try:
            _run(kept, scene, trace, phase, found)
        except Error:
            raise
        except Exception as error:
            raised = f"{type(error).__name__}: {error}".strip()
            if trace.first is None:
                advice = "Is the given model the one that the run trained?"
                if found.missing:
                    advice = f"Not kept: {' '.join(found.missing)} {KEEP_ALL}"
                raise Error(
                    f"The call of {call.module} raised {raised.rstrip('.')}. {advice}"
                ) from error
            found.origin = found.origin or trace.first
            found.notes.append(f"The call then raised {raised}")
    found.operators = trace.operators
    found.discarded = None if found.origin else trace.first
    return found
