"""What capture asks of `torch.cuda`. The launches themselves are made in C++."""

import torch
from torch import Tensor, cuda

from tensortap._recorder_ext import DeviceValue
from tensortap._torch.gpu import summaries

#: Tensors on any other kind of device are copied to the host synchronously.
DEVICE_TYPE = "cuda"
#: A build for AMD's GPUs calls them `cuda` too.
IS_NVIDIA = torch.version.cuda is not None
_NOT_NVIDIA = -1

times_seen_capturing = 0


def holds(tensor: Tensor) -> bool:
    return tensor.device.type == DEVICE_TYPE


def capturing() -> bool:
    """Whether ops go into a CUDA graph. Ask only after `holds`."""
    global times_seen_capturing
    answer = cuda.is_current_stream_capturing()
    times_seen_capturing += answer
    return answer


def current_stream(device: int) -> int:
    """In a hook, it is the one that produces the tensor."""
    return int(cuda.current_stream(device).cuda_stream)


def current_device() -> int:
    return cuda.current_device()


def graph_class() -> type:
    return cuda.CUDAGraph


def device_value(tensor: Tensor, memory: object) -> DeviceValue:
    """`memory` describes the tensor's, or is None if that is not dense."""
    device = tensor.device.index or 0
    return DeviceValue(
        memory,
        device if IS_NVIDIA else _NOT_NVIDIA,
        current_stream(device),
        capturing(),
        lambda: summaries.start(tensor),
    )
