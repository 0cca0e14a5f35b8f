"""Fine-tunes distilgpt2 under the Hugging Face Trainer, with checkpointing and bfloat16 autocast.

It trains twice: with plain PyTorch hooks as the reference, and then with tensortap's callback.

    python examples/distilgpt2_trainer.py [--steps 2] [--run runs/distilgpt2-trainer]
"""

import argparse
import tempfile

from reference import Reference
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import tensortap as tt
from tensortap.huggingface import RecorderCallback

MODEL = "distilbert/distilgpt2"
WHOLE = ["act/*", "act_grad/*", "param/*.h.2.attn.*", "grad/*.h.2.attn.*", "grad/*.ln_*"]
TEXT = (
    "The lighthouse keeper counted the ships each night and wrote their names in a book. When the "
    "fog came she rang the bell instead, and in the morning she read the list aloud to the gulls."
)


def make_trainer(steps: int, folder: str) -> Trainer:
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids[0]
    arguments = TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=1,
        activation_checkpointing=True,
        bf16=True,
        use_cpu=True,
        optim="sgd",
        learning_rate=1e-4,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False)
    rows = [{"input_ids": row, "labels": row} for row in tokens.unfold(0, 8, 4)]
    return Trainer(model, arguments, train_dataset=rows)


def train(trainer: Trainer) -> list[float]:
    trainer.train()
    return [row["loss"] for row in trainer.state.log_history if "loss" in row]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--run", default="runs/distilgpt2-trainer")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        plain = make_trainer(arguments.steps, folder)
        reference = Reference(plain.model, WHOLE, lambda: plain.state.global_step + 1)
        plain_losses = train(plain)

        trainer = make_trainer(arguments.steps, folder)
        listeners = [tt.TensorListener(WHOLE), tt.StatsListener("*")]
        trainer.add_callback(RecorderCallback(arguments.run, listeners))
        losses = train(trainer)

    logged = tt.Reader(arguments.run).series("loss")[1].tolist()
    same_losses = logged == losses == plain_losses
    print(f"checkpointing called modules again {reference.recomputed} times")
    print(f"the Trainer's losses and the run's equal those without capture: {same_losses}")
    raise SystemExit(0 if reference.matches(arguments.run) and same_losses else 1)


if __name__ == "__main__":
    main()
