"""Retention's scores under a softmax, for comparing the two."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .._spec import Spec
from ._heads import (
    MOST_EXPONENT,
    for_each_head,
    interleaved,
    log_decay_of,
    turn,
    widened,
    without_autocast,
)
from ._state import State


def attention(
    q: Tensor, k: Tensor, v: Tensor, spec: Spec, mask: str, block: int | None, slopes: Tensor | None
) -> Tensor:
    """Over whole sequences. All are [B, heads, T, channels] but ALiBi's `slopes`, which are [H]."""
    table = log_decay_of(spec).repeat_interleave(2, -1)[:, None]
    tokens, steepest = v.shape[2], -table.min().item()
    run = tokens if steepest * tokens <= MOST_EXPONENT else int(MOST_EXPONENT / steepest)
    with without_autocast(v.device):
        dtype, v = v.dtype, for_each_head(widened(v), spec.heads)
        q, k = (for_each_head(interleaved(x.to(v.dtype), spec), spec.heads) for x in (q, k))
        q, k, _, _ = turn(q, k, spec, None, State())
        outputs, last = [], 0
        for queries in q.split(max(run, 1), 2):
            first, last = last, last + queries.shape[2]
            n = torch.arange(last, device=v.device)
            m = n[first:, None]
            is_hidden = n > m
            if block is not None:
                is_hidden |= m - n >= block if mask == "window" else m // block > n // block + 1
            bias = torch.zeros_like(is_hidden, dtype=v.dtype).masked_fill(is_hidden, -math.inf)
            if slopes is not None:
                bias = bias - slopes.to(v)[None, :, None, None] * (m - n)
            # Both factors are taken from the middle of the run, so the earliest keys only fade.
            exponent = (torch.arange(last, device="cpu")[:, None] - (first + last - 1) / 2) * table
            queries = queries * exponent[:, first:].exp().to(v)
            keys = k[:, :, :last] * exponent.neg().exp().to(v)
            outputs.append(
                functional.scaled_dot_product_attention(
                    queries, keys, v[:, :, :last], bias, scale=spec.scale
                )
            )
        return torch.cat(outputs, 2).to(dtype)
