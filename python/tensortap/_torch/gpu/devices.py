"""A CUDA stream as the Recorder's copy engine. Nothing here waits for the device.

What is copied when, and in which order it is committed, is decided in C++: see DeviceQueue.
"""

from contextlib import suppress
from typing import TypeAlias

import torch
from torch import Tensor, cuda

from tensortap._torch import compat
from tensortap._torch.gpu import summaries

#: Tensors on any other kind of device are copied to the host synchronously.
DEVICE_TYPE = "cuda"
_FOR_EVERY_DEVICE = 1  # cudaHostRegisterPortable

#: What a copy is filling, and the event behind the copy.
Transfer: TypeAlias = tuple[Tensor, cuda.Event]


def _pinned(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)


def _enqueue_copy(target: Tensor, source: Tensor) -> None:
    target.copy_(source, non_blocking=True)


def _as_tensor(memory: memoryview) -> Tensor:
    return torch.frombuffer(memory, dtype=torch.uint8)


def _bytes(tensor: Tensor) -> Tensor:
    values = tensor.resolve_conj().resolve_neg().contiguous()
    # A lone element counts as contiguous with any stride, which `view` refuses.
    return values.as_strided([values.numel()], [1]).view(torch.uint8)


class CopyEngine:
    """The methods that take a tensor are called while this is the current stream of its device."""

    def __init__(self, stream: cuda.Stream) -> None:
        self._stream = stream

    def capturing(self) -> bool:
        return capturing()

    def summarise(self, tensor: Tensor, fused: bool) -> Tensor:
        with compat.tensors.unobserved(), compat.tensors.without_autocast():
            return summaries.summarise(tensor.detach(), fused)

    def fetch(self, rows: list[Tensor]) -> Transfer:
        # Leaving the stream would otherwise make a context on whichever device is current.
        with (
            cuda.device(self._stream.device),
            cuda.stream(self._stream),
            compat.tensors.unobserved(),
        ):
            with compat.tensors.without_autocast():
                source = _bytes(torch.cat(rows))
            return self._transfer(_pinned(source.numel()), source)

    def row_major_bytes(self, tensor: Tensor) -> Tensor:
        with compat.tensors.unobserved():
            return _bytes(tensor.detach())

    def copy(self, source: Tensor, offset: int, size: int, ring: memoryview | None) -> Transfer:
        with compat.tensors.unobserved():
            target = _pinned(size) if ring is None else _as_tensor(ring)
            return self._transfer(target, source[offset : offset + size])

    def pin(self, memory: memoryview) -> bool:
        return self._call_runtime("cudaHostRegister", memory, len(memory), _FOR_EVERY_DEVICE)

    def unpin(self, memory: memoryview) -> bool:
        return self._call_runtime("cudaHostUnregister", memory)

    def _transfer(self, target: Tensor, source: Tensor) -> Transfer:
        # The source may be freed at once: its memory is reused in the order of this stream.
        _enqueue_copy(target, source)
        return target, self._stream.record_event()

    def _call_runtime(self, function: str, memory: memoryview, *arguments: int) -> bool:
        # On another device, the call would make a context there.
        with compat.tensors.unobserved(), cuda.device(self._stream.device):
            call = getattr(cuda.cudart(), function)  # type: ignore[no-untyped-call]
            if int(call(_as_tensor(memory).data_ptr(), *arguments)) == 0:
                return True
            # CUDA keeps the error for this thread's next launch, which must not be the trainer's.
            with suppress(RuntimeError):
                torch.ones(1, device=self._stream.device)
            return False


_engines: dict[cuda.Stream, CopyEngine] = {}
times_seen_capturing = 0


def holds(tensor: Tensor) -> bool:
    return tensor.device.type == DEVICE_TYPE


def capturing() -> bool:
    """Whether ops go into a CUDA graph. Ask only after `holds`."""
    global times_seen_capturing
    answer = cuda.is_current_stream_capturing()
    times_seen_capturing += answer
    return answer


def engine_for(tensor: Tensor) -> CopyEngine:
    """That of the current stream on its device, which in a hook is the one that produces it."""
    stream = cuda.current_stream(tensor.device)
    return _engines.get(stream) or _engines.setdefault(stream, CopyEngine(stream))
