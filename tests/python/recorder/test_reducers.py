"""Statistics along an axis, extra moments, fingerprints, `index` and `mask`, through the Reader."""

import numpy as np
import pytest
import torch
from torch import nn

import tensortap as tt

MASK = "input/__root__:attention_mask"


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(9, 6), nn.Linear(6, 6)

    def forward(self, input_ids, attention_mask=None):
        return self.mix(self.embed(input_ids)).square()


def batch(length, *real_lengths):
    mask = torch.arange(length) < torch.tensor(real_lengths)[:, None]
    return {"input_ids": torch.randint(9, mask.shape), "attention_mask": mask.long()}


def through_identity(one_step, tensors, *listeners):
    model = nn.Identity()
    with one_step(model, *listeners):
        for tensor in tensors:
            model(tensor)


def close(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected), rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(
    "index",
    [
        np.s_[:, -1],
        np.s_[..., ::-2],
        1,
        np.s_[None, 1:, 9:],
        np.s_[-9:9, ..., 3:0:-1],
        np.s_[0, 0, 0],
    ],
    ids=str,
)
def test_index_takes_what_numpy_takes(one_step, stored, run_path, index):
    tensor = torch.randn(5, 3, 4).permute(1, 2, 0)
    listeners = tt.TensorListener("act/*", index=index), tt.StatsListener("act/*", index=index)
    through_identity(one_step, [tensor], *listeners)
    expected = tensor.numpy()[index]
    np.testing.assert_array_equal(stored("act/__root__")[0].numpy(), expected, strict=True)
    assert tt.Reader(run_path).stats("act/__root__", 0).count == expected.size


@pytest.mark.parametrize("compiled", [False, True])
def test_each_call_and_its_backward_have_their_own_mask(
    one_step, stored, same, reference, compiled
):
    model = Tokens()
    twin, seen = reference(model)
    first, second = batch(4, 4, 2), batch(4, 1, 3)
    calls = [first, second, {"input_ids": first["input_ids"]}]
    patterns = ["act/mix", "act_grad/mix", "input/__root__:input_ids", "grad/mix.weight"]
    with one_step(model, tt.TensorListener(patterns, mask=MASK)):
        run = torch.compile(model, backend="aot_eager") if compiled else model
        sum(run(**call).sum() for call in calls).backward()
    sum(twin(**call).sum() for call in calls).backward()
    kept = [first["attention_mask"].bool(), second["attention_mask"].bool(), ...]
    for name in ("act/mix", "act_grad/mix"):
        same(stored(name), [tensor[rows] for tensor, rows in zip(seen[name], kept, strict=True)])
    same(stored("input/__root__:input_ids")[1], second["input_ids"][kept[1]])
    same(stored("grad/mix.weight"), [twin.mix.weight.grad])
    assert stored(MASK) == []


def test_a_longer_mask_gives_its_last_positions_and_is_sliced_along(one_step, stored, same):
    model = Tokens()
    ids, mask = torch.randint(9, (2, 3)), torch.tensor([[1, 1, 0, 1, 1], [0, 0, 1, 0, 0]])
    listeners = [
        tt.TensorListener("act/__root__", mask=MASK),
        tt.TensorListener("act/__root__", name="first", mask=MASK, index=np.s_[:, :2, 0]),
        tt.TensorListener("act/__root__", name="last", mask=MASK, index=np.s_[:, -1]),
    ]
    with one_step(model, *listeners):
        output = model(ids, attention_mask=mask).detach()
    kept = mask[:, 2:].bool()
    same(stored("act/__root__"), [output[kept]])
    same(stored("first/act/__root__"), [output[:, :2, 0][kept[:, :2]]])
    same(stored("last/act/__root__"), [output[:1, -1]])


