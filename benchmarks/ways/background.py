"""Peers that hand whole tensors to a worker on the other core."""

import queue
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.multiprocessing
from harness import machine
from torch import Tensor

from ways.files import Safetensors
from ways.way import Tensors, hook_activations

_STEPS_IN_FLIGHT = 8
_PATIENCE = 120  # seconds, after which a worker is taken for dead


class BackgroundThread(Safetensors):
    label = "clone, then safetensors in a background thread"

    def start(self) -> None:
        super().start()
        self._worker = ThreadPoolExecutor(1)
        self._pending = []
        with machine.other_core():
            self._worker.submit(int).result()

    def save(self, path: str, tensors: Tensors) -> None:
        if len(self._pending) == _STEPS_IN_FLIGHT:
            self._pending.pop(0).result()
        self._pending.append(self._worker.submit(super().save, path, tensors))

    def flush(self) -> None:
        while self._pending:
            self._pending.pop().result()

    def close(self) -> None:
        self._worker.shutdown()


def _save_buffers(buffers: list[Tensors], filled: queue.Queue, emptied: queue.Queue) -> None:
    from safetensors.torch import save_file

    torch.set_num_threads(1)
    for index, path in iter(filled.get, None):
        save_file(buffers[index], path)
        emptied.put(index)


class BackgroundProcess(Safetensors):
    """Reuses shared buffers, as PyTorch's notes on multiprocessing advise."""

    label = "a `multiprocessing` queue of reused shared buffers, then safetensors"

    def start(self) -> None:
        shapes = self._shapes()
        self._buffers = [
            {name: torch.zeros(shape).share_memory_() for name, shape in shapes.items()}
            for _ in range(_STEPS_IN_FLIGHT)
        ]
        self._free = list(range(_STEPS_IN_FLIGHT))
        context = torch.multiprocessing.get_context("spawn")
        # The simple queue has no feeder thread to compete for the GIL.
        self._filled, self._emptied = context.SimpleQueue(), context.Queue()
        arguments = (self._buffers, self._filled, self._emptied)
        self._worker = context.Process(target=_save_buffers, args=arguments, daemon=True)
        with machine.other_core():
            self._worker.start()
        super().start()

    def _shapes(self) -> dict[str, torch.Size]:
        shapes = {}
        handles = hook_activations(self.trainer, lambda name, t: shapes.update({name: t.shape}))
        self.trainer.model(self.trainer.batch(0)[0]).sum().backward()
        for handle in handles:
            handle.remove()
        return shapes

    def take(self, name: str, tensor: Tensor) -> None:
        self.taken[name].copy_(tensor.detach())

    def step(self, number: int) -> None:
        index = self._free.pop() if self._free else self._emptied.get(timeout=_PATIENCE)
        self.taken = self._buffers[index]
        self.trainer.step(number)
        self._filled.put((index, self.path(number)))

    def flush(self) -> None:
        while len(self._free) < _STEPS_IN_FLIGHT:
            self._free.append(self._emptied.get(timeout=_PATIENCE))

    def close(self) -> None:
        self._filled.put(None)
        self._worker.join()
