"""Real models on real text and pictures, trained under the default listeners."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn

import tensortap as tt

#: Python's language reference, as `help()` shows it.
TEXT = " ".join(" ".join(topics.values()).split())

_WARM_UP = 30
_EVALUATE_EVERY = 50


@dataclass
class Job:
    """A model with its data. A fault changes `batch`, `boost` or the model before a step."""

    model: Any
    learning_rate: float
    draw: Callable[[bool], Any]
    """Gives a batch, from the held-out data if asked."""
    loss: Callable[[Any], Tensor]
    batch: Any = None
    boost: float = 1.0

    def __post_init__(self) -> None:
        self.optimizer = torch.optim.AdamW(self.model.parameters(), betas=(0.9, 0.95), fused=True)

    def train(
        self,
        path: Path,
        steps: range,
        schedule_length: int,
        plant: Callable[["Job", int], None] | None = None,
        listeners: Sequence[tt.Listener] | None = None,
    ) -> None:
        """AdamW with clipping, a linear warm-up, a cosine decay to a tenth, and evaluation."""
        optimizer = self.optimizer
        with tt.Recorder(path, listeners, config={"ring.size": "16MiB"}) as recorder:
            recorder.attach(self.model, optimizer)
            for step in steps:
                self.batch, self.boost = self.draw(False), 1.0
                if plant:
                    plant(self, step)
                decay = 0.55 + 0.45 * math.cos(math.pi * step / schedule_length)
                share = min((step + 1) / _WARM_UP, decay)
                optimizer.param_groups[0]["lr"] = self.learning_rate * share * self.boost
                with recorder.step(step):
                    loss = self.loss(self.batch)
                    torch.autograd.backward(loss)
                    norm = nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
                    optimizer.step()
                    optimizer.zero_grad()
                    recorder.log("loss", loss)
                    recorder.log("grad_norm", norm)
                if step % _EVALUATE_EVERY == _EVALUATE_EVERY - 1:
                    self.model.eval()
                    with torch.no_grad(), recorder.step(step, "validate"):
                        recorder.log("loss", self.loss(self.draw(True)))
                    self.model.train()


def _language_job(model: Any, tokens: Tensor, rows: int, length: int, rate: float) -> Job:
    split = len(tokens) * 9 // 10

    def draw(held_out: bool) -> Tensor:
        part = tokens[split:] if held_out else tokens[:split]
        return part[torch.randint(len(part) - length, (rows, 1)) + torch.arange(length)]

    return Job(model.train(), rate, draw, lambda batch: model(batch, labels=batch).loss)


def llama(seed: int, **changes: Any) -> Job:
    """Two layers of width 48, on batches of 16 x 48 bytes."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(seed)
    sizes: dict[str, Any] = {
        "vocab_size": 256,
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "use_cache": False,
    }
    model = AutoModelForCausalLM.from_config(LlamaConfig(**sizes | changes))
    return _language_job(model, torch.tensor(list(TEXT.encode())), 16, 48, 4e-3)


def distilgpt2(seed: int) -> Job:
    """Fine-tuning on batches of 2 x 24 tokens."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(seed)
    name = "distilbert/distilgpt2"
    tokens = AutoTokenizer.from_pretrained(name)(TEXT, verbose=False).input_ids
    model = AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    return _language_job(model, torch.tensor(tokens), 2, 24, 5e-5)


def resnet18(seed: int) -> Job:
    """From scratch: which of 16 parts of a photograph does a 32 x 32 crop come from?"""
    from matplotlib import cbook, image
    from torchvision.models import resnet18 as make

    torch.manual_seed(seed)
    pixels = image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    photo = torch.tensor(pixels).permute(2, 0, 1) / 128 - 1
    height, width = photo.size(1) // 4, photo.size(2) // 4
    model = make(num_classes=16)

    def draw(held_out: bool) -> tuple[Tensor, Tensor]:
        labels = torch.randint(16, (16,))
        tops = labels // 4 * height + torch.randint(height - 32, (16,))
        lefts = labels % 4 * width + torch.randint(width - 32, (16,))
        crops = [photo[:, y : y + 32, x : x + 32] for y, x in zip(tops, lefts, strict=True)]
        return torch.stack(crops), labels

    return Job(model, 1e-3, draw, lambda b: nn.functional.cross_entropy(model(b[0]), b[1]))
