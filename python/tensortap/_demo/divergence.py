"""`tensortap demo --diverge`: a small transformer goes NaN, and the run says why."""

import runpy
import shlex
import shutil
from pathlib import Path

import torch
from torch import nn

import tensortap as tt
from tensortap._demo import reverser
from tensortap._demo.reverser import LENGTH, SYMBOLS, Reverser
from tensortap._terminal import printable

NAMES = ("act/attn.scores", "param/position", "param/attn.qkv.weight")

_BATCH = 32
_MOST_STEPS = 400
_STEPS_AFTER = 3
# The bug: from this step on, a schedule that should cool the attention heats it.
_BUG_STEP = 60


def _train(run: Path) -> list[float]:
    """Returns each step's loss."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    model = Reverser()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    losses: list[float] = []
    with tt.Recorder(run, [tt.StatsListener("*"), tt.WindowListener("*", steps=2)]) as recorder:
        recorder.attach(model, optimizer)
        for step in range(_MOST_STEPS):
            if step >= _BUG_STEP:
                model.attn.scores.sharpness *= 2
            tokens = torch.randint(SYMBOLS, (_BATCH, LENGTH))
            with recorder.step(step):
                loss = nn.functional.cross_entropy(model(tokens).transpose(1, 2), tokens.flip(1))
                torch.autograd.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
                recorder.log("loss", loss)
            losses.append(loss.item())
            if torch.tensor(losses).isnan().sum() > _STEPS_AFTER:
                break
    return losses


def show(run: Path) -> None:
    losses = _train(run)
    first_nan = len(losses) - 1 - _STEPS_AFTER
    word = printable(shlex.quote(str(run)))
    print("A small transformer trains with capture on. All that its own log shows:\n")
    for step in (0, _BUG_STEP // 2, _BUG_STEP, first_nan - 1, first_nan):
        print(f"  step {step:3}  loss {losses[step]:.3f}")

    print("\nMeanwhile the writer raised these alerts, outside the trainer:\n")
    reader = tt.Reader(run)
    for alert in reader.alerts(attempt=reader.status().ranks[0].attempt):
        print(f"  step {alert.step:3}  {alert.message}")

    print(f"\n$ tensortap diagnose {word}\n\n{tt.diagnose(reader)}")

    file = str(shutil.copyfile(reverser.__file__, run / "model.py"))
    replayed = tt.replay(reader, runpy.run_path(str(Path(file).absolute()))["Reverser"]())
    print("\nThe alert had the flight recorder keep that step's tensors, so it can run again:")
    print(f"\n$ tensortap replay {word} --model {printable(shlex.quote(f'{file}:Reverser'))}")
    print(f"\n{replayed}")
    print(f"""
The planted bug doubles the scale of attn.scores in every step from {_BUG_STEP} on.

Look around:
  tensortap status {word}
  tensortap show {word} act/attn.scores {first_nan}""")
