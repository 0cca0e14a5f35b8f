"""Pairs of runs for `diff`: sound ports of one model, and ports with a planted bug."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

import tensortap as tt
from findings import training

_LAYER = "model.layers.1"
_PATTERNS = ["act/*", "act_grad/*", "param/*", "grad/*"]
_STEPS = 3
LISTENERS = {"tensors": tt.TensorListener, "fingerprints": tt.FingerprintListener}


@dataclass(frozen=True)
class Port:
    change: Callable[[Any], object] = lambda model: None
    module: str | None = None
    """Where the suspect must lie. None for a sound port."""
    attention: str = "eager"
    autocast: bool = False


def _wrong_epsilon(model: Any) -> None:
    model.model.layers[1].input_layernorm.variance_epsilon = 1e-5


def _other_gelu(model: Any) -> None:
    model.model.layers[1].mlp.act_fn = nn.GELU("tanh")


def _transposed(model: Any) -> None:
    weight = model.model.layers[1].self_attn.o_proj.weight
    weight.data = weight.data.T.contiguous()


def _no_causal_mask(model: Any) -> None:
    model.model.layers[1].self_attn.is_causal = False


PORTS = {
    "bfloat16": Port(lambda model: model.bfloat16()),
    "bfloat16 autocast": Port(autocast=True),
    "fused attention": Port(attention="sdpa"),
    "wrong epsilon": Port(_wrong_epsilon, f"{_LAYER}.input_layernorm"),
    "other GELU": Port(_other_gelu, f"{_LAYER}.mlp.act_fn"),
    "transposed weight": Port(_transposed, f"{_LAYER}.self_attn.o_proj"),
    "no causal mask": Port(_no_causal_mask, f"{_LAYER}.self_attn", "sdpa"),
}


def _record(path: Path, seed: int, port: Port, listener: Any, renamed: bool) -> Path:
    job = training.llama(seed, hidden_act="gelu", attn_implementation=port.attention)
    port.change(job.model)
    # The same modules under other names.
    watched = nn.Sequential(OrderedDict(net=job.model)) if renamed else job.model
    with tt.Recorder(path, [listener(_PATTERNS)], config={"ring.size": "32MiB"}) as recorder:
        recorder.attach(watched, job.optimizer)
        for step in range(_STEPS):
            batch = job.draw(False)[:4]
            with recorder.step(step):
                with torch.autocast("cpu") if port.autocast else nullcontext():
                    loss = job.loss(batch)
                torch.autograd.backward(loss)
                job.optimizer.step()
                job.optimizer.zero_grad()
    return path


def compare_each(folder: Path, seed: int) -> Iterator[tuple[str, str, Any]]:
    """Gives each port's name, how it was compared, and what `diff` found."""
    for kind, listener in LISTENERS.items():
        original = _record(folder / f"original-{kind}-{seed}", seed, Port(), listener, False)
        for name, port in PORTS.items():
            same = _record(folder / f"{name}-{kind}-{seed}", seed, port, listener, False)
            other = _record(folder / f"{name}-{kind}-{seed}-renamed", seed, port, listener, True)
            yield name, kind, tt.diff(original, same)
            yield name, f"{kind}, by rule", tt.diff(original, other, rename={"net.*": "*"})
            yield name, f"{kind}, by order", tt.diff(original, other, match="order")
