"""What `grad/*` and the measures of an update should be, from plain PyTorch in float64."""

import torch


def measured_update(model, optimizer, max_norm=None):
    """Clips and updates after a backward pass. Returns each name's values."""
    seen, parameters = {}, dict(model.named_parameters())
    trained = {name: each for name, each in parameters.items() if each.grad is not None}
    for name, parameter in parameters.items():
        seen[f"param/{name}"] = parameter.detach().double().clone()
        for key, value in optimizer.state.get(parameter, {}).items():
            seen[f"optim/{name}:{key}"] = value.double().clone()
    seen |= {f"grad/{name}": each.grad.double().clone() for name, each in trained.items()}
    if max_norm is not None:
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm) > max_norm
    seen |= {f"final_grad/{name}": each.grad.double().clone() for name, each in trained.items()}
    optimizer.step()
    for name, parameter in trained.items():
        seen[f"update/{name}"] = parameter.detach().double() - seen[f"param/{name}"]
        state, settings = optimizer.state[parameter], optimizer.defaults
        if "exp_avg_sq" in state:
            second = state["exp_avg_sq"].double() / (1 - settings["betas"][1] ** int(state["step"]))
            root = second.clamp(min=settings["eps"] ** 2).sqrt()
            seen[f"staleness/{name}"] = seen[f"final_grad/{name}"] / root
    optimizer.zero_grad()
    return seen
