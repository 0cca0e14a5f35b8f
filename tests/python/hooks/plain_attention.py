"""Attention's measures from the whole matrix of scores, in float64."""

import torch


def attention_measures(query, key, attn_mask=None, is_causal=False, scale=None, rows=slice(None)):
    """Each head's largest logit and mean entropy, of [samples, heads, length, features]."""
    key = key.double().repeat_interleave(query.shape[1] // key.shape[1], 1)
    scores = query.double() @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores = (scores + attn_mask).masked_fill(attn_mask < -1e30, -torch.inf)
    scores = scores.detach()[:, :, rows]
    entropy = torch.special.entr(scores.softmax(-1)).sum(-1)  # NaN for a row that sees nothing
    return scores.amax((0, 2, 3)), entropy.nanmean((0, 2))
