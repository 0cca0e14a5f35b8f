"""The device that the checks run on: a real GPU, or the CPU behind a stand-in for the driver."""

import ctypes
import importlib.metadata
import itertools
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class RealGpu:
    place = "cuda"
    is_real = True
    cuda = torch.cuda

    def __init__(self):
        self.name = torch.cuda.get_device_name()

    def delay(self, seconds):
        """Keeps the current stream busy for about that long."""
        torch.cuda._sleep(int(seconds * 2e9))

    def kill(self):
        """By a device-side assert."""
        torch._assert_async(torch.zeros([], device="cuda"))
        torch.cuda.synchronize()

    @contextmanager
    def never_waited_for(self):
        self.delay(2)
        delayed = torch.cuda.current_stream().record_event()
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert not delayed.query(), "the host waited for the GPU"


def load_nvrtc():
    """NVIDIA's own, from its wheel, as a PyTorch with CUDA brings it."""
    files = importlib.metadata.files("nvidia-cuda-nvrtc")
    libraries = sorted(str(file.locate()) for file in files if ".so." in file.name)
    return [ctypes.CDLL(path) for path in libraries if ".alt" not in path][-1]


class _Controls(ctypes.Structure):
    """See stand_in/stand_in.h."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            *("runs", "pins", "launches_work", "computes", "nanoseconds_per_block", "error"),
            *("current_stream", "launches", "uploads", "allocations", "bytes_read"),
            *("bytes_to_registered", "registered", "overtakings", "waits"),
        )
    ]


def _load_stand_in():
    build = Path(shutil.which("tensortap-writer")).parents[1]
    driver = ctypes.CDLL(str(build / "stand_in" / "libcuda.so.1"))
    driver.stand_in.restype = ctypes.POINTER(_Controls)
    driver.stand_in_exchange.restype = ctypes.c_void_p
    return driver


def _export_tensors_from_gpu(driver):
    """An older PyTorch has no such API, and then every tensor goes through Python."""
    if (original := getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)) is None:
        return
    name, api = b"dlpack_exchange_api", ctypes.pythonapi
    api.PyCapsule_GetPointer.restype = ctypes.c_void_p
    api.PyCapsule_New.restype = ctypes.py_object
    address = api.PyCapsule_GetPointer(ctypes.py_object(original), name)
    changed = driver.stand_in_exchange(ctypes.c_void_p(address))
    torch.Tensor.__dlpack_c_exchange_api__ = api.PyCapsule_New(ctypes.c_void_p(changed), name, None)


class SimulatedGpu:
    """Has capture take CPU tensors for a GPU's, and is the `torch.cuda` that capture sees. The real
    NVRTC compiles the kernels, and the stand-in runs their source. Make it before anything is
    attached."""

    place = "cpu"
    is_real = False
    name = "the CPU, standing in for a GPU"

    def __init__(self):
        load_nvrtc()
        self.driver = _load_stand_in()
        self.controls = self.driver.stand_in().contents
        _export_tensors_from_gpu(self.driver)
        from tensortap._torch import tensors
        from tensortap._torch.gpu import devices, summaries

        self.cuda = devices.cuda = self
        devices.DEVICE_TYPE, devices.IS_NVIDIA = "cpu", True
        summaries._pinned = lambda *shape: torch.empty(shape, dtype=torch.float64)
        summaries.LARGEST_PIECE = 1 << 14
        tensors.to_host = self._to_host
        self.CUDAGraph = type("CUDAGraph", (_Graph,), {"gpu": self})
        self.capturing = False
        self._current = _Stream()

    def delay(self, seconds):
        pass  # its streams are always some launches behind

    def kill(self):
        self.synchronize()
        self.controls.error = 710
        raise RuntimeError("CUDA error: device-side assert triggered")

    @contextmanager
    def never_waited_for(self):
        item = torch.Tensor.item

        def counted_item(tensor):
            caller = sys._getframe(1)
            ours = caller.f_globals["__name__"].startswith("tensortap.")
            self.controls.waits += ours or caller.f_code.co_name == "get_scale"
            return item(tensor)

        self.controls.runs = self.controls.waits = 0
        try:
            with mock.patch.object(torch.Tensor, "item", counted_item):
                yield
        finally:
            self.controls.runs = 1
        assert self.controls.waits == 0, "the host waited for the GPU"

    @contextmanager
    def without_computing(self):
        self.controls.computes = 0
        try:
            yield
        finally:
            self.controls.computes = 1

    def _to_host(self, tensor):
        assert not self.capturing, "a synchronous copy spoiled the graph"
        self.controls.waits += 1
        return tensor

    # What follows has the names of torch.cuda.

    def Stream(self):
        return _Stream()

    def current_stream(self, device=None):
        return self._current

    def current_device(self):
        return 0

    @contextmanager
    def stream(self, stream):
        before, self._current = self._current, stream
        self.controls.current_stream = stream.cuda_stream
        try:
            yield
        finally:
            self._current = before
            self.controls.current_stream = before.cuda_stream

    def synchronize(self):
        self.driver.stand_in_synchronize()

    def is_current_stream_capturing(self):
        return self.capturing

    @contextmanager
    def graph(self, graph):
        with self.stream(_Stream()):
            graph.capture_begin()
            try:
                yield
            finally:
                graph.capture_end()


class _Stream:
    _handles = itertools.count()

    def __init__(self):
        self.cuda_stream = next(self._handles)

    def wait_stream(self, other):
        pass


class _Graph(TorchDispatchMode):
    """Replays Torch's ops into the memory that they had, and the driver's launches between them.
    What the capture itself has changed in place is put back, since CUDA would not have run it."""

    def capture_begin(self):
        self._nodes, self._changed = [], []
        self.gpu.capturing = True
        self._call_driver("begin_capture")
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        self._last_launches = self.gpu.driver.stand_in_end_capture()
        self.gpu.capturing = False
        for tensor, before in reversed(self._changed):
            tensor.copy_(before)

    def replay(self):
        for launches, op, args, kwargs, outputs in self._nodes:
            self._call_driver("replay", launches)
            with torch.no_grad():
                for output, new in zip(outputs, _tensors(op(*args, **kwargs)), strict=True):
                    if output.data_ptr() != new.data_ptr():
                        output.copy_(new)
        self._call_driver("replay", self._last_launches)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        for argument, value in zip(op._schema.arguments, args, strict=False):
            if argument.alias_info is not None and argument.alias_info.is_write:
                self._changed += [(tensor, tensor.clone()) for tensor in _tensors(value)]
        result = op(*args, **(kwargs or {}))
        if op.namespace == "aten":
            launches = self.gpu.driver.stand_in_end_capture()
            self._nodes.append((launches, op, args, kwargs or {}, _tensors(result)))
            self._call_driver("begin_capture")
        return result

    def _call_driver(self, name, *arguments):
        stream = ctypes.c_void_p(self.gpu.current_stream().cuda_stream)
        getattr(self.gpu.driver, f"stand_in_{name}")(*arguments, stream)


def _tensors(values):
    return [value.data for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
