"""The callback for the Hugging Face Trainer, against the same training with plain hooks."""

from collections import defaultdict

import pytest
import torch

import tensortap as tt

transformers = pytest.importorskip("transformers")
from tensortap.huggingface import RecorderCallback  # noqa: E402

MODULE, PARAMETER = "transformer.h.0.mlp.c_fc", "transformer.ln_f.weight"
TOKENS = torch.arange(32).reshape(8, 4) % 11
DATA = [{"input_ids": row, "labels": row} for row in TOKENS]


@pytest.fixture
def callback(run_path, no_stray_warnings):
    def make(**config):
        listener = tt.TensorListener([f"*/{MODULE}", f"*/{PARAMETER}"])
        return RecorderCallback(run_path, listener, config={"ring.size": "1MiB", **config})

    return make


@pytest.fixture
def make_trainer(tmp_path):
    def make(*callbacks, **options):
        torch.manual_seed(0)
        config = transformers.GPT2Config(
            vocab_size=11, n_positions=4, n_embd=4, n_layer=1, n_head=1, use_cache=False
        )
        options = {"max_steps": 3, "save_strategy": "no", **options}
        arguments = transformers.TrainingArguments(
            tmp_path / "checkpoints",
            per_device_train_batch_size=1,
            per_device_eval_batch_size=1,
            gradient_accumulation_steps=2,
            logging_steps=1,
            max_grad_norm=1e-3,
            use_cpu=True,
            disable_tqdm=True,
            report_to="none",
            **options,
        )
        return transformers.Trainer(
            transformers.GPT2LMHeadModel(config),
            arguments,
            train_dataset=DATA,
            eval_dataset=DATA[:2],
            callbacks=list(callbacks),
        )

    return make


def observe(trainer):
    """Each tensor's calls by name, mode and step."""
    seen, parameter = defaultdict(list), trainer.model.get_parameter(PARAMETER)

    def at_output(module, inputs, output):
        if not module.training:
            seen[f"act/{MODULE}", "validate", trainer.state.global_step].append(output.clone())
            return
        step = trainer.state.global_step + 1
        seen[f"act/{MODULE}", "train", step].append(output.detach().clone())
        output.register_hook(seen[f"act_grad/{MODULE}", "train", step].append)

    def at_gradient(_):
        step = trainer.state.global_step + 1
        seen[f"param/{PARAMETER}", "train", step] = [parameter.detach().clone()]
        seen[f"grad/{PARAMETER}", "train", step] = [parameter.grad.clone()]

    trainer.model.get_submodule(MODULE).register_forward_hook(at_output)
    parameter.register_post_accumulate_grad_hook(at_gradient)
    return seen


def logged(trainer, name):
    return [(row["step"], row[name]) for row in trainer.state.log_history if name in row]


def curve(run_path, name, mode):
    return list(zip(*tt.Reader(run_path).series(name, mode=mode), strict=True))


def test_steps_modes_and_metrics_are_the_trainers(make_trainer, callback, run_path, stored, same):
    options = {"eval_strategy": "steps", "eval_steps": 2, "eval_on_start": True}
    plain = make_trainer(**options)
    seen = observe(plain)
    plain.train()
    make_trainer(callback(), activation_checkpointing=True, **options).train()

    assert len(seen) >= 14
    for (name, mode, step), expected in seen.items():
        same(stored(name, step, mode=mode), expected)
    assert curve(run_path, "loss", "train") == logged(plain, "loss")
    assert curve(run_path, "eval_loss", "validate") == logged(plain, "eval_loss")
    assert tt.Reader(run_path).status().state == "finished"
    assert tt.Reader(run_path).meta["gradient_accumulation_steps"] == 2


def test_a_resumed_training_goes_on_from_its_checkpoint(make_trainer, callback, run_path, tmp_path):
    first = make_trainer(callback(), save_strategy="steps", save_steps=2)
    first.train()
    resumed = make_trainer(callback(), max_steps=4)
    with pytest.warns(tt.CaptureWarning, match="takes over 1 stored step"):
        resumed.train(str(tmp_path / "checkpoints" / "checkpoint-2"))
    assert tt.Reader(run_path).steps(f"grad/{PARAMETER}", attempt=1) == [3, 4]
    assert curve(run_path, "loss", "train") == logged(resumed, "loss")


@pytest.mark.parametrize("from_environment", [False, True])
def test_an_evaluation_afterwards_never_overwrites_the_training(
    make_trainer, callback, run_path, tmp_path, monkeypatch, stored, same, from_environment
):
    if from_environment:
        (tmp_path / "site.yaml").write_text("run.if_exists: overwrite")
        monkeypatch.setenv("TENSORTAP_CONFIG", str(tmp_path / "site.yaml"))
    trainer = make_trainer(max_steps=1)
    trainer.add_callback(ours := callback(**{"run.if_exists": "overwrite"}))
    trainer.train()
    seen = observe(trainer)
    trainer.evaluate()
    same(stored(f"act/{MODULE}", 1, mode="validate"), seen[f"act/{MODULE}", "validate", 1])
    loss = trainer.predict(DATA[:3]).metrics["test_loss"]
    assert curve(run_path, "test_loss", "predict") == [(1, loss)]
    assert len(stored(f"act/{MODULE}", 1, mode="predict")) == 3
    assert curve(run_path, "loss", "train") == logged(trainer, "loss")
    assert (ours.recorder is not None) == from_environment
    if from_environment:
        ours.recorder.close()


def test_gradients_are_unscaled(make_trainer, callback, stored, same):
    plain = make_trainer(max_steps=1)
    seen = observe(plain)
    plain.train()
    trainer = make_trainer(callback(), max_steps=1)
    # Accelerate makes a scaler only for a GPU.
    trainer.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
    trainer.train()
    same(stored(f"grad/{PARAMETER}", 1), seen[f"grad/{PARAMETER}", "train", 1])
    assert [scale.item() for scale in stored("scaler/scale", 1)] == [8.0]


def test_an_exception_is_a_crash_even_if_it_is_caught(make_trainer, callback, run_path):
    trainer = make_trainer(callback())
    trainer.model.lm_head.register_forward_hook(
        lambda *_: 1 // (1 - trainer.state.global_step) and None
    )
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    run = tt.Reader(run_path)
    assert (run.status().state, run.steps(f"act/{MODULE}")) == ("crashed", [1, 2])


def test_a_run_that_cannot_be_opened_does_not_stop_the_trainer(make_trainer, callback, run_path):
    run_path.write_text("a file")
    trainer = make_trainer(callback(), max_steps=1, eval_strategy="steps", eval_steps=1)
    with pytest.warns(tt.CaptureWarning, match="training goes on") as warned:
        trainer.train()
    assert trainer.state.global_step == 1
    assert [each.category for each in warned].count(tt.CaptureWarning) == 1


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="listeners must be a list"):
        RecorderCallback("run", "act/*")
