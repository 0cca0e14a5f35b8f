"""The AttentionListener, against the whole matrix of scores."""

import pytest
import torch
from plain_attention import attention_measures
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import tensortap as tt

pytestmark = pytest.mark.needs_torch("2.5")  # for enable_gqa


class Attend(nn.Module):
    def forward(self, query, key, padding=None, **options):
        return scaled_dot_product_attention(query, key, key, enable_gqa=True, **options)


def heads(count, length, samples=2):
    generator = torch.Generator().manual_seed(count + length)
    return 2 * torch.randn(samples, count, length, 4, dtype=torch.float64, generator=generator)


@pytest.fixture
def check(run_path):
    def compare(expected, stem="attention/__root__", tolerance=1e-11):
        for part, values in zip(("max_logit", "entropy"), expected, strict=True):
            found = torch.tensor(tt.Reader(run_path).series(f"{stem}:{part}")[1])
            torch.testing.assert_close(found, values[None], rtol=tolerance, atol=tolerance)

    return compare


def options_for(case):
    seen = torch.rand(2, 1, 150, 700, generator=torch.Generator().manual_seed(0)) < 0.3
    seen[0, :, :9] = seen[1, :, 20:, :600] = False  # whole rows, and whole blocks of a row
    bias = -100 - torch.arange(4 * 700.0, dtype=torch.float64).view(4, 1, 700) / 99
    return {
        "plain": {},
        "causal": {"is_causal": True, "scale": -0.7},
        "boolean mask": {"attn_mask": seen},
        "bias": {"attn_mask": bias.where(seen, torch.finfo(torch.float64).min)},
    }[case]


@pytest.mark.parametrize("case", ["plain", "causal", "boolean mask", "bias"])
def test_it_honours_scale_masks_causality_and_grouped_keys(one_step, check, case):
    model, query, key, options = Attend(), heads(4, 150), heads(2, 700), options_for(case)
    listeners = tt.AttentionListener(queries=None), tt.AttentionListener(queries=3, name="few")
    with one_step(model, *listeners):
        model(query, key, **options)
    check(attention_measures(query, key, **options))
    check(attention_measures(query, key, **options, rows=[0, 75, 149]), "few/__root__")


def test_calls_merge_by_their_rows_and_are_not_recomputed(one_step, check):
    model, query, key = Attend(), heads(2, 5, samples=4).requires_grad_(), heads(2, 5, samples=4)
    with one_step(model, tt.AttentionListener()):
        model(query[:1], key[:1])
        checkpoint(model, query[1:], key[1:], use_reentrant=True).sum().backward()
    check(attention_measures(query, key))


def test_a_mask_leaves_out_the_queries_of_padding(one_step, check):
    model, query, key = Attend(), heads(2, 5), heads(2, 7)
    with one_step(model, tt.AttentionListener(mask="input/__root__:padding")):
        model(query, key, padding=torch.tensor([[0, 0, 1, 1, 1, 0, 0], [1, 1, 0, 0, 0, 0, 0]]))
    check(attention_measures(query[:1], key[:1], rows=[0, 1, 2]))


def test_it_sees_inside_multihead_attention_and_rounds_as_autocast_does(one_step, check, run_path):
    layers = [nn.TransformerEncoderLayer(8, 2, 8, 0, batch_first=True) for _ in range(2)]
    model, x = nn.Sequential(*layers), torch.randn(3, 5, 8)
    with torch.autocast("cpu", torch.bfloat16):
        plain, attention = model(x), layers[0].self_attn
        with one_step(model, tt.AttentionListener("*_attn", exclude="1.*")):
            assert torch.equal(model(x), plain)
        projected = nn.functional.linear(x, attention.in_proj_weight, attention.in_proj_bias)
    query, key, _ = projected.unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    check(attention_measures(query, key), "attention/0.self_attn", 1e-5)
    assert len(tt.Reader(run_path).names()) == 2


def test_no_temporary_grows_with_the_length():
    from tensortap._torch.operators.attention_scores import AttentionCall, measure

    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if torch.is_tensor(result) and not function.is_view:
                self.size = max(self.size, result.numel())
            return result

    def largest(length):
        values, mask = heads(1, length), torch.ones(1, dtype=torch.bool)
        with Largest() as mode:
            measure(AttentionCall(values, values, mask, 0, 1.0, torch.float64), None, None)
        return mode.size

    assert largest(600) == largest(1500)


def test_a_settings_file_has_it(no_stray_warnings, check, tmp_path, run_path):
    (tmp_path / "tap.yaml").write_text("listeners:\n  - {type: attention, queries: all}\n")
    model, query = Attend(), heads(2, 200)
    with tt.Recorder(run_path, config=[tmp_path / "tap.yaml", {"ring.size": "1MiB"}]) as recorder:
        recorder.attach(model)
        with recorder.step(0):
            model(query, query)
    check(attention_measures(query, query))


@pytest.mark.parametrize(
    ("listener", "cause"),
    [
        ({"type": "attention", "queries": 0}, "at least 1"),
        ({"type": "attention", "index": ":, -1"}, "use `queries`"),
        ({"type": "stats", "patterns": "*", "queries": 4}, "of type attention"),
    ],
)
def test_bad_options_are_refused_at_set_up(run_path, listener, cause):
    with pytest.raises(tt.BadValueError, match=cause):
        tt.Recorder(run_path, config={"listeners": [listener]})


def test_what_cannot_be_measured_is_a_counted_loss(one_step, run_path):
    model = Attend()
    with (
        pytest.warns(tt.CaptureWarning, match="inside vmap"),
        one_step(model, tt.AttentionListener()),
    ):
        torch.vmap(model)(heads(2, 3), heads(2, 3))
    assert tt.Reader(run_path).status().dropped == 2


def test_a_listener_that_finds_no_attention_says_so(one_step):
    model = nn.Identity()
    with (
        pytest.warns(tt.CaptureWarning, match="nothing to measure"),
        one_step(model, tt.AttentionListener()),
    ):
        model(heads(2, 3))
