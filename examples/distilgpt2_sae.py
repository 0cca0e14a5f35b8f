"""Harvests a layer of distilgpt2, and trains a small sparse autoencoder on the stored rows.

Padding is masked out before it is stored. A plain PyTorch hook keeps the same rows in memory, as
the reference that the run is checked against.

    python examples/distilgpt2_sae.py [--epochs 30] [--run runs/distilgpt2_sae]
"""

import argparse

import torch
from transformers import AutoModel, AutoTokenizer

import tensortap as tt

MODEL = "distilbert/distilgpt2"
LAYER = "h.3.mlp"
HIDDEN, IDS = f"act/{LAYER}", "input/__root__:input_ids"
SUBJECTS = ["The keeper", "A surveyor with a notebook", "She", "The captain of the night ferry"]
DEEDS = [
    "counted the ships.",
    "rang the bell until the fog had lifted from the harbour.",
    "paid 12 pounds for bread and 3 for tea.",
    'asked, "When does the next train leave?"',
    "slept.",
    "wrote down the depth each time the mate called it out.",
]


def harvest(path: str) -> dict[str, torch.Tensor]:
    """Returns the reference."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModel.from_pretrained(MODEL).eval()
    outputs: list[torch.Tensor] = []
    model.get_submodule(LAYER).register_forward_hook(lambda _m, _in, out: outputs.append(out))
    hidden, ids = [], []

    listener = tt.TensorListener([HIDDEN, IDS], mask="input/__root__:attention_mask")
    config = {"run.if_exists": "overwrite"}
    with tt.Recorder(path, [listener], config=config) as recorder, torch.inference_mode():
        recorder.attach(model)
        for deed in DEEDS:
            texts = [f"{subject} {deed}" for subject in SUBJECTS]
            batch = tokenizer(texts, padding=True, return_tensors="pt")
            with recorder.step():
                model(**batch)
            real = batch.attention_mask.bool()
            hidden.append(outputs.pop()[real])
            ids.append(batch.input_ids[real])
    return {HIDDEN: torch.cat(hidden), IDS: torch.cat(ids)}


class SparseAutoencoder(torch.nn.Module):
    """Keeps only each row's strongest features."""

    def __init__(self, width: int, features: int, active: int) -> None:
        super().__init__()
        self.encoder = torch.nn.Linear(width, features)
        self.decoder = torch.nn.Linear(features, width)
        self.active = active

    def encode(self, rows: torch.Tensor) -> torch.Tensor:
        features = self.encoder(rows).relu()
        values, places = features.topk(self.active)
        return torch.zeros_like(features).scatter(1, places, values)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        rebuilt: torch.Tensor = self.decoder(self.encode(rows))
        return rebuilt


def train(run: tt.Reader, width: int, epochs: int) -> SparseAutoencoder:
    torch.manual_seed(0)
    autoencoder = SparseAutoencoder(width, features=1024, active=16)
    optimizer = torch.optim.Adam(autoencoder.parameters(), lr=1e-3)
    rows = run.rows(HIDDEN, batch_size=64, shuffle=True)
    for epoch in range(epochs):
        rows.set_epoch(epoch)
        for batch in rows:
            optimizer.zero_grad()
            (autoencoder(batch[HIDDEN]) - batch[HIDDEN]).square().mean().backward()
            optimizer.step()
    return autoencoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--run", default="runs/distilgpt2_sae")
    arguments = parser.parse_args()

    reference = harvest(arguments.run)
    run = tt.Reader(arguments.run)
    batches = list(run.rows([HIDDEN, IDS], batch_size=100))
    stored = {name: torch.cat([batch[name] for batch in batches]) for name in reference}
    equal = all(stored[name].equal(reference[name]) for name in reference)
    print(f"{len(stored[IDS])} rows; they equal the plain hook's bit for bit: {equal}")

    hidden = stored[HIDDEN]
    autoencoder = train(run, hidden.shape[1], arguments.epochs)
    with torch.no_grad():
        left = (autoencoder(hidden) - hidden).square().sum() / (
            hidden - hidden.mean(0)
        ).square().sum()
        features = autoencoder.encode(hidden)
    print(f"the autoencoder explains {1 - left:.0%} of their variance")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for feature in features.sum(0).topk(3).indices.tolist():
        strongest = stored[IDS][features[:, feature].topk(8).indices].unique().tolist()
        print(f"feature {feature} fires most on {[tokenizer.decode(each) for each in strongest]}")
    raise SystemExit(0 if equal and left < 0.5 else 1)


if __name__ == "__main__":
    main()
