"""The model of `tensortap demo --diverge`, which leaves a copy of this file in its run."""

import torch
from torch import Tensor, nn

SYMBOLS, LENGTH, WIDTH = 16, 12, 32


class Scores(nn.Module):
    """In float16, as under mixed precision."""

    def __init__(self) -> None:
        super().__init__()
        self.sharpness = WIDTH**-0.5

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        scores: Tensor = queries @ keys.transpose(1, 2) * self.sharpness
        return scores.half()


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.scores = Scores()
        self.softmax = nn.Softmax(dim=-1)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(x).chunk(3, dim=-1)
        mixed: Tensor = self.out(self.softmax(self.scores(queries, keys).float()) @ values)
        return mixed


class Reverser(nn.Module):
    """Learns to write a sequence backwards."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(SYMBOLS, WIDTH)
        self.position = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.attn = Attention()
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens) + self.position
        logits: Tensor = self.head(self.norm(x + self.attn(x)))
        return logits
