"""The models that are trained. Two trainers of one workload give the same numbers, bit for bit."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Trainer:
    model: nn.Module
    inputs: Tensor
    """The batches, which the steps take in turn."""
    targets: Tensor
    loss: Callable[[Tensor, Tensor], Tensor]
    learning_rate: float = 0.01
    passes: int = 1
    """The micro-batches of a step."""

    def __post_init__(self) -> None:
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=self.learning_rate)
        self._batches = list(zip(self.inputs, self.targets, strict=True))

    def batch(self, number: int) -> tuple[Tensor, Tensor]:
        return self._batches[number % len(self._batches)]

    def backward(self, number: int) -> None:
        for index in range(number * self.passes, (number + 1) * self.passes):
            inputs, targets = self.batch(index)
            self.loss(self.model(inputs), targets).backward()

    def step(self, number: int) -> None:
        self.optimizer.zero_grad()
        self.backward(number)
        self.optimizer.step()

    def leaves(self) -> dict[str, nn.Module]:
        modules = self.model.named_modules()
        return {name: module for name, module in modules if not any(module.children())}

    def activation_names(self) -> list[str]:
        return [f"{kind}/{name}" for name in self.leaves() for kind in ("act", "act_grad")]

    def parameter_names(self) -> list[str]:
        names = dict(self.model.named_parameters())
        return [f"{kind}/{name}" for name in names for kind in ("param", "grad")]


Workload = Callable[[], Trainer]


def mlp(depth: int = 8) -> Trainer:
    torch.manual_seed(0)
    layers = [layer for _ in range(depth) for layer in (nn.Linear(128, 128), nn.ReLU())]
    inputs, targets = torch.randn(2, 8, 32, 128)
    return Trainer(nn.Sequential(*layers), inputs, targets, functional.mse_loss)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln1, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.proj, self.ln2 = nn.Linear(width, width), nn.LayerNorm(width)
        self.fc, self.gelu = nn.Linear(width, 4 * width), nn.GELU()
        self.out = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.ln1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).flatten(2))
        return x + self.out(self.gelu(self.fc(self.ln2(x))))


class _Gpt(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.h = nn.Sequential(*(_Block(width, heads=4) for _ in range(4)))
        self.ln, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.ln(self.h(self.wte(tokens) + self.wpe(torch.arange(tokens.size(1))))))


def token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def gpt(batch: int = 8) -> Trainer:
    torch.manual_seed(0)
    inputs, targets = torch.randint(512, (2, 4, batch, 128))
    return Trainer(_Gpt(vocabulary=512, length=128, width=256), inputs, targets, token_loss)


def logits_loss(output: object, targets: Tensor) -> Tensor:
    return token_loss(output.logits, targets)


def llama(batch: int = 4, length: int = 128, passes: int = 1) -> Trainer:
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=512,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=4,
        num_attention_heads=4,
        use_cache=False,
    )
    inputs, targets = torch.randint(512, (2, 4 * passes, batch, length))
    return Trainer(LlamaForCausalLM(config), inputs, targets, logits_loss, passes=passes)


def resnet(batch: int = 8, side: int = 96) -> Trainer:
    import timm

    torch.manual_seed(0)
    inputs, targets = torch.randn(4, batch, 3, side, side), torch.randint(1000, (4, batch))
    return Trainer(timm.create_model("resnet18"), inputs, targets, functional.cross_entropy)
