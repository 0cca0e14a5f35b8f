"""GPT-2 124M and a Llama of 1.2 billion parameters, with random weights, or their miniatures."""

import torch
from torch import nn
from torch.nn import functional


class _GptBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        heads = self.qkv(x).unflatten(2, (3, -1, 16 if x.shape[2] < 64 else 64))
        attended = functional.scaled_dot_product_attention(
            *heads.permute(2, 0, 3, 1, 4).unbind(), is_causal=True
        )
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _LlamaBlock(nn.Module):
    """Without the rotation of queries and keys, which has no module."""

    def __init__(self, width):
        super().__init__()
        self.norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.mix = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // 4, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, 4 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x):
        normed, head = self.norm(x), min(64, x.shape[2] // 4)
        heads = [
            each(normed).unflatten(2, (-1, head)).transpose(1, 2)
            for each in (self.q, self.k, self.v)
        ]
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class _Decoder(nn.Module):
    def __init__(self, block, blocks, width, vocabulary):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.h = nn.Sequential(*(block(width) for _ in range(blocks)))
        self.norm = nn.LayerNorm(width)
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens):
        return functional.linear(self.norm(self.h(self.tokens(tokens))), self.tokens.weight)


#: The block, how many, the width, the vocabulary, and the batch's shape.
_SIZES = {
    "GPT-2": (_GptBlock, 12, 768, 50304, (8, 1024)),
    "Llama": (_LlamaBlock, 16, 2048, 128256, (1, 2048)),
}
NAMES = list(_SIZES)


def build(name, gpu):
    """The model in bfloat16, with its inputs and targets."""
    block, blocks, width, vocabulary, batch = _SIZES[name]
    if not gpu.is_real:
        blocks, width, vocabulary, batch = 1, 16, 9, (2, 4)
    with torch.device(gpu.place):
        model = _Decoder(block, blocks, width, vocabulary).bfloat16()
        return model, *torch.randint(vocabulary, (2, *batch))
