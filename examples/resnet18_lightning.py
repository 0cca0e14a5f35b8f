"""Fine-tunes timm's ResNet-18, whose ReLUs and residual sums work in place, under Lightning.

It trains twice: with plain PyTorch hooks as the reference, and then with tensortap's callback.

    python examples/resnet18_lightning.py [--steps 3] [--run runs/resnet18]
"""

import argparse

import lightning
import timm
import torch
from reference import Reference
from torch.utils.data import DataLoader, TensorDataset

import tensortap as tt
from tensortap.lightning import RecorderCallback

MODEL = "hf_hub:timm/resnet18.a1_in1k"
WHOLE = ["act/*", "act_grad/*", "param/net.layer1.*", "grad/net.layer[12].*", "grad/net.fc.*"]


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = timm.create_model(MODEL, pretrained=True)
        self.losses: list[float] = []

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        loss = torch.nn.functional.cross_entropy(self.net(images), labels)
        self.log("loss", loss)
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1e-2, momentum=0.9)


def train(model: Classifier, steps: int, callbacks: list[lightning.Callback]) -> list[float]:
    torch.manual_seed(0)
    noise = TensorDataset(torch.randn(4 * steps, 3, 64, 64), torch.randint(1000, (4 * steps,)))
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        gradient_clip_val=1.0,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, DataLoader(noise, batch_size=4))
    return model.losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--run", default="runs/resnet18")
    arguments = parser.parse_args()

    plain = Classifier()
    reference = Reference(plain, WHOLE, lambda: plain.global_step)
    plain_losses = train(plain, arguments.steps, [])

    callback = RecorderCallback(arguments.run, [tt.TensorListener(WHOLE), tt.StatsListener("*")])
    losses = train(Classifier(), arguments.steps, [callback])

    logged = tt.Reader(arguments.run).series("loss")[1].tolist()
    same_losses = logged == losses == plain_losses
    print(f"losses: {', '.join(f'{loss:.3f}' for loss in losses)}")
    print(f"the module's losses and the run's equal those without capture: {same_losses}")
    raise SystemExit(0 if reference.matches(arguments.run) and same_losses else 1)


if __name__ == "__main__":
    main()
