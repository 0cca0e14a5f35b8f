"""TorchLens, through `record`, its fast path for loops. Safetensors stores what it takes."""

import torch
from harness import checks

from ways.files import Safetensors
from ways.way import Tensors


class TorchLens(Safetensors):
    """It wraps PyTorch's functions for the whole process, so it has to run after the others."""

    label = "TorchLens `record`, then safetensors per step"
    packages = ("safetensors.torch", "torchlens")

    def start(self) -> None:
        import torchlens
        from safetensors.torch import save_file

        self._record, self._save_file = torchlens.record, save_file

    def step(self, number: int) -> None:
        trainer = self.trainer
        inputs, targets = trainer.batch(number)
        trainer.optimizer.zero_grad()
        output, recording = self._record(
            trainer.model,
            inputs,
            save_grads=True,
            backward_ready=True,
            return_output=True,
        )
        recording.log_backward(trainer.loss(output, targets))
        trainer.optimizer.step()
        taken = [each.ram_payload for each in (*recording.records, *recording.grad_records)]
        tensors = {str(i): each.detach() for i, each in enumerate(taken) if each is not None}
        self.save(self.path(number), tensors)

    def check(self, number: int, expected: Tensors) -> None:
        """Its names are those of operations, so tensors are matched by their values."""
        stored = self.load(number).values()
        for name, tensor in expected.items():
            checks.require(any(torch.equal(each, tensor) for each in stored), f"{name} is missing")