@pytest.mark.parametrize("compiled", [False, True])
def test_only_the_calls_own_length_takes_a_masks_last_positions(
    one_step, run_path, stored, same, compiled
):
    class Classifier(Tokens):
        def forward(self, labels, input_ids, attention_mask):
            hidden = super().forward(input_ids)
            return {"tokens": hidden, "pooled": hidden[:, 0, :3], "last": hidden[:, -1:]}

    model, labels = Classifier(), torch.ones(2, 3)
    padded, cached = batch(5, 5, 2), batch(2, 2, 2)
    cached["attention_mask"] = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 0, 0, 1]])
    with (
        pytest.warns(tt.CaptureWarning, match=r"\[2, 3\], which does not begin like its mask"),
        one_step(model, tt.TensorListener("act/__root__:*", mask=MASK)),
    ):
        run = torch.compile(model, backend="eager") if compiled else model
        first, second = run(labels, **padded), run(labels[:, 0], **cached)
    kept = padded["attention_mask"].bool(), cached["attention_mask"][:, 3:].bool()
    same(stored("act/__root__:tokens"), [first["tokens"][kept[0]], second["tokens"][kept[1]]])
    run = tt.Reader(run_path)
    same(run.load("act/__root__:last", 0, call=1).tensor, second["last"][:, 0])
    assert (run.names("*pooled"), run.status().dropped) == ([], 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"per": 2}, "no dimension 2"), ({"per": (1, -1)}, "twice"), ({"index": 7}, "no index 7")],
)
def test_a_tensor_that_does_not_fit_is_one_warning_and_a_counted_loss(
    one_step, run_path, options, cause
):
    listeners = tt.StatsListener("act/*", name="odd", **options), tt.StatsListener("act/*")
    with pytest.warns(tt.CaptureWarning, match=cause) as caught:
        through_identity(one_step, [torch.ones(2, 3)] * 3, *listeners)
    assert len(caught) == 1
    run = tt.Reader(run_path)
    assert run.status().dropped == 3
    assert run.stats("act/__root__", 0).count == 18


def test_listeners_that_would_mix_under_one_name_do_not(one_step, run_path):
    listeners = tt.StatsListener("act/*"), tt.StatsListener("act/*", index=0)
    with pytest.warns(tt.CaptureWarning, match="`name` of its own"):
        through_identity(one_step, [torch.ones(2, 3)], *listeners)
    run = tt.Reader(run_path)
    assert (run.stats("act/__root__", 0).count, run.status().dropped) == (6, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"per": (0, 0)}, "twice"),
        ({"per": ()}, "empty"),
        ({"per": 64}, "-64 to 63"),
        ({"extra": "skew"}, "absmean, absmin or kurtosis"),
        ({"index": np.s_[::0]}, "step of 0"),
        ({"index": np.s_[..., 0, ...]}, "more than one"),
        ({"index": [0, 1]}, "basic slice"),
        ({"index": "first"}, "no whole number"),
        ({"mask": "attention_mask"}, "input/__root__"),
    ],
)
def test_options_that_fit_no_tensor_are_refused_at_once(options, cause):
    with pytest.raises((tt.Error, TypeError), match=cause):
        tt.StatsListener("*", **options)


def test_costly_names_go_only_to_patterns_with_their_prefix(record):
    recorder = record("*", "up*", "final_grad/*")
    with pytest.warns(tt.CaptureWarning, match="matched nothing"), recorder, recorder.step(0):
        session = recorder._recording.session
        due = {
            name: bool(session.site(name.encode()).due_outputs())
            for name in ("update/w", "op/h.0:add", "op_grad/0:mm", "final_grad/w", "op/sort:0")
        }
        assert [name for name in due if due[name]] == ["final_grad/w", "op/sort:0"]
        assert not session.prefix_is_due(b"op/")
        assert session.prefix_is_due(b"final_grad/")


def measures(values):
    """Of each row, in double precision."""
    values = values.double()
    centred = values - values.mean(1, keepdim=True)
    return {
        "rms": values.square().mean(1).sqrt(),
        "max": values.amax(1),
        "absmean": values.abs().mean(1),
        "absmin": values.abs().masked_fill(values == 0, torch.inf).amin(1),
        "kurtosis": centred.pow(4).mean(1) / centred.square().mean(1).square() - 3,
    }


def test_statistics_by_channel_and_extra_moments_merge_over_calls(one_step, run_path):
    torch.manual_seed(0)
    calls = [
        torch.randn(rows, 20, 3, 3).pow(3).to(memory_format=torch.channels_last) for rows in (2, 5)
    ]
    extra = ["absmean", "absmin", "kurtosis"]
    listeners = (
        tt.StatsListener("act/*", per=1, extra=extra),
        tt.StatsListener("act/*", extra=extra),
    )
    through_identity(one_step, calls, *listeners)
    run, both = tt.Reader(run_path), torch.cat(calls)
    for stat, expected in measures(both.transpose(0, 1).flatten(1)).items():
        close(run.series("per/act/__root__", stat)[1], expected[None])
    for stat, expected in measures(both.reshape(1, -1)).items():
        close(run.series("act/__root__", stat)[1], expected)


