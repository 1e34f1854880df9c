"""What both operators do to q, k and v first: widen them, share them out, and turn them."""

import contextlib
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._spec import Spec
from ._state import State

# It stands in for -inf, so that 0 · ln λ is 0. Its exponential is 0 in any precision.
STEEPEST = -1000.0
# Within a run of tokens, λ^(m-n) is split into a factor on q and one on k. A run is kept so short
# that its whole decay has an exponent of at most this.
MOST_EXPONENT = 32


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def for_each_head(x: Tensor, heads: int) -> Tensor:
    """[B, G, ...] to [B, H, ...], where head h reads group h // (H / G)."""
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], 1)


def interleaved(x: Tensor, spec: Spec, *, back: bool = False) -> Tensor:
    """With pair i in channels 2i and 2i + 1, or `back` from there to the spec's layout."""
    if spec.layout == "interleaved" or spec.rotary_dim == 0:
        return x
    turning, rest = x.tensor_split([spec.rotary_dim], -1)
    return torch.cat([turning.unflatten(-1, (-1, 2) if back else (2, -1)).mT.flatten(-2), rest], -1)


def units_of(spec: Spec) -> Tensor:
    """θ in 2⁻⁶⁴ turns, [H, Dk / 2]. Products of int64 wrap just as angles do."""
    units = np.array(spec._native.theta, np.uint64).view(np.int64)
    return torch.from_numpy(units).view(spec.heads, -1)


def log_decay_of(spec: Spec) -> Tensor:
    """ln λ, [H, Dk / 2]. Tables stay on the CPU, since not every device has float64."""
    return torch.from_numpy(spec.log_decay.clip(min=STEEPEST))


def turn(
    q: Tensor, k: Tensor, spec: Spec, theta: Tensor | None, state: State
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """q and k, whose pairs are interleaved, turned; and the next state's `phase` and `drift`.

    The angles come from the spec, exactly. `theta` has the same values, and only takes gradients.
    """
    units, tokens = units_of(spec), q.shape[2]
    position = (state.position + 2**63) % 2**64 - 2**63
    phase = units * position if state.phase is None else state.phase.cpu()
    is_learned = theta is not None and theta.requires_grad
    if not (is_learned or units.any() or phase.any()):
        return q, k, phase, None

    steps = torch.arange(tokens + 1, device=q.device)[:, None]
    exact = phase.to(q.device)[:, None] + steps[:-1] * units.to(q.device)[:, None]
    angle, drift = exact.to(q.dtype) * (math.tau / 2**64), None
    if theta is not None and is_learned:
        turns = torch.arange(0, spec.key_dim, 2, device=q.device) < spec.rotary_dim
        zero = ((theta - theta.detach()).to(q) * turns).expand(units.shape)
        drifts = steps * zero[:, None] + (0 if state.drift is None else state.drift[:, None])
        angle, drift = angle + drifts[:, :-1], drifts[:, -1]
    rotation = torch.complex(angle.cos(), angle.sin())
    q, k = (
        torch.view_as_real(torch.complex(*x.unflatten(-1, (-1, 2)).unbind(-1)) * rotation)
        for x in (q, k)
    )
    return q.flatten(-2), k.flatten(-2), phase + tokens * units, drift
