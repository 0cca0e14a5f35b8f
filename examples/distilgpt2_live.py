"""Fine-tunes distilgpt2 with capture on, while a second process reads the run.

It trains twice. The first time there is no tensortap: plain PyTorch hooks note a digest of each
tensor, as the reference. The second time the reader checks each record against that as it appears.

    python examples/distilgpt2_live.py [--steps 12] [--run runs/distilgpt2]
"""

import argparse
import contextlib
import hashlib
import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import tensortap as tt

MODEL = "distilbert/distilgpt2"
MODULES = ["transformer.h.0.mlp.c_fc", "transformer.h.3.ln_1", "transformer.ln_f"]
PARAMETER = "transformer.h.5.attn.c_proj.weight"
TEXT = (
    "The lighthouse keeper counted the ships each night and wrote their names in a book. When the "
    "fog came she rang the bell instead, and in the morning she read the list aloud to the gulls."
)

Digests = dict[tuple[str, int], str]


def digest(array: Any) -> str:
    return f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"


def train(steps: int, recorder: tt.Recorder | None) -> tuple[list[float], Digests]:
    """With a recorder it captures. Without, it makes the reference."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(MODEL).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    losses: list[float] = []
    reference: Digests = {}

    def note(name: str, tensor: torch.Tensor) -> None:
        reference[name, len(losses)] = digest(tensor.detach().numpy())

    def note_output(name: str, output: torch.Tensor) -> None:
        note(f"act/{name}", output)
        output.register_hook(lambda gradient: note(f"act_grad/{name}", gradient))

    if recorder:
        recorder.attach(model, optimizer)
    else:
        for name in MODULES:
            model.get_submodule(name).register_forward_hook(
                lambda _module, _inputs, output, name=name: note_output(name, output)
            )

    for step in range(steps):
        batch = tokens.roll(step, dims=1)[:, :16]
        with recorder.step(step) if recorder else contextlib.nullcontext():
            loss = model(batch, labels=batch).loss
            loss.backward()
            if not recorder:
                note(f"param/{PARAMETER}", model.get_parameter(PARAMETER))
                note(f"grad/{PARAMETER}", model.get_parameter(PARAMETER).grad)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    return losses, reference


def read_live(path: str, reference: Digests, report: Connection) -> None:
    """The second process, which needs no PyTorch."""
    run = tt.Reader(path)
    attempt = run.status().ranks[0].attempt
    seen: Digests = {}
    while_running = 0
    for record in run.follow(kind="tensor", attempt=attempt, from_start=True):
        seen[record.name, record.step] = digest(record.numpy())
        while_running += run.status().state == "running"
    report.send((seen == reference, len(seen), while_running))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--run", default="runs/distilgpt2")
    arguments = parser.parse_args()

    plain_losses, reference = train(arguments.steps, None)
    whole = sorted({name for name, _ in reference})
    listeners = [tt.TensorListener(whole), tt.StatsListener(["act/*", "act_grad/*", "grad/*"])]
    processes = multiprocessing.get_context("spawn")
    results, report = processes.Pipe(duplex=False)
    with tt.Recorder(arguments.run, listeners) as recorder:
        reader = processes.Process(target=read_live, args=(arguments.run, reference, report))
        reader.start()
        report.close()
        losses, _ = train(arguments.steps, recorder)
    equal, count, while_running = results.recv()
    reader.join()

    print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last")
    print(f"losses equal those without capture: {losses == plain_losses}")
    print(f"the reader got {count} tensors, {while_running} of them while training ran")
    print(f"they equal the reference bit for bit: {equal}")
    raise SystemExit(0 if equal and while_running and losses == plain_losses else 1)


if __name__ == "__main__":
    main()
