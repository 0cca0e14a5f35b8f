"""Peers that write whole tensors on the trainer's thread."""

from pathlib import Path

import numpy as np
import torch
from harness import checks
from torch import Tensor

from ways.way import HookedWay, Tensors


class FileWay(HookedWay):
    def load(self, number: int) -> dict[str, object]:
        raise NotImplementedError

    def check(self, number: int, expected: Tensors) -> None:
        checks.check_tensors(self.load(number), expected)

    def discard(self) -> None:
        for path in self.folder.iterdir():
            path.unlink()


class FilePerStep(FileWay):
    """Clones in the hook, since a later operation may change the tensor in place."""

    def save(self, path: str, tensors: Tensors) -> None:
        raise NotImplementedError

    def path(self, number: int) -> str:
        return f"{self.folder}/{number}"

    def take(self, name: str, tensor: Tensor) -> None:
        self.taken[name] = tensor.detach().clone(memory_format=torch.contiguous_format)

    def step(self, number: int) -> None:
        self.taken: Tensors = {}
        self.trainer.step(number)
        self.save(self.path(number), self.taken)


class Savez(FilePerStep):
    label = "clone, then `np.savez` per step"

    def save(self, path: str, tensors: Tensors) -> None:
        np.savez(path, **{name: tensor.numpy() for name, tensor in tensors.items()})

    def load(self, number: int) -> dict[str, object]:
        with np.load(f"{self.path(number)}.npz") as arrays:
            return dict(arrays)


class Safetensors(FilePerStep):
    label = "clone, then safetensors per step"
    packages = ("safetensors.torch",)

    def start(self) -> None:
        from safetensors.torch import save_file

        super().start()
        self._save_file = save_file

    def save(self, path: str, tensors: Tensors) -> None:
        self._save_file(tensors, path)

    def load(self, number: int) -> dict[str, object]:
        from safetensors.torch import load

        return load(Path(self.path(number)).read_bytes())


class _InHook(FileWay):
    """Writes in the hook, and so needs no clone."""

    def step(self, number: int) -> None:
        self.number = number
        self.trainer.step(number)


class TorchSave(_InHook):
    label = "`torch.save` per tensor"

    def _path(self, name: str, number: int) -> str:
        return f"{self.folder}/{number}-{name.replace('/', '-')}.pt"

    def take(self, name: str, tensor: Tensor) -> None:
        torch.save(tensor.detach(), self._path(name, self.number))

    def load(self, number: int) -> dict[str, object]:
        return {name: torch.load(self._path(name, number)) for name in self.names()}


class H5pyDatasets(_InHook):
    label = "h5py, a dataset per tensor"
    packages = ("h5py",)

    def start(self) -> None:
        super().start()
        self._create()

    def _create(self) -> None:
        import h5py

        self.file = h5py.File(self.folder / "tensors.h5", "w", libver="latest")

    def take(self, name: str, tensor: Tensor) -> None:
        self.file.create_dataset(f"{name}/{self.number}", data=tensor.detach().numpy())

    def flush(self) -> None:
        self.file.flush()

    def load(self, number: int) -> dict[str, object]:
        return {name: self.file[f"{name}/{number}"][()] for name in self.names()}

    def discard(self) -> None:
        self.close()
        self._create()

    def close(self) -> None:
        self.file.close()


class H5pyChunks(H5pyDatasets):
    """h5py at its fastest: the low-level call that passes by selections and the chunk cache."""

    label = "h5py, a dataset per name with direct chunk writes"

    def _create(self) -> None:
        super()._create()
        self._datasets = {}

    def take(self, name: str, tensor: Tensor) -> None:
        array = tensor.detach().contiguous().numpy()
        if name not in self._datasets:
            # Chunks that are never written take no space, so it need not be resized.
            self._datasets[name] = self.file.create_dataset(
                name, (2**15, *array.shape), array.dtype, chunks=(1, *array.shape)
            ).id
        self._datasets[name].write_direct_chunk((self.number,) + (0,) * array.ndim, array)

    def load(self, number: int) -> dict[str, object]:
        return {name: self.file[name][number] for name in self.names()}