def test_per_counts_the_dimensions_from_before_the_mask(one_step, run_path):
    model, inputs = Tokens(), batch(4, 4, 0, 2)
    pers = {"sample": 0, "channel": 2, "both": (-1, 0)}
    listeners = [
        tt.StatsListener("act/__root__", name=n, per=p, mask=MASK) for n, p in pers.items()
    ]
    with one_step(model, *listeners):
        output = model(**inputs).detach().double()
    output[inputs["attention_mask"] == 0] = torch.nan
    means = {
        "sample": output.nanmean((1, 2)),
        "channel": output.nanmean((0, 1)),
        "both": output.nanmean(1).T,
    }
    for name, expected in means.items():
        close(tt.Reader(run_path).series(f"{name}/act/__root__", "mean")[1], expected[None])


def test_a_sparse_gradient_is_reduced_as_the_dense_one(one_step, run_path):
    model = nn.Embedding(5, 3, sparse=True)
    listeners = tt.StatsListener("grad/*", per=0), tt.StatsListener("grad/*", extra="kurtosis")
    with one_step(model, *listeners):
        model(torch.tensor([3, 1, 3])).square().sum().backward()
    run, dense = tt.Reader(run_path), model.weight.grad.to_dense()
    close(run.series("per/grad/weight", "rms")[1], measures(dense)["rms"][None])
    close(run.series("grad/weight", "kurtosis")[1], measures(dense.reshape(1, -1))["kurtosis"])


def test_no_result_depends_on_the_strides_or_the_threads(record, run_path):
    model, tensor = nn.Identity(), torch.randn(700, 300)
    threads = torch.get_num_threads()
    with record(tt.FingerprintListener("act/*"), tt.StatsListener("act/*")) as recorder:
        recorder.attach(model)
        for step, given in enumerate([tensor, tensor, tensor.T.contiguous().T, tensor + 1e-3]):
            torch.set_num_threads(3 if step else 1)
            with recorder.step(step):
                model(given)
    torch.set_num_threads(threads)
    run = tt.Reader(run_path)
    hashes = [run.fingerprint("act/__root__", step).hash for step in range(4)]
    assert hashes[0] == hashes[1] == hashes[2] != hashes[3]
    assert run.stats("act/__root__", 0) == run.stats("act/__root__", 1)
    close(run.fingerprint("act/__root__", 1).norm, tensor.double().norm())


def test_ready_made_results_merge_by_their_rule(record, run_path):
    with record(listeners=[]) as recorder, recorder.step(0):
        top, mean = map(recorder._recording.session.site, (b"top", b"mean"))
        for call, (values, weight) in enumerate([([1.0, -4.0], 1.0), ([5.0, -8.0], 3.0)]):
            top.log_summary("maximum", [[value] for value in values], call)
            mean.log_summary("weighted_mean", [[value, weight] for value in values], call)
    run = tt.Reader(run_path)
    close(run.series("top")[1], [[5, -4]])
    close(run.series("mean")[1], [[4, -7]])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn, torch.float8_e5m2fnuz])
def test_underflow_and_overflow_are_what_a_cast_gives(one_step, run_path, dtype):
    torch.manual_seed(0)
    tensor = torch.randn(20_000) * 2 ** torch.empty(20_000).uniform_(-35, 20)
    tensor[:2000], tensor[2000:2500], tensor[2500:3000] = 0, -torch.inf, torch.nan
    through_identity(one_step, [tensor], tt.HistogramListener("act/*"))
    histogram = tt.Reader(run_path).histogram("act/__root__", 0)
    for scale in (1, 1000):
        scaled = tensor * scale
        vanished = (scaled.to(dtype).float() == 0) & (tensor != 0)
        beyond = scaled.abs() > torch.finfo(dtype).max
        assert histogram.underflow(dtype, scale) == pytest.approx(
            vanished.double().mean(), abs=5e-4
        )
        assert histogram.overflow(dtype, scale) == pytest.approx(beyond.double().mean(), abs=5e-4)
    with pytest.raises(tt.Error, match="floating-point"):
        histogram.underflow("int8")


def test_settings_give_the_same_listeners(record, run_path):
    given = {"type": "stats", "patterns": "act/*", "per": -1, "extra": "absmean", "index": "1:, :2"}
    model, tensor = nn.Identity(), torch.randn(3, 4)
    with record(listeners=[given, {"type": "fingerprint", "patterns": "act/*"}]) as recorder:
        recorder.attach(model)
        with recorder.step(0):
            model(tensor)
    run = tt.Reader(run_path)
    close(run.series("per/act/__root__", "absmean")[1], tensor[1:, :2].abs().mean(0)[None])
    close(run.fingerprint("act/__root__", 0).norm, tensor.norm())
