"""The device that the checks run on: a real GPU, or the CPU standing in for a slow one."""

import random
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch


class RealGpu:
    place = "cuda"
    is_real = True
    cuda = torch.cuda

    def __init__(self):
        self.name = torch.cuda.get_device_name()

    def delay(self, seconds):
        """Keeps the current stream busy for about that long."""
        torch.cuda._sleep(int(seconds * 2e9))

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


class SimulatedGpu:
    """Has capture take CPU tensors for a GPU's, and is the `torch.cuda` that capture sees.

    A copy spoils its target at once, and fills it only after its event has been looked at a few
    times. Make it before anything is attached.
    """

    place = "cpu"
    is_real = False
    name = "the CPU, standing in for a GPU"

    def __init__(self):
        torch.Tensor.__dlpack_c_exchange_api__ = None  # or the extension reads tensors by itself
        from tensortap._torch import tensors
        from tensortap._torch.gpu import devices, summaries

        self.cuda = devices.cuda = self
        devices.DEVICE_TYPE = "cpu"
        devices._pinned = lambda size: torch.empty(size, dtype=torch.uint8)
        devices._enqueue_copy = self._enqueue_copy
        tensors.to_host = self._to_host
        summaries.LARGEST_PIECE = 1 << 14
        self._chance = random.Random(0)
        self._current = _Stream(self)
        self._registered = {}
        self._capturing = self._stopped = False
        self._waits = 0

    def delay(self, seconds):
        self._current.delay += 20

    @contextmanager
    def never_waited_for(self):
        item = torch.Tensor.item

        def counted_item(tensor):
            caller = sys._getframe(1)
            ours = caller.f_globals["__name__"].startswith("tensortap.")
            self._waits += ours or caller.f_code.co_name == "get_scale"
            return item(tensor)

        self._stopped, before = True, self._waits
        try:
            with mock.patch.object(torch.Tensor, "item", counted_item):
                yield
        finally:
            self._stopped = False
        assert self._waits == before, "the host waited for the GPU"

    def _to_host(self, tensor):
        assert not self._capturing, "a synchronous copy spoiled the graph"
        self._waits += 1
        return tensor

    def _enqueue_copy(self, target, source):
        assert not self._capturing, "a copy went into the graph"
        assert target.is_contiguous() and source.is_contiguous(), "PyTorch would copy it twice"
        if not target.untyped_storage().resizable():  # it is the ring's memory
            start = target.data_ptr()
            assert any(
                at <= start and start + target.nbytes <= at + size
                for at, size in self._registered.items()
            ), "a copy to memory that is not pinned waits"
        self._current.copies.append((target.fill_(0xA5), source.clone()))

    # What follows has the names of torch.cuda.

    def Stream(self):
        return _Stream(self)

    def current_stream(self, device=None):
        return self._current

    @contextmanager
    def stream(self, stream):
        before, self._current = self._current, stream
        try:
            yield
        finally:
            self._current = before

    def device(self, device):
        return nullcontext()

    def synchronize(self):
        pass

    def is_current_stream_capturing(self):
        return self._capturing

    def CUDAGraph(self):
        return SimpleNamespace(replay=lambda: None)

    @contextmanager
    def graph(self, graph):
        self._capturing = True
        try:
            with self.stream(_Stream(self)):
                yield
        finally:
            self._capturing = False

    def cudart(self):
        def register(address, size, flags):
            if address in self._registered:
                return 712  # cudaErrorHostMemoryAlreadyRegistered
            self._registered[address] = size
            return 0

        return SimpleNamespace(
            cudaHostRegister=register,
            cudaHostUnregister=lambda address: 0 if self._registered.pop(address, 0) else 713,
        )


class _Stream:
    device = torch.device("cpu")

    def __init__(self, gpu):
        self.gpu, self.copies, self.delay = gpu, [], 0

    def wait_stream(self, other):
        pass

    def record_event(self):
        copies, self.copies = self.copies, []
        looks, self.delay = self.delay + self.gpu._chance.randrange(4), 0
        return _Event(self.gpu, copies, looks)


class _Event:
    def __init__(self, gpu, copies, looks):
        self.gpu, self.copies, self.looks = gpu, copies, looks

    def query(self):
        assert not self.gpu._capturing, "a look at an event spoiled the graph"
        self.looks -= not self.gpu._stopped
        if self.looks >= 0:
            return False
        for target, values in self.copies:
            target.numpy()[:] = values.numpy()
        return True
