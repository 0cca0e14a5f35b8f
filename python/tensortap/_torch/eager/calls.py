"""Keeps a call's circumstances for `replay`, wherever a WindowListener keeps its inputs."""

import ctypes
import linecache
import sys
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from tensortap._recorder_ext import WANT_ALL, ModuleSites
from tensortap._torch import compat, tensors
from tensortap._torch.call_format import PREFIX, CallState, describe, dtype_name, is_plain
from tensortap._torch.gpu import devices
from tensortap._torch.parts import input_parts
from tensortap._torch.sites import Sites

#: Code in these folders is not the user's.
LIBRARIES = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/")


def keep(native: ModuleSites, sites: Sites, name: str, module: nn.Module) -> None:
    native.keep_calls(sites.get(PREFIX + name), partial(_take, sites, PREFIX + name, module))


def random_state(device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.get_rng_state()
    state: Tensor = torch.get_device_module(device).get_rng_state(device)
    return state


def _caller() -> tuple[str, int, str, str] | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    return file, line, frame.f_code.co_name, linecache.getline(file, line).strip()


def _is_ordinary(tensor: Tensor) -> bool:
    odd = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return type(tensor) is Tensor and tensor.layout == torch.strided and not odd


def _take(
    sites: Sites,
    name: str,
    module: nn.Module,
    call: int,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    if compat.compiler.exporting():
        return
    inputs = input_parts(args, kwargs)
    # `buffer/*` is taken after forward has changed it.
    buffers = {
        key: buffer
        for key, buffer in compat.modules.members(module)[2].items()
        if buffer is not None and _is_ordinary(buffer) and buffer.numel()
    }
    real = [
        tensor for _, tensor in inputs if not (tensor.is_meta or compat.tensors.is_fake(tensor))
    ]
    on_gpu = next(filter(devices.holds, (*real, *buffers.values())), None)
    if on_gpu is not None and devices.capturing():
        # CUDA's random state cannot be read now. Offering a GPU's tensor counts the loss.
        for lost in (name, *(f"{name}:{key}" for key in buffers)):
            tensors.take(sites.get(lost), on_gpu, call, False)
        return

    # One tensor that is passed twice comes back as one, which attention layers look for.
    suffixes = {id(tensor): suffix for suffix, tensor in reversed(inputs)}
    used = {torch.device("cpu"), *(tensor.device for tensor in real)}

    def tensor(value: Tensor) -> list[object]:
        if id(value) not in suffixes:
            return ["unkept", "Tensor"]
        strides = value.stride() if _is_ordinary(value) else None
        return ["tensor", suffixes[id(value)], str(value.device), value.requires_grad, strides]

    state = CallState(
        [describe(value, tensor) for value in args],
        {key: describe(value, tensor) for key, value in kwargs.items()},
        {key: value for key, value in vars(module).items() if key[0] != "_" and is_plain(value)},
        grad_enabled=torch.is_grad_enabled(),
        caller=_caller(),
    )
    for kind in {device.type for device in used}:
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            state.autocast[kind] = dtype_name(torch.get_autocast_dtype(kind))

    for device in used:
        values = random_state(device)  # read without a Torch op, which a dispatch mode would see
        state.random[str(device)] = ctypes.string_at(values.data_ptr(), values.numel())

    state.buffers = {key: (dtype_name(b.dtype), list(b.shape)) for key, b in buffers.items()}
    packed = state.pack()
    memory = ctypes.addressof(ctypes.c_char.from_buffer(packed)), "uint8", (len(packed),), (1,)
    sites.get(name).take_memory(packed, memory, call, False, WANT_ALL)
    for key, buffer in buffers.items():
        with compat.tensors.unobserved():  # as bytes, they are never compressed with loss
            values = buffer.resolve_conj().contiguous().view(-1).view(torch.uint8)
        sites.get(f"{name}:{key}").take(values, call, False)
