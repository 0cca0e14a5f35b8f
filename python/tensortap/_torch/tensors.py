"""Finds the values of any tensor that the extension cannot read as it is."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import torch
from torch import Tensor

from tensortap._capture import host
from tensortap._capture.arguments import as_bytes
from tensortap._recorder_ext import WANT_ALL, WANT_CUSTOM, WANT_REDUCED, DeviceValue, Site
from tensortap._torch import compat
from tensortap._torch.gpu import devices

Memory: TypeAlias = tuple[int, str, tuple[int, ...], tuple[int, ...]]


class _NoValues(Exception):
    """Says why a tensor cannot be captured."""


def is_symbol(value: object) -> bool:
    """Whether `torch.export` or `torch.fx` is tracing the caller, so that there are no values."""
    return compat.compiler.exporting() or isinstance(value, torch.fx.Proxy)


def _dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _unknown_dtype(tensor: Tensor) -> _NoValues:
    return _NoValues(f"its dtype, {_dtype_name(tensor)}, cannot be stored")


def to_host(tensor: Tensor) -> Tensor:
    """The one place where capture waits for an accelerator."""
    return tensor.cpu()


def _on_device(tensor: Tensor) -> DeviceValue | None:
    """The tensor as the Recorder can take it without waiting, if it is on a GPU."""
    if not devices.holds(tensor) or compat.tensors.is_fake(tensor):
        return None
    with compat.tensors.unobserved():
        dense = (
            tensor.layout == torch.strided
            and not (tensor.is_nested or compat.tensors.overrides_dispatch(tensor))
            and not compat.tensors.is_zero_tensor(tensor)
            and tensor.untyped_storage().nbytes() != 0
        )
        if dense:
            tensor = tensor.resolve_conj().resolve_neg()
        return devices.device_value(tensor, _memory(tensor) if dense else None)


def _take_on_device(site: Site, tensor: Tensor, call: int, provisional: bool) -> bool:
    """False if the listeners need its values on the host."""
    value = _on_device(tensor)
    if value is None or not value.take(site, call, provisional, WANT_ALL & ~WANT_CUSTOM):
        return False
    # A listener in Python gets the tensor itself, and nothing reads this memory.
    if site.due_outputs() & WANT_CUSTOM and not devices.capturing():
        with compat.tensors.unobserved():
            site.take_memory(tensor, _memory(tensor), call, provisional, WANT_CUSTOM)
    return True


def _memory(tensor: Tensor) -> Memory:
    if tensor.numel() and not tensor.data_ptr():
        raise _NoValues("it has no memory of its own")
    return tensor.data_ptr(), _dtype_name(tensor), tuple(tensor.shape), tensor.stride()


def _plain(tensor: Tensor) -> Tensor:
    """The same values on the same device, dense or coalesced COO. Needs `unobserved`."""
    if tensor.is_meta:
        raise _NoValues("it is a meta tensor, which has no values")
    if compat.tensors.overrides_dispatch(tensor):
        raise _NoValues(f"it is a {type(tensor).__name__}, whose values are not in its memory")
    if compat.tensors.is_zero_tensor(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    tensor = tensor.detach()
    if tensor.is_mkldnn:
        return tensor.to_dense()
    if tensor.layout != torch.strided:
        return tensor.to_sparse(layout=torch.sparse_coo).coalesce()
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise _NoValues("its memory has been freed")
    return tensor.resolve_conj().resolve_neg()


def _rows(nested: Tensor) -> list[Tensor]:
    with compat.tensors.without_modes(), torch.no_grad():
        rows = nested.detach().unbind()
    with compat.tensors.unobserved():
        return [_plain(row) for row in rows]


def _padded(rows: list[Tensor]) -> Tensor:
    if not rows:
        raise _NoValues("it is a nested tensor with no parts")
    extents = [max(sizes) for sizes in zip(*(row.shape for row in rows), strict=True)]
    padded = rows[0].new_zeros([len(rows), *extents])
    for target, row in zip(padded, rows, strict=True):
        target[tuple(slice(size) for size in row.shape)] = row
    return padded


def _take_dense(site: Site, tensor: Tensor, call: int, provisional: bool, only: int) -> None:
    on_host = to_host(tensor)
    if not site.take_memory(tensor, _memory(on_host), call, provisional, only):
        raise _unknown_dtype(tensor)


def _take(site: Site, tensor: Tensor, call: int, provisional: bool) -> None:
    if _take_on_device(site, tensor, call, provisional):
        return
    rows = _rows(tensor) if tensor.is_nested else None
    with compat.tensors.unobserved():
        if rows is not None:  # padding would distort the statistics
            _take_dense(site, _padded(rows), call, provisional, WANT_ALL & ~WANT_REDUCED)
            alike = len({row.shape[1:] for row in rows}) == 1 and rows[0].dim() > 0
            values = torch.cat(rows if alike else [row.flatten() for row in rows])
            _take_dense(site, values, call, provisional, WANT_REDUCED)
        elif (tensor := _plain(tensor)).is_sparse:
            indices, values = to_host(tensor.indices()), to_host(tensor.values())
            parts = _memory(indices), _memory(values)
            if not site.take_sparse(tensor, tuple(tensor.shape), *parts, call, provisional):
                raise _unknown_dtype(tensor)
        else:
            _take_dense(site, tensor, call, provisional, WANT_ALL)


def _reason(error: Exception) -> str:
    if isinstance(error, _NoValues):
        return str(error)
    return "PyTorch cannot give its values: " + str(error).partition("\n")[0]


def take(site: Site, tensor: Tensor, call: int, provisional: bool) -> None:
    """Gives the listeners the tensor's values, or counts it as skipped."""
    if compat.compiler.exporting():  # the call is no part of the training
        return
    try:
        _take(site, compat.tensors.unwrap_tensor(tensor), call, provisional)
    except (_NoValues, RuntimeError) as error:
        site.skip(_reason(error), call, provisional)


def give_weights(site: Site, parameter: Tensor) -> None:
    """For the mask of its gradient, which is stored whole if this fails."""
    with suppress(_NoValues, RuntimeError), compat.tensors.unobserved():
        weights = compat.tensors.unwrap_tensor(parameter)
        if not (devices.holds(weights) and devices.capturing()):
            on_host = to_host(_plain(weights))
            site.give_weights(_memory(on_host))


def log_tensor(log: Callable[[bytes, object], bool], name: str, tensor: Tensor) -> None:
    try:
        tensor = compat.tensors.unwrap_tensor(tensor)
        if (value := _on_device(tensor)) is not None and log(as_bytes(name), value):
            return
        rows = _rows(tensor) if tensor.is_nested else None
        with compat.tensors.unobserved():
            on_host = to_host(_plain(tensor).to_dense() if rows is None else _padded(rows))
            if not log(as_bytes(name), _memory(on_host)):
                raise _unknown_dtype(tensor)
    except (_NoValues, RuntimeError) as error:
        host.warn(f"{name!r} is not logged: {_reason(error)}.")


def announce(site: Site, tensor: Tensor) -> None:
    """Lists the site's name among the available ones."""
    tensor = compat.tensors.unwrap_tensor(tensor)
    shape = [tensor.size(0)] if tensor.is_nested else tensor.shape
    site.announce(_dtype_name(tensor), [size if type(size) is int else -1 for size in shape])
