"""Ports of retention and attention as people write them in PyTorch, and the mistakes they make."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

CHUNK = 32


@dataclass(frozen=True)
class Port:
    """Every field after `kernel` is the operator's, or a place to err."""

    kernel: Callable
    rotates_in_float32: bool = True
    rotates: bool = True
    half: bool = False
    base: float = 1e4
    phase_type: torch.dtype = torch.float32
    direction: int = 1
    period: int = 1 << 30
    query_shift: int = 0
    scale_base: float = torch.inf
    scale_factor: float = 1
    log_gamma: Callable | None = None
    extra_steps: int = 0
    carries: bool = True
    lookahead: int = 0
    window: int = 1 << 30
    keep: int = 0
    alibi: float = 0
    deals_heads: bool = False
    normalises: bool = False

    def but(self, **changes):
        return replace(self, **changes)

    def __call__(self, q, k, v):
        heads, groups = q.shape[1], k.shape[1]
        owner = torch.arange(heads)
        owner = owner % groups if self.deals_heads else owner // (heads // groups)
        q, k, v = self.encode(q, 1), self.encode(k, -1)[:, owner], v[:, owner]
        output = self.kernel(self, q, k, v, self.scale_factor / q.shape[-1] ** 0.5)
        if self.normalises:
            output = output / self.decay(q).sum(-1, keepdim=True).sqrt()
        return output.to(v.dtype)

    def final_state(self, q, k, v):
        """Of retention with no ζ, in the case's order of channels."""
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (self.encode(k, -1), v))
        k = k.unflatten(-1, (2, -1)).mT.flatten(-2)
        return (k * self.decay(q)[:, -1, :, None].to(k.dtype)).mT @ v

    def encode(self, x, sign):
        """The textbook's xPos."""
        if not self.rotates:
            return x
        t, pairs = torch.arange(x.shape[2])[:, None], torch.arange(0, x.shape[3], 2) / x.shape[3]
        place = t % self.period + (self.query_shift if sign > 0 else 0)
        angle = (self.direction * place * (self.base**-pairs).to(self.phase_type)).float()
        size = ((pairs + 0.4) / 1.4) ** (sign * t / self.scale_base)
        kind = torch.float32 if self.rotates_in_float32 else x.dtype
        cos, sin = (angle.cos() * size).to(kind), (angle.sin() * size).to(kind)
        a, b = x.chunk(2, -1) if self.half else (x[..., 0::2], x[..., 1::2])
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

    def sees(self, q):
        m, n = torch.arange(q.shape[2])[:, None], torch.arange(q.shape[2])
        near = (m - n < self.window) | (n < self.keep)
        return (n <= m + self.lookahead) & near & (self.carries | (m // CHUNK == n // CHUNK))

    def rates(self, q):
        """ln γ, as [H, 1, 1]."""
        return self.log_gamma(torch.arange(q.shape[1]))[:, None, None]

    def decay(self, q):
        t = torch.arange(q.shape[2])
        steps = t[:, None] - t + self.extra_steps
        return (self.rates(q) * steps).masked_fill(~self.sees(q), -torch.inf).exp()

    def bias(self, q):
        t, heads = torch.arange(q.shape[2]), q.shape[1]
        slopes = self.alibi * 2 ** (-8 * torch.arange(1, heads + 1) / heads)
        return (slopes[:, None, None] * (t - t[:, None])).masked_fill(~self.sees(q), -torch.inf)


def retnet(head):
    return torch.log1p(-(2.0 ** (-5 - head)))


def parallel(port, q, k, v, scale):
    """Rounds after every operation."""
    return (q * scale @ k.mT * port.decay(q).to(q.dtype)) @ v


def exact(port, q, k, v, scale):
    return parallel(port, q.double(), k.double(), v.double(), scale)


def chunkwise(port, q, k, v, scale):
    """As on tensor cores: narrow operands, and sums and a state in float32."""

    def product(a, b):
        return a.to(q.dtype).float() @ b.to(q.dtype).float()

    rates, state, outputs = port.rates(q), torch.zeros(*q.shape[:2], q.shape[3], v.shape[3]), []
    for a, b, c in zip(*(x.split(CHUNK, 2) for x in (q, k, v)), strict=True):
        t = torch.arange(1, a.shape[2] + 1)[:, None]
        inner = product(product(a, b.mT) * port.decay(a), c)
        outputs.append(scale * (inner + product(a, state) * (rates * t).exp()))
        state = state * (rates * len(t)).exp() + product(b.mT, c * (rates * (len(t) - t)).exp())
    return torch.cat(outputs, 2)


def recurrent(port, q, k, v, scale):
    gamma, state, outputs = port.rates(q).exp(), 0, []
    for a, b, c in zip(*(x.float().split(1, 2) for x in (q, k, v)), strict=True):
        state = gamma * state + b.mT * c
        outputs.append(scale * a @ state)
    return torch.cat(outputs, 2)


def eager(port, q, k, v, scale):
    """As in transformers, where the scores are rounded too."""
    scores = q @ k.mT * scale + port.bias(q).to(q.dtype)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


def pytorch(backend):
    def kernel(port, q, k, v, scale):
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(q, k, v, port.bias(q)[None], scale=scale)

    return kernel


flash, math = pytorch(SDPBackend.FLASH_ATTENTION), pytorch(SDPBackend.MATH)
