"""The time of a GPT-2 sized model's step under each way to capture it, against no capture."""

import shutil
import statistics
import time
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import nn
from torch.nn import functional

import tensortap as tt

TARGET = 1.02
_FUSED = "statistics of every block, gpu.fused_stats"


class _Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        heads = self.qkv(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _Gpt(nn.Module):
    def __init__(self, blocks, width, vocabulary, length):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.h = nn.Sequential(*(_Block(width) for _ in range(blocks)))
        self.norm = nn.LayerNorm(width)
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens):
        hidden = self.norm(self.h(self.tokens(tokens) + self.positions.weight))
        return functional.linear(hidden, self.tokens.weight)


class _Bench:
    def __init__(self, gpu, folder):
        self.gpu, self.path = gpu, folder / "timed"
        blocks, width, vocabulary, length = (12, 768, 50304, 1024) if gpu.is_real else (2, 64, 9, 4)
        self.warm_up, self.steps = (3, 10) if gpu.is_real else (1, 1)
        self.model = _Gpt(blocks, width, vocabulary, length).to(gpu.place)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)
        self.inputs, self.targets = torch.randint(vocabulary, (2, 8, length), device=gpu.place)

    def train(self):
        with torch.autocast(self.gpu.place, torch.bfloat16):
            logits = self.model(self.inputs)
            loss = functional.cross_entropy(logits.flatten(0, 1), self.targets.flatten())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def seconds_per_step(self, way):
        with way() as around_step:
            for number in range(self.warm_up + self.steps):
                if number == self.warm_up:
                    self.gpu.cuda.synchronize()
                    began = time.perf_counter()
                with around_step(number):
                    self.train()
            self.gpu.cuda.synchronize()
            return (time.perf_counter() - began) / self.steps

    @contextmanager
    def recorded(self, listener, blocks, settings):
        names = [f"{kind}/h.{block}" for kind in ("act", "act_grad") for block in range(blocks)]
        # Room for a round's whole tensors where there is, so that the disk is not what is timed.
        ring = min(768 << 20, shutil.disk_usage("/dev/shm").free // 2)
        large = self.gpu.is_real and listener is tt.TensorListener
        config = {"ring.size": ring if large else "16MiB", "store.min_free": 0, **settings}
        with tt.Recorder(self.path, listener(names), config=config) as recorder:
            recorder.attach(self.model, self.optimizer)
            yield recorder.step
        stored = tt.Reader(self.path).status().stored
        assert stored == len(names) * (self.warm_up + self.steps), f"{stored} records were stored"
        shutil.rmtree(self.path)

    @contextmanager
    def hooked(self, take, blocks):
        """Plain PyTorch hooks, which store nothing."""
        taken = []

        def keep(tensor):
            taken.append(take(tensor.detach()))

        def hook(module, args, output):
            keep(output)
            output.register_hook(keep)

        @contextmanager
        def step(number):
            yield
            if take is _six_statistics:
                torch.stack(taken).to("cpu", non_blocking=True)
            taken.clear()

        handles = [block.register_forward_hook(hook) for block in self.model.h[:blocks]]
        yield step
        for handle in handles:
            handle.remove()

    def ways(self):
        every = len(self.model.h)
        stats = partial(self.recorded, tt.StatsListener, every)
        whole = partial(self.recorded, tt.TensorListener, 1)
        return {
            "no capture": lambda: nullcontext(nullcontext),
            "statistics of every block": partial(stats, {}),
            _FUSED: partial(stats, {"gpu.fused_stats": True}),
            "  beside: six Torch ops in hooks": partial(self.hooked, _six_statistics, every),
            "  beside: .cpu() in hooks": partial(self.hooked, torch.Tensor.cpu, every),
            "whole tensors of one block": partial(whole, {}),
            "whole tensors of one block, gpu.async_copy": partial(whole, {"gpu.async_copy": True}),
            "  beside: .cpu() in that block's hooks": partial(self.hooked, torch.Tensor.cpu, 1),
        }


def _six_statistics(tensor):
    """One NaN spoils five of them."""
    spread = torch.std_mean(tensor, correction=0)
    return torch.stack([*tensor.aminmax(), *spread, tensor.norm(), tensor.isnan().sum()])


def measure(gpu, folder, deadline):
    """The ways take turns, in rounds, and each is compared with its own round's plain steps."""
    bench = _Bench(gpu, folder)
    ways, rounds, longest = bench.ways(), [], 0
    while len(rounds) < (7 if gpu.is_real else 1):
        began = time.monotonic()
        if rounds and began + longest > deadline:
            break
        rounds.append({label: bench.seconds_per_step(way) for label, way in ways.items()})
        longest = max(longest, time.monotonic() - began)

    size = sum(parameter.numel() for parameter in bench.model.parameters())
    print(f"\n{size:,} parameters, {bench.inputs.numel()} tokens a step, bfloat16 autocast, AdamW.")
    print(f"Each block's output and its gradient. Medians of {len(rounds)} rounds, and the range.")
    medians = {}
    for label in ways:
        ratios = [each[label] / each["no capture"] for each in rounds]
        medians[label] = statistics.median(ratios)
        step = 1000 * statistics.median(each[label] for each in rounds)
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        print(f"{label:46}{step:8.1f} ms {medians[label]:7.3f}x  {spread}")
    if gpu.is_real:
        print(f"The target of {TARGET}x is {'met' if medians[_FUSED] <= TARGET else 'missed'}.")
    else:
        print("These times say nothing about a GPU.")
