"""The `model`, `optimizer`, `loader` and `train()` that the examples in the docs take for granted.
Run as a script, it is their `train.py`."""

from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import nn

import tensortap as tt

SYMBOLS, WIDTH, HEADS, BATCH, LENGTH, STEPS = 16, 8, 2, 4, 6, 12


class Output(NamedTuple):
    loss: torch.Tensor | None
    logits: torch.Tensor


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return heads.transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn, self.norm = Attention(), nn.LayerNorm(WIDTH)
        fc, proj = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(OrderedDict(fc=fc, relu=nn.ReLU(), proj=proj))

    def forward(self, x):
        x = x + self.attn(x)
        return x + self.mlp(self.norm(x))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(SYMBOLS, WIDTH)
        self.h = nn.Sequential(Block(), Block())
        self.lm_head = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, input_ids, attention_mask=None, labels=None):
        logits = self.lm_head(self.h(self.embed(input_ids)))
        if labels is None:
            return Output(None, logits)
        return Output(nn.functional.cross_entropy(logits.transpose(1, 2), labels), logits)

    @torch.no_grad()
    def generate(self, tokens, max_new_tokens):
        for _ in range(max_new_tokens):
            tokens = torch.cat([tokens, self(tokens).logits[:, -1:].argmax(-1)], dim=1)
        return tokens


class Job:
    def __init__(self):
        torch.manual_seed(0)
        self.model = GPT()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-3)
        mask = torch.ones(BATCH, LENGTH, dtype=torch.int64).triu()  # padded on the left
        self.loader = [
            {"input_ids": tokens[:, :-1], "attention_mask": mask, "labels": tokens[:, 1:]}
            for tokens in torch.randint(SYMBOLS, (STEPS, BATCH, LENGTH + 1))
        ]

    def step(self, batch):
        loss = self.model(**batch).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        tt.log("loss", loss)

    def train(self):
        for batch in self.loader:
            self.step(batch)


if __name__ == "__main__":
    Job().train()
