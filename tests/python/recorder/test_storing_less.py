"""`compression` and `selective_grad`, from the settings to the Reader."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import tensortap as tt


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.Embedding = nn.Embedding(10, 40)
        self.fc = nn.Linear(40, 30)
        self.lm_head = nn.Linear(30, 10)

    def forward(self, tokens):
        return self.lm_head(self.fc(self.Embedding(tokens)).tanh())


def train(model, recorder=None):
    """Three steps. Returns each step's gradients by name."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    if recorder:
        recorder.attach(model, optimizer)
    gradients = []
    for step in range(3):
        with recorder.step(step) if recorder else torch.enable_grad():
            optimizer.zero_grad()
            model(torch.arange(10)).square().mean().backward()
            gradients.append({k: v.grad.numpy().copy() for k, v in model.named_parameters()})
            optimizer.step()
    if recorder:
        recorder.close()
    return gradients


def masked_names(path):
    return [name.removeprefix("mask/grad/") for name in tt.Reader(path).names("mask/*")]


@pytest.mark.parametrize("method", ["random", "topk", "from_zeros"])
def test_a_gradient_is_stored_under_one_mask_and_training_is_unchanged(record, run_path, method):
    model = Net()
    model.fc.weight.data[::3] = 0
    weights = model.fc.weight.detach().abs().numpy().copy()
    expected = train(copy.deepcopy(model))
    rule = {"init_method": method} | ({} if method == "from_zeros" else {"fraction": 0.25})
    trained = train(model, record("grad/*", tt.StatsListener("grad/*"), selective_grad=rule))
    np.testing.assert_equal(trained, expected)

    run = tt.Reader(run_path)
    assert masked_names(run_path) == ["fc.weight"]
    assert run.steps("mask/grad/fc.weight") == [0]
    mask = run.load("grad/fc.weight", 0).mask
    if method == "from_zeros":
        assert np.array_equal(mask, weights != 0)
    else:
        assert mask.sum() == 300
        assert (weights[mask].min() >= weights[~mask].max()) == (method == "topk")
    for step, gradients in enumerate(expected):
        stored = run.load("grad/fc.weight", step)
        assert stored.lossy and np.array_equal(stored.mask, mask)
        assert np.array_equal(stored.numpy(), np.where(mask, gradients["fc.weight"], 0))
        assert run.stats("grad/fc.weight", step).count == 1200
        whole = run.load("grad/fc.bias", step)
        assert whole.mask is None and np.array_equal(whole.numpy(), gradients["fc.bias"])


def test_a_random_mask_is_the_same_in_the_next_attempt(record, run_path):
    train(Net(), record("grad/*", selective_grad={}))
    with pytest.warns(tt.CaptureWarning, match="takes over 3 stored steps"):
        train(Net(), record("grad/*", selective_grad={}))
    run = tt.Reader(run_path)
    first, second = run.load("grad/fc.weight", 1, latest_only=False)
    assert first.mask.sum() == 120 and np.array_equal(first.mask, second.mask)
    assert run.stats("grad/fc.weight", 1).count == 120


def test_topk_takes_exactly_its_share_of_equal_weights(record, run_path):
    model = Net()
    nn.init.ones_(model.fc.weight)
    train(model, record("grad/*", selective_grad={"init_method": "topk", "fraction": "0.5"}))
    assert tt.Reader(run_path).load("grad/fc.weight", 0).mask.sum() == 600


@pytest.mark.parametrize(
    ("param_filter", "names"),
    [
        ("*.bias", ["fc.bias", "lm_head.bias"]),
        (["grad/Emb*", "fc.bias"], ["Embedding.weight", "fc.bias"]),
        (lambda name: name.startswith("lm_"), ["lm_head.bias", "lm_head.weight"]),
        (lambda name, parameter: parameter.shape[0] == 30, ["fc.bias", "fc.weight"]),
    ],
)
def test_a_filter_is_patterns_or_a_predicate(record, run_path, param_filter, names):
    train(Net(), record("grad/*", selective_grad={"param_filter": param_filter}))
    assert masked_names(run_path) == names


def test_a_predicate_that_raises_warns_once_and_loses_nothing(record, run_path):
    rule = {"format": "bf16", "param_filter": lambda name: 1 / 0}
    with pytest.warns(tt.CaptureWarning, match="ZeroDivisionError") as caught:
        gradients = train(Net(), record("grad/*", compression=rule))
    assert len(caught) == 1
    stored = tt.Reader(run_path).load("grad/fc.weight", 2).numpy()
    assert np.array_equal(stored, gradients[2]["fc.weight"])


def test_saved_settings_with_a_predicate_load_in_another_program(record, run_path, run_script):
    record(compression={"format": "bf16", "param_filter": lambda name: True}).close()
    result = run_script("""
        import numpy
        with tt.Recorder(path, config=path + "/params.yaml") as recorder:
            recorder.log("x", numpy.linspace(0, 1, 99), step=0)
    """)
    assert result.returncode == 0 and "another program" in result.stderr
    assert not tt.Reader(run_path).load("x", 0).lossy


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"fraction": 0}, "fraction must be a number above 0"),
        ({"fraction": "half"}, "fraction must be a number above 0"),
        ([{}, {"init_method": "top"}], r"selective_grad\[1\].init_method"),
        ({"init_method": "from_zeros", "fraction": 0.5}, "no meaning"),
        ({"param_fliter": "*"}, "param_filter"),
    ],
)
def test_a_wrong_field_is_named(record, rule, message):
    with pytest.raises(tt.BadValueError, match=message):
        record(selective_grad=rule)


@pytest.mark.parametrize(
    ("format_", "tolerance"), [("zstd", 0), ("bf16", 2**-8), ("fp16", 2**-11), ("mx8-e4m3", 1 / 8)]
)
def test_a_tensor_in_fragments_is_compressed_and_decoded(record, run_path, format_, tolerance):
    values = np.random.default_rng(0).uniform(1, 2, 400_003).astype(np.float32)
    values[[5, 200_000, -1]] = np.nan, np.inf, -np.inf
    with record(compression={"format": format_, "param_filter": "*"}) as recorder:
        recorder.log("x", values, step=0)
        recorder.log("loss", 0.1, step=0)
    run = tt.Reader(run_path)
    stored = run.load("x", 0)
    assert (stored.dtype, stored.lossy) == ("float32", tolerance > 0)
    np.testing.assert_allclose(stored.numpy(), values, rtol=tolerance)
    assert sum(file.stat().st_size for file in run_path.rglob("tensors-*")) < 0.9 * values.nbytes
    assert run.load("loss", 0).numpy() == 0.1
