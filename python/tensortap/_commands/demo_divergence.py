"""`tensortap demo --diverge`: a small transformer goes NaN, and the run says why."""

import shlex
from pathlib import Path

import torch
from torch import Tensor, nn

import tensortap as tt
from tensortap._commands.terminal import printable

#: These tell its runs from real ones.
NAMES = ("act/attn.scores", "param/position", "param/attn.qkv.weight")

_SYMBOLS, _LENGTH, _WIDTH, _BATCH = 16, 12, 32, 32
_MOST_STEPS = 400
_STEPS_AFTER = 3
# The bug: from this step on, a schedule that should cool the attention heats it.
_BUG_STEP = 60


class _Scores(nn.Module):
    """In float16, as under mixed precision."""

    sharpness = _WIDTH**-0.5

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries @ keys.transpose(1, 2) * self.sharpness).half()


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.scores = _Scores()
        self.softmax = nn.Softmax(dim=-1)
        self.out = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(x).chunk(3, dim=-1)
        mixed: Tensor = self.out(self.softmax(self.scores(queries, keys).float()) @ values)
        return mixed


class _Reverser(nn.Module):
    """Learns to write a sequence backwards."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(_SYMBOLS, _WIDTH)
        self.position = nn.Parameter(torch.randn(_LENGTH, _WIDTH))
        self.attn = _Attention()
        self.norm = nn.LayerNorm(_WIDTH)
        self.head = nn.Linear(_WIDTH, _SYMBOLS)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens) + self.position
        logits: Tensor = self.head(self.norm(x + self.attn(x)))
        return logits


def _train(run: Path) -> list[float]:
    """Returns each step's loss."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    model = _Reverser()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    losses: list[float] = []
    with tt.Recorder(run, [tt.StatsListener("*")]) as recorder:
        recorder.attach(model, optimizer)
        for step in range(_MOST_STEPS):
            if step >= _BUG_STEP:
                model.attn.scores.sharpness *= 2
            tokens = torch.randint(_SYMBOLS, (_BATCH, _LENGTH))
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
    print(f"""
The planted bug doubles the scale of attn.scores in every step from {_BUG_STEP} on.

Look around:
  tensortap status {word}
  tensortap show {word} act/attn.scores {first_nan}""")
