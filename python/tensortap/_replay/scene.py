"""Rebuilds a call: a copy of the user's module with the kept weights, and the kept arguments."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tensortap._errors import BadValueError, Error
from tensortap._reading.record import Record
from tensortap._replay.kept import Call, KeptStep
from tensortap._replay.wording import KEEP_ALL, some_of
from tensortap._torch import compat
from tensortap._torch.call_format import PREFIX, CallState, dtype_of, rebuild
from tensortap._torch.structure import ROOT, Structure

_CPU = torch.device("cpu")


def is_here(device: torch.device) -> bool:
    """Whether this machine has it."""
    count = getattr(getattr(torch, device.type, None), "device_count", lambda: 0)()
    return device.type == "cpu" or (device.index or 0) < count


def _laid_out(tensor: Tensor, strides: list[int] | None) -> Tensor:
    """Dropout draws its mask in the order of memory, and kernels round by it."""
    if not strides or 0 in strides or len(strides) != tensor.dim():
        return tensor
    order = sorted(range(tensor.dim()), key=lambda dimension: -strides[dimension])
    return tensor.permute(order).contiguous().permute([order.index(d) for d in range(len(order))])


def _guessed_state(inputs: dict[str, Record], mode: str) -> CallState:
    """All that the names of the inputs tell."""
    state = CallState([], {}, {"training": mode == "train"})
    for suffix, record in inputs.items():
        key, *deeper = (suffix or ":0")[1:].split(":")
        if deeper:
            raise Error(
                f"{record.name} is part of a nested argument, whose form only a WindowListener "
                f"keeps, and only outside torch.compile. {KEEP_ALL}"
            )
        described = ["tensor", suffix, "cpu", record.tensor.is_floating_point(), None]
        if key.isdecimal():
            state.args += [None] * (int(key) + 1 - len(state.args))
            state.args[int(key)] = described
        else:
            state.kwargs[key] = described
    return state


class Scene:
    """Everything for one call, sharing no state with the user's model."""

    def __init__(self, kept: KeptStep, call: Call, structure: Structure) -> None:
        self._kept, self._call, self._structure = kept, call, structure
        #: Sentences: where this may differ from the run's call.
        self.missing: list[str] = []
        self.notes: list[str] = []
        #: The kept tensors that the call starts from, by name.
        self.given: dict[str, Tensor] = {}
        #: Those of them that get a gradient.
        self.leaves: dict[str, Tensor] = {}
        self._lossy: list[str] = []
        self._device = _CPU
        self._inputs = kept.parts("input/", call)
        self.state = call.state or _guessed_state(self._inputs, kept.mode)
        if call.state is None:
            self.missing.append(
                "The call's other arguments, attributes, autocast and random state. Only a "
                "WindowListener keeps those, and only outside torch.compile."
            )
        self.args = [self._argument(index, each) for index, each in enumerate(self.state.args)]
        self.kwargs = {key: self._argument(key, each) for key, each in self.state.kwargs.items()}
        #: The path of each module in the copy, by its `id`.
        self.paths: dict[int, str] = {}
        self.module = self._copy_module()
        if call.state is None:
            self._guess_autocast()
        if self._lossy:
            self.missing.append(
                f"The exact values of {some_of(self._lossy)}: they are lossy. Keep them out of "
                "lossy compression."
            )

    def _argument(self, key: int | str, described: Any) -> Any:
        def other(kind: str, *details: Any) -> Any:
            if kind == "tensor":
                return self._input(*details)
            if kind == "device":
                return self._usable(details[0])
            self.missing.append(f"The {details[0]} in argument {key}. None was passed instead.")
            return None

        return rebuild(described, other)

    def _usable(self, name: str) -> torch.device:
        if is_here(device := torch.device(name)):
            return device
        if (sentence := f"The device {name}. The CPU ran it instead.") not in self.missing:
            self.missing.append(sentence)
        return _CPU

    def _values(self, record: Record) -> Tensor:
        if record.lossy:
            self._lossy.append(record.name)
        return record.tensor

    def _input(
        self, suffix: str, device: str, with_grad: bool, strides: list[int] | None
    ) -> Tensor:
        name = f"input/{self._call.module}{suffix}"
        if name in self.given:
            return self.given[name]
        if suffix not in self._inputs:
            raise Error(
                f"{name} is missing from step {self._kept.step}: it was dropped or has aged out, "
                f"or no listener took it whole. {KEEP_ALL}"
            )
        tensor = _laid_out(self._values(self._inputs[suffix]), strides).to(self._usable(device))
        if tensor.device != _CPU:
            self._device = tensor.device
        # A reentrant checkpoint runs without grad first, and has a backward all the same.
        if with_grad or (not self.state.grad_enabled and tensor.is_floating_point()):
            self.leaves[name] = tensor.requires_grad_()
        self.given[name] = tensor.clone()  # a leaf could not be changed in place
        return self.given[name]

    def _members(self, original: nn.Module) -> Iterator[tuple[str, nn.Module]]:
        inside = {id(module) for module in original.modules()}
        return ((k, v) for k, v in self._structure.modules.items() if id(v) in inside)

    def _first_call(self, path: str) -> Call | None:
        if path == self._call.module:
            return self._call
        later = (c for c in self._kept.calls(path) if self._call.begin <= c.begin < self._call.end)
        return next(later, None)

    def _copy_module(self) -> nn.Module:
        original = self._structure.modules[self._call.module]
        calls = {path: self._first_call(path) for path, _ in self._members(original)}
        # What deepcopy finds here, it takes in place of a copy.
        copies: dict[int, Any] = self._parameters(original) | self._buffers(original, calls)
        for module in original.modules():
            for value in vars(module).values():
                if isinstance(value, Tensor) and not value.is_leaf:  # which deepcopy refuses
                    copies[id(value)] = value.detach().clone()
        try:
            twin = copy.deepcopy(original, copies)
        except Exception as error:
            raise Error(
                f"Replay runs a copy of {self._call.module}, but copy.deepcopy failed on it: "
                f"{error!r}. Give it the model as it is built, before any wrapping or sharding."
            ) from error
        # A class with its own __deepcopy__ may have ignored what was to stand in.
        given = {id(tensor) for tensor in self.given.values()}
        if any(id(tensor) not in given for tensor in (*twin.parameters(), *twin.buffers())):
            raise Error(
                f"A copy of {self._call.module} does not take the run's weights, as happens with "
                "TorchScript. Give the model as it is built, before any scripting."
            )
        training = self.state.attributes.get("training", twin.training)
        if training != twin.training:  # for the submodules that have no kept call
            for module in twin.modules():
                module.training = training
        changed = []
        for path, module in self._members(original):
            if id(module) not in copies:  # inside a scripted one
                continue
            self.paths[id(copies[id(module)])] = path
            if (call := calls[path]) is None or call.state is None:
                continue
            attributes = vars(copies[id(module)])
            for key, value in call.state.attributes.items():
                if key != "training" and repr(theirs := getattr(module, key, value)) != repr(value):
                    changed.append(f"{path}.{key} = {value!r} (not {theirs!r:.40})")
                attributes[key] = value
        if changed:
            self.notes.append(f"As in the run, and unlike the given model: {some_of(changed)}.")
        return twin

    def _guess_autocast(self) -> None:
        """It shows as a narrow output of a module whose weight matrix is float32."""
        for path in self.paths.values():
            weights = self.given.get(f"param/{path}.weight".replace(f"/{ROOT}.", "/"))
            if weights is None or weights.dtype != torch.float32 or weights.dim() < 2:
                continue
            for record in self._kept.records(f"act/{path}")[:1]:
                if record.dtype in ("float16", "bfloat16"):
                    self.state.autocast = {"cpu": record.dtype}
                    self.notes.append(
                        f"It ran under autocast, since {record.name} is {record.dtype}."
                    )
                    return

    def _parameters(self, original: nn.Module) -> dict[int, Any]:
        inside = {id(parameter) for parameter in original.parameters()}
        copies, absent, older = {}, [], []
        for path, parameter in self._structure.parameters.items():
            if id(parameter) not in inside:
                continue
            name = f"param/{path}"
            records = self._kept.records(name)
            # They are taken late in a step, which a killed trainer may not have reached.
            if not records and (records := self._kept.records(name, self._kept.step - 1)):
                older.append(name)
            if not records:
                absent.append(name)
            elif not nn.parameter.is_lazy(parameter) and records[0].shape != parameter.shape:
                records = [self._kept.reassembled(records[0])]
            values = self._values(records[0]) if records else parameter
            self._check(name, values, parameter)
            if records and not nn.parameter.is_lazy(parameter) and parameter.dim() > 1:
                values = _laid_out(values, list(parameter.stride()))
            twin = nn.Parameter(
                values.detach().to(self._device, copy=True), parameter.requires_grad
            )
            copies[id(parameter)] = self.given[name] = twin
            if twin.requires_grad:
                self.leaves[name] = twin
        if older:
            self.missing.append(
                f"{some_of(older)} of this step. Those of the step before stood in."
            )
        if absent:
            self.missing.append(f"{some_of(absent)}. The given model's stood in.")
        return copies

    def _buffers(self, original: nn.Module, calls: dict[str, Call | None]) -> dict[int, Any]:
        names = {id(at[key]): f"buffer/{n}" for n, (at, key) in self._structure.buffers.items()}
        copies: dict[int, Any] = {}
        absent = []
        for path, module in self._members(original):
            call = calls[path]
            parts = self._kept.parts(PREFIX, call) if call is not None else {}
            forms = call.state.buffers if call is not None and call.state is not None else {}
            for key, buffer in compat.modules.members(module)[2].items():
                if buffer is None or id(buffer) in copies:
                    continue
                name = names[id(buffer)]
                if key in forms and f":{key}" in parts:
                    dtype, shape = forms[key]
                    values = parts[f":{key}"].tensor.view(dtype_of(dtype)).reshape(shape)
                elif records := self._kept.records(name):
                    values = self._values(records[0])
                else:
                    values = buffer
                    absent.append(name)
                self._check(name, values)
                copies[id(buffer)] = self.given[name] = values.detach().to(self._device, copy=True)
        if absent:
            self.missing.append(f"{some_of(absent)}. The given model's stood in.")
        return copies

    def _check(self, name: str, values: Tensor, theirs: Tensor | None = None) -> None:
        if nn.parameter.is_lazy(values) or values.is_meta:
            raise Error(
                f"{name} is missing from step {self._kept.step}, and has no values in the given "
                f"model either. {KEEP_ALL}"
            )
        if theirs is not None and not nn.parameter.is_lazy(theirs) and values.shape != theirs.shape:
            raise BadValueError(
                f"{name} has the shape {list(values.shape)} in the run, but {list(theirs.shape)} "
                "in the given model. Give the model that the run trained. If it was sharded, every "
                "rank must have kept this step."
            )
