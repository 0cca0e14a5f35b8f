"""The callback for Lightning, against what the module and a logger see without it."""

import pickle
from collections import defaultdict

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import tensortap as tt

pl = pytest.importorskip("lightning.pytorch")
from tensortap.lightning import RecorderCallback  # noqa: E402


def batches(count):
    return DataLoader(torch.linspace(-1, 1, 20).reshape(10, 2)[: 2 * count], batch_size=2)


class Model(pl.LightningModule):
    """Notes each tensor's calls by name, mode and step."""

    def __init__(self, fails_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.fc, self.seen, self.fails_at = nn.Linear(2, 2), defaultdict(list), fails_at

    def loss(self, batch, mode):
        output = self.fc(batch)
        if not self.trainer.sanity_checking:
            self.seen["act/fc", mode, self.global_step].append(output.detach().clone())
        return output.square().mean()

    def training_step(self, batch):
        loss = self.loss(batch, "train")
        if self.global_step == self.fails_at:
            raise ValueError("on purpose")
        self.log("loss", loss, on_step=True, on_epoch=True)
        return loss

    def on_after_backward(self):
        self.seen["param/fc.bias", "train", self.global_step] = [self.fc.bias.detach().clone()]
        self.seen["grad/fc.bias", "train", self.global_step] = [self.fc.bias.grad.clone()]

    def on_train_epoch_end(self):
        self.log("late", float(self.current_epoch))

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch, "validate"))

    def test_step(self, batch):
        self.log("test_loss", self.loss(batch, "test"))

    def predict_step(self, batch):
        return self.loss(batch, "predict")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class History(pl.loggers.Logger):
    name = version = "history"

    def __init__(self):
        self.values = defaultdict(list)

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step):
        for name, value in metrics.items():
            self.values[name].append((step, value))


@pytest.fixture
def callback(run_path, no_stray_warnings):
    return RecorderCallback(run_path, tt.TensorListener("*"), config={"ring.size": "1MiB"})


def make_trainer(*callbacks, **options):
    return pl.Trainer(
        accelerator="cpu",
        callbacks=list(callbacks),
        accumulate_grad_batches=2,
        gradient_clip_val=0.01,
        log_every_n_steps=1,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **{"logger": False, "max_epochs": 2, **options},
    )


def curve(run_path, name, mode="train"):
    return list(zip(*tt.Reader(run_path).series(name, mode=mode), strict=True))


@pytest.mark.parametrize("validate_every", [1.0, 3], ids=["each epoch", "while accumulating"])
def test_steps_modes_and_metrics_are_the_trainers(callback, run_path, stored, same, validate_every):
    plain, history = Model(), History()
    make_trainer(logger=history, val_check_interval=validate_every).fit(
        plain, batches(5), batches(2)
    )
    make_trainer(callback, val_check_interval=validate_every).fit(Model(), batches(5), batches(2))

    assert len(plain.seen) == 20
    for (name, mode, step), expected in plain.seen.items():
        same(stored(name, step, mode=mode), expected)
    run = tt.Reader(run_path)
    for name in ("loss_step", "loss_epoch", "late"):
        assert curve(run_path, name) == history.values[name]
        assert all(len(stored(name, step)) == 1 for step in run.steps(name))
    validated = run.steps("act/fc", mode="validate")
    values = [value for _, value in history.values["val_loss"]]
    assert curve(run_path, "val_loss", "validate") == list(zip(validated, values, strict=True))
    assert not run.steps("val_loss", mode="train") and not run.steps("loss_step", mode="validate")
    assert run.status().state == "finished"


def test_resuming_testing_and_predicting_add_to_the_run(callback, run_path, tmp_path, stored, same):
    first, model = make_trainer(callback, max_epochs=1), Model()
    first.fit(Model(), batches(5))
    first.save_checkpoint(tmp_path / "last.ckpt")
    trainer = make_trainer(pickle.loads(pickle.dumps(callback)))
    trainer.fit(model, batches(5), ckpt_path=tmp_path / "last.ckpt")
    (metrics,) = trainer.test(model, batches(2), verbose=False)
    trainer.predict(model, batches(3))

    assert tt.Reader(run_path).steps("grad/fc.bias", attempt=1) == [3, 4, 5]
    assert [step for step, _ in curve(run_path, "loss_step")] == list(range(6))
    assert curve(run_path, "test_loss", "test") == [(6, metrics["test_loss"])]
    assert len(model.seen) == 11
    for (name, mode, step), expected in model.seen.items():
        same(stored(name, step, mode=mode), expected)


def test_gradients_are_unscaled(callback, run_path, stored, same):
    scaler, model = torch.amp.GradScaler("cpu", init_scale=8.0), Model()
    precision = pl.plugins.MixedPrecision("16-mixed", "cpu", scaler)
    make_trainer(callback, plugins=precision, max_epochs=1).fit(model, batches(5))
    same(stored("grad/fc.bias", 1), [model.seen["grad/fc.bias", "train", 1][0] / 8])
    assert curve(run_path, "scaler/scale") == [(0, 8), (1, 8), (2, 8)]


def test_an_exception_is_a_crash_even_if_it_is_caught(callback, run_path):
    with pytest.raises(ValueError, match="on purpose"):
        make_trainer(callback).fit(Model(fails_at=1), batches(5))
    run = tt.Reader(run_path)
    assert (run.status().state, run.steps("act/fc")) == ("crashed", [0, 1])


def test_meta_has_the_hyperparameters_and_the_users_own(run_path, no_stray_warnings):
    model = Model()
    model.hparams.update(width=2, backbone=nn.Linear(2, 2), unprintable=object())
    callback = RecorderCallback(run_path, meta={"max_epochs": "mine"}, config={"ring.size": "1MiB"})
    make_trainer(callback, max_epochs=1).fit(model, batches(2))
    meta = tt.Reader(run_path).meta
    assert (meta["width"], meta["accumulate_grad_batches"], meta["max_epochs"]) == (2, 2, "mine")
    assert not {"backbone", "unprintable"} & set(meta)


def test_validation_has_the_weights_that_it_ran_with(callback, stored, same):
    class Averaged(Model):
        def on_validation_start(self):
            self.fc.bias.data.fill_(7)

        def on_validation_epoch_end(self):
            self.fc.bias.data.zero_()

    make_trainer(callback).validate(Averaged(), batches(2), verbose=False)
    same(stored("param/fc.bias", mode="validate"), [torch.full((2,), 7.0)])


def test_the_package_named_pytorch_lightning_accepts_it_too(callback):
    trainer = pytest.importorskip("pytorch_lightning").Trainer(callbacks=[callback], logger=False)
    assert callback in trainer.callbacks
