"""`tensortap demo --spike`: a language model's loss jumps, and the run says why."""

import shlex
from collections import OrderedDict
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn

import tensortap as tt
from tensortap._terminal import Progress, printable

NAMES = ("act/embed", "act/context", "param/mix.weight", "loss")

_STEPS = 220
_BATCH, _LENGTH, _CONTEXT = 16, 64, 4
# The bug: the loader hands out these rows of this step as random bytes.
_BAD_STEP, _BAD_ROWS = 200, [2, 7, 13]


def _train(run: Path) -> None:
    """Predicts each byte of Python's own help text from the four before it."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    text = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode()))
    model = nn.Sequential(
        OrderedDict(
            embed=nn.Embedding(256, 12),
            context=nn.Flatten(2),
            mix=nn.Linear(12 * _CONTEXT, 64),
            gelu=nn.GELU(),
            head=nn.Linear(64, 256),
        )
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    listeners = [
        tt.StatsListener(["act/*", "act_grad/*", "param/*", "grad/*"]),
        tt.WindowListener(["input/__root__", "act_grad/*"], steps=2),
    ]
    with tt.Recorder(run, listeners) as recorder, Progress("training", _STEPS) as progress:
        recorder.attach(model, optimizer)
        for step in range(_STEPS):
            width = _LENGTH + _CONTEXT
            rows = text[torch.randint(len(text) - width, (_BATCH, 1)) + torch.arange(width)]
            if step == _BAD_STEP:
                rows[_BAD_ROWS] = torch.randint(256, (len(_BAD_ROWS), width))
            with recorder.step(step):
                logits = model(rows[:, :-1].unfold(1, _CONTEXT, 1))
                loss = nn.functional.cross_entropy(
                    logits.flatten(0, 1), rows[:, _CONTEXT:].flatten()
                )
                torch.autograd.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
                recorder.log("loss", loss)
            progress.advance()


def show(run: Path) -> None:
    _train(run)
    reader = tt.Reader(run)
    word = printable(shlex.quote(str(run)))
    _, losses = reader.series("loss")
    print("A small language model trains with capture on. All that its own log shows:\n")
    for step in (0, _BAD_STEP // 2, _BAD_STEP - 1, _BAD_STEP, _BAD_STEP + 1):
        print(f"  step {step:3}  loss {losses[step]:.2f}")

    found = tt.diagnose(reader)
    print(f"\n$ tensortap diagnose {word}\n\n{found}")

    step = _BAD_STEP if found.step is None else found.step
    if batch := reader.load("input/__root__", step):
        print("\nThe alert had the flight recorder keep that batch:\n")
        for sample in range(_BATCH):
            start = bytes(batch.tensor[sample, :, 0].tolist())
            mark = "->" if sample in found.samples else ""
            print(f"  {mark:2} {sample:2}  {repr(start)[2:62]}")
    print(f"""
The planted bug turned the samples {_BAD_ROWS} of step {_BAD_STEP} into random bytes.

Look around:
  tensortap status {word}
  tensortap show {word} act_grad/mix {step}""")
