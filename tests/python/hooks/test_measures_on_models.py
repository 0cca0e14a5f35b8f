"""Each measure on Llama, Mixtral and ResNet-18, against plain PyTorch in float64."""

import copy

import numpy as np
import pytest
import torch
from plain_attention import attention_measures

import tensortap as tt


def close(actual, expected, tolerance=1e-10):
    expected = torch.as_tensor(expected).detach()
    scale = expected.abs().max().item()
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=tolerance, atol=tolerance * scale)


def keep_boundaries(model):
    """Each module's output and its gradient, by plain hooks."""
    seen = {}

    def keep(name, output):
        if torch.is_tensor(output) and output.requires_grad:
            seen[f"act/{name}"] = output.detach().clone()
            output.register_hook(lambda grad: seen.update({f"act_grad/{name}": grad.clone()}))

    for name, module in model.named_modules():
        module.register_forward_hook(lambda _, __, output, name=name: keep(name, output))
    return seen


def train_both(one_step, model, loss, *listeners):
    twin = copy.deepcopy(model)
    seen = keep_boundaries(twin)
    loss(twin).backward()
    with one_step(model, *listeners):
        loss(model).backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert torch.equal(ours.grad, theirs.grad)
    return twin, seen


def check_channels(run, name, tensor, dim):
    rows = tensor.movedim(dim, 0).flatten(1)
    centred = rows - rows.mean(1, keepdim=True)
    close(run.series(f"per/{name}", "rms")[1][0], rows.square().mean(1).sqrt())
    close(run.series(f"per/{name}", "absmean")[1][0], rows.abs().mean(1), 1e-5)
    kurtosis = centred.pow(4).mean(1) / centred.square().mean(1).square()
    close(run.series(f"per/{name}", "kurtosis")[1][0] + 3, kurtosis, 1e-4)


@pytest.mark.parametrize("family", ["Llama", "Mixtral"])
def test_language_models(one_step, run_path, stored, family):
    import transformers
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    torch.manual_seed(0)
    experts = {"num_local_experts": 3, "experts_implementation": "eager"}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=20,
        hidden_size=16,
        intermediate_size=12,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.5,
        use_cache=False,
        **(experts if family == "Mixtral" else {}),
    )
    model = getattr(transformers, f"{family}ForCausalLM")(config).double()
    ids, real = torch.randint(20, (2, 7)), torch.arange(7) < torch.tensor([[7], [4]])
    layer = "model.layers.0"
    attention = f"{layer}.self_attn"
    listeners = [
        tt.TensorListener(["op/*", "op_grad/*", "input_grad/*"]),
        tt.StatsListener(f"act/{attention}.o_proj", per=-1, extra="kurtosis"),
        tt.AttentionListener(),
    ]
    if family == "Mixtral":
        listeners.append(tt.StatsListener("grad/*.experts.down_proj", per=0, name="expert"))
    twin, seen = train_both(
        one_step,
        model,
        lambda each: each(ids, attention_mask=real.long(), labels=ids).loss,
        *listeners,
    )
    run = tt.Reader(run_path)
    assert run.status().dropped == 0

    # The residual stream between attention and the MLP, which no module returns.
    between = seen["act/model.embed_tokens"] + seen[f"act/{attention}.o_proj"]
    close(stored(f"op/{layer}:add")[0], between)
    close(stored(f"op_grad/{layer}:add_backward:1")[0], seen[f"act_grad/{attention}.o_proj"])
    name = f"{attention}.q_proj"
    close(stored(f"op/{name}:linear")[0], seen[f"act/{name}"])
    close(stored(f"op_grad/{name}:t_backward")[0], twin.get_submodule(name).weight.grad)
    passed_back = seen[f"act_grad/{name}"] @ twin.get_submodule(name).weight
    close(stored(f"input_grad/{name}")[0], passed_back)
    check_channels(run, f"act/{attention}.o_proj", seen[f"act/{attention}.o_proj"], -1)

    query, key = (
        seen[f"act/{attention}.{x}_proj"].unflatten(2, (-1, 4)).transpose(1, 2) for x in "qk"
    )
    angles = twin.model.rotary_emb(between, torch.arange(7)[None])
    visible = torch.ones(7, 7, dtype=torch.bool).tril() & real[:, None, None]
    logit, entropy = attention_measures(*apply_rotary_pos_emb(query, key, *angles), visible)
    close(run.series(f"attention/{attention}:max_logit")[1][0], logit)
    close(run.series(f"attention/{attention}:entropy")[1][0], entropy)
    if family == "Mixtral":
        gradient = twin.model.layers[0].mlp.experts.down_proj.grad
        [name] = run.names("expert/*")
        close(run.series(name, "l2")[1][0], gradient.norm(dim=(1, 2)))


def test_resnet_18(one_step, run_path, stored):
    from torchvision.models import resnet18

    torch.manual_seed(0)
    model, images = resnet18(num_classes=3).double(), torch.randn(2, 3, 33, 33).double()
    whole = tt.TensorListener(["op/layer1.*", "op_grad/layer1.*", "input_grad/layer1.*"])
    by_channel = tt.StatsListener("act/layer1.0.conv1", per=1, extra="kurtosis")
    listeners = whole, by_channel, tt.StatsListener(["op/*", "op_grad/*"])
    twin, seen = train_both(one_step, model, lambda each: each(images).square().sum(), *listeners)

    # The sum of the two paths, which the next operator overwrites.
    close(stored("op/layer1.0:add_")[0], seen["act/layer1.0.bn2"] + seen["act/maxpool"])
    name, weight = "layer1.0.conv1", twin.layer1[0].conv1.weight
    close(stored(f"op/{name}:conv2d")[0], seen[f"act/{name}"])
    close(stored(f"op_grad/{name}:convolution_backward:1")[0], weight.grad)
    passed_back = torch.conv_transpose2d(seen[f"act_grad/{name}"], weight, padding=1)
    close(stored(f"op_grad/{name}:convolution_backward:0")[0], passed_back)
    close(stored(f"input_grad/{name}")[0], passed_back)
    check_channels(tt.Reader(run_path), f"act/{name}", seen[f"act/{name}"], 1)
