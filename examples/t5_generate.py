"""Translates with t5-small, and captures each decoding call of `generate` as a step.

It generates twice: with plain PyTorch hooks as the reference, and then under `tt.watch`.

    python examples/t5_generate.py [--run runs/t5]
"""

import argparse

import torch
from reference import Reference
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import tensortap as tt

MODEL = "google-t5/t5-small"
PROMPT = "translate English to German: The keeper counts the ships every night."
WHOLE = ["act/*"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--run", default="runs/t5")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer(PROMPT, return_tensors="pt")

    plain, calls = AutoModelForSeq2SeqLM.from_pretrained(MODEL), []
    reference = Reference(plain, WHOLE, lambda: len(calls))
    plain.register_forward_hook(lambda *_: calls.append(None))
    plain_tokens = plain.generate(**prompt, max_new_tokens=20)[0]

    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    listener = tt.TensorListener(WHOLE, exclude="act/shared")  # it only lends its weights
    with tt.watch(model, None, arguments.run, listener), torch.inference_mode():
        tokens = model.generate(**prompt, max_new_tokens=20)[0]

    run = tt.Reader(arguments.run)
    likeliest = [run.load("act/lm_head", step).tensor.argmax() for step in range(len(calls))]
    same_tokens = tokens.equal(plain_tokens) and tokens[1:].equal(torch.stack(likeliest))
    print(tokenizer.decode(tokens, skip_special_tokens=True))
    print(f"the tokens, and those of the stored logits, equal those without capture: {same_tokens}")
    raise SystemExit(0 if reference.matches(arguments.run) and same_tokens else 1)


if __name__ == "__main__":
    main()
