"""A small transformer and its training loop, with places to plant faults."""

import torch
from command_line import open_recorder
from torch import nn

SYMBOLS, LENGTH, WIDTH, HEADS, BATCH = 24, 6, 16, 2, 8


class Apply(nn.Module):
    """The identity, until a test sets `function`."""

    function = staticmethod(lambda x: x * 1)

    def forward(self, x):
        return self.function(x)


class Mask(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("bias", torch.full((LENGTH, LENGTH), -torch.inf).triu(1))

    def forward(self, scores):
        return scores + self.bias


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.hide, self.softmax = Mask(), nn.Softmax(-1)

    def forward(self, x):
        q, k, v = (f(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for f in (self.q, self.k, self.v))
        weights = self.softmax(self.hide(q @ k.transpose(2, 3) / (WIDTH / HEADS) ** 0.5))
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln1, self.attn, self.ln2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.fc, self.relu, self.extra = nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), Apply()
        self.proj = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.attn(self.ln1(x))
        return x + self.proj(self.extra(self.relu(self.fc(self.ln2(x)))))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(SYMBOLS, WIDTH)
        self.h = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, SYMBOLS)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, one_hot):
        return self.head(self.h(self.embed(one_hot)))


class Training:
    """Learns to repeat a sequence's first symbol. The last symbol never occurs."""

    def __init__(self, optimizer=torch.optim.Adam, scaler=None, half=False, **options):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.model = Transformer()
        self.optimizer = optimizer(self.model.parameters(), **{"lr": 3e-3, **options})
        self.scaler, self.half = scaler, half
        self.batch = None

    def run(self, path, steps, listeners=None, plant=None, config=None, attach_scaler=True):
        """Calls `plant(self, step)` before each step, once it has a batch."""
        with open_recorder(path, listeners, config) as self.recorder:
            self.recorder.attach(self.model, self.optimizer, self.scaler if attach_scaler else None)
            for step in steps if isinstance(steps, range) else range(steps):
                generator = torch.Generator().manual_seed(step)
                tokens = torch.randint(SYMBOLS - 1, (BATCH, LENGTH), generator=generator)
                self.batch = nn.functional.one_hot(tokens, SYMBOLS).float()
                if plant:
                    plant(self, step)
                with self.recorder.step(step):
                    self._step(tokens[:, :1].expand_as(tokens))
        return path

    def _step(self, targets):
        with torch.autocast("cpu", torch.float16, enabled=self.half):
            logits = self.model(self.batch)
        loss = nn.functional.cross_entropy(logits.float().transpose(1, 2), targets)
        if self.scaler is None:
            loss.backward()
            self.optimizer.step()
        else:
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.optimizer.zero_grad()
        self.recorder.log("loss", loss)

    def set_rate(self, rate):
        self.optimizer.param_groups[0]["lr"] = rate


def at(planted_step, action):
    """For `plant`."""
    return lambda training, step: action(training) if step == planted_step else None


def apply_in_second_block(function):
    return lambda training: setattr(training.model.h[1].extra, "function", function)
