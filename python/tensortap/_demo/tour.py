"""`tensortap demo`: a small classifier trains, and its run is read back."""

import shlex
import sys
import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import tensortap as tt
from tensortap._terminal import Progress, printable

_STEPS = 300
_WHOLE_EVERY = 50
_LAYERS = ("fc1", "fc2", "head")
_CURVES = {
    "loss": None,
    "accuracy": None,
    **{f"act/{layer}": "std" for layer in _LAYERS},
    **{f"grad/{layer}.weight": "l2" for layer in _LAYERS},
}
_CURVE_WIDTH = 30

NAMES = tuple(_CURVES)


def _train(run: Path) -> float:
    """Teaches a classifier to tell three spirals apart, and returns the seconds that took."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    model = nn.Sequential()
    layers = {
        "fc1": nn.Linear(2, 64),
        "gelu1": nn.GELU(),
        "fc2": nn.Linear(64, 64),
        "gelu2": nn.GELU(),
        "head": nn.Linear(64, 3),
    }
    for name, layer in layers.items():
        model.add_module(name, layer)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    listeners = [tt.StatsListener("*"), tt.TensorListener("act/*", every=_WHOLE_EVERY)]

    start = time.monotonic()
    with tt.Recorder(run, listeners) as recorder, Progress("training", _STEPS) as progress:
        recorder.attach(model, optimizer)
        for step in range(_STEPS + 1):
            labels = torch.randint(3, (128,))
            radius = 0.2 + 2 * torch.rand(128)
            angle = 2.5 * radius + labels * (2 * torch.pi / 3) + 0.2 * torch.randn(128)
            points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
            with recorder.step(step):
                scores = model(points)
                loss = nn.functional.cross_entropy(scores, labels)
                torch.autograd.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
                recorder.log("loss", loss)
                recorder.log("accuracy", (scores.argmax(dim=1) == labels).float().mean())
            progress.advance()
    return time.monotonic() - start


def _sparkline(values: NDArray[np.float64]) -> str:
    levels = "▁▂▃▄▅▆▇█" if sys.stdout.encoding.lower().startswith("utf") else "_.,-=+*#"
    means = np.array([part.mean() for part in np.array_split(values, _CURVE_WIDTH) if part.size])
    heights = (means - means.min()) / (np.ptp(means) or 1)
    return "".join(levels[round(height * (len(levels) - 1))] for height in heights)


def show(run: Path) -> None:
    seconds = _train(run)
    reader = tt.Reader(run)
    status = reader.status()
    print(f"Trained a small classifier for {_STEPS} steps in {seconds:.1f} s, with capture on.")
    print(
        f"{printable(str(run))} holds {status.stored:,} records of {len(reader.names())} names, "
        f"and lost {status.dropped + status.abandoned or 'none'}.\n"
    )
    print(f"  {'':22}{'step 0':>8}  {'':{_CURVE_WIDTH}}  step {_STEPS}")
    for name, stat in _CURVES.items():
        _, values = reader.series(name, stat)
        if values.size:
            print(
                f"  {name:18}{stat or '':4}{values[0]:8.3f}  {_sparkline(values)}  {values[-1]:.3f}"
            )

    word = printable(shlex.quote(str(run)))
    print(f"""
Look around:
  tensortap ls {word}
  tensortap show {word} act/fc2 {_STEPS}
  tensortap status {word}

Or in Python:
  import tensortap as tt
  tt.Reader({str(run)!r}).load('act/fc2', {_STEPS}).tensor

In your own trainer:
  tensortap run --out runs/mine -- python train.py""")
