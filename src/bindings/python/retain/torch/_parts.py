"""Activations, norms and the convolution, as our own dialect defines them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._heads import widened

L2_EPSILON = 1e-6
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "silu": functional.silu,
    "swish": functional.silu,
    "gelu": functional.gelu,
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "relu2": lambda x: functional.relu(x).square(),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class Norm(nn.Module):
    """Over the last axis, or over each of its `groups`."""

    def __init__(
        self, kind: str, width: int, epsilon: float, has_weight: bool = True, groups: int = 1
    ) -> None:
        super().__init__()
        self.kind, self.epsilon, self.groups = kind, epsilon, groups
        has_weight = has_weight and kind in ("rms", "layer")
        self.weight = nn.Parameter(torch.ones(width)) if has_weight else None
        self.bias = nn.Parameter(torch.zeros(width)) if has_weight and kind == "layer" else None

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "none":
            return x
        y: Tensor = widened(x).unflatten(-1, (self.groups, -1))
        if self.kind == "l2":
            y = y * (y.square().sum(-1, keepdim=True) + L2_EPSILON).rsqrt()
        else:
            normalize = functional.rms_norm if self.kind == "rms" else functional.layer_norm
            y = normalize(y, [y.shape[-1]], eps=self.epsilon)
        y = y.flatten(-2) if self.weight is None else y.flatten(-2) * self.weight
        return (y if self.bias is None else y + self.bias).to(x.dtype)


class Convolution(nn.Module):
    """Causal and depthwise. The last tap is the current token's."""

    def __init__(self, channels: int, taps: int, has_bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(channels, 1, taps).uniform_(-1, 1) * taps**-0.5)
        self.bias = nn.Parameter(torch.zeros(channels)) if has_bias else None

    def forward(self, x: Tensor, tail: Tensor | None) -> tuple[Tensor, Tensor]:
        """x is [B, T, channels], and `tail` the taps − 1 rows before it. Returns the next too."""
        streams, tokens, channels = x.shape
        if tail is None:
            tail = x.new_zeros(streams, self.weight.shape[-1] - 1, channels)
        rows = widened(torch.cat([tail, x], 1))
        # Not conv1d, which may take TF32, or a transform that mixes later tokens in.
        y = torch.zeros_like(x) if self.bias is None else self.bias
        for tap, weight in enumerate(self.weight[:, 0].T.contiguous()):
            y = y + weight * rows[:, tap : tap + tokens]
        return y.to(x.dtype), rows[:, tokens:].clone()
