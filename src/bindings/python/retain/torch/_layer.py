"""A layer, whose parts have the names of our own dialect."""

import math
from dataclasses import replace
from typing import Any, overload

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from .._arguments import wrong_type
from .._native import Error
from ._attention import attention
from ._config import LayerConfig
from ._heads import log_decay_of, widened
from ._parts import ACTIVATIONS, Convolution, Norm
from ._retention import retention
from ._state import State
from ._tables import Tables

# So that a rate is finite in float32.
MOST_LOG_RATE = 88
INPUTS = "query", "key", "value"


class Mixer(nn.Module):
    def __init__(self, config: LayerConfig, tables: Tables) -> None:
        super().__init__()
        self.config, self.tables, spec = config, tables, tables.spec
        width, heads, mixed = config.hidden_size, spec.heads, spec.heads * spec.value_dim
        key_heads = min(spec.qk_heads, spec.kv_heads)
        self.query = nn.Linear(width, spec.qk_heads * spec.key_dim, config.qkv_bias)
        self.key = nn.Linear(width, key_heads * spec.key_dim, config.qkv_bias)
        self.value = nn.Linear(width, spec.kv_heads * spec.value_dim, config.qkv_bias)
        for name in INPUTS if config.convolution_taps else ():
            channels = getattr(self, name).out_features
            convolution = Convolution(channels, config.convolution_taps, config.convolution_bias)
            self.add_module(f"{name}_convolution", convolution)
        self.query_norm = Norm(config.qk_norm, spec.key_dim, config.norm_eps)
        self.key_norm = Norm(config.qk_norm, spec.key_dim, config.norm_eps)
        if config.decay_gate:
            # As Mamba-2 starts: steps from 0.001 to 0.1, and rates from 1 to 16.
            self.step = nn.Linear(width, heads)
            steps = torch.empty(heads).uniform_(math.log(1e-3), math.log(1e-1)).exp()
            self.step.bias = nn.Parameter(steps.expm1().log())
            self.log_rate = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())
        if config.delta_rule:
            self.beta = nn.Linear(width, heads, bias=False)
        if config.skip:
            self.skip = nn.Parameter(torch.ones(heads))
        if config.output_gate:
            self.gate = nn.Linear(width, mixed, config.gate_bias)
        self.head_norm = Norm(
            config.head_norm,
            mixed if config.norm_groups else spec.value_dim,
            config.norm_eps,
            config.head_norm_weight,
            config.norm_groups or 1,
        )
        self.output = nn.Linear(mixed, width, config.output_bias)

    def forward(self, h: Tensor, state: State) -> tuple[Tensor, State]:
        config = self.config
        (q, k, v), tails = self._project(h, state)
        feature_map = ACTIVATIONS[config.feature_map]
        q, k = self.query_norm(feature_map(q)), self.key_norm(feature_map(k))
        y, state = self._mix(h, q, k, v, state)
        if config.skip:
            y = y + self.skip[:, None] * v
        y = y.flatten(2)
        gate = ACTIVATIONS[config.gate_activation](self.gate(h)) if config.output_gate else 1
        y = self._norm_heads(y * gate) if config.gate_before_norm else self._norm_heads(y) * gate
        return self.output(y), replace(state, tails=tails)

    def _project(self, h: Tensor, state: State) -> tuple[list[Tensor], tuple[Tensor, ...]]:
        """q, k and v as [B, T, heads, channels], and their convolutions' next tails."""
        config, inputs, tails = self.config, [], []
        for index, name in enumerate(INPUTS):
            x = getattr(self, name)(h)
            if config.convolution_taps:
                tail = state.tails[index] if state.tails else None
                x, tail = getattr(self, f"{name}_convolution")(x, tail)
                x = ACTIVATIONS[config.convolution_activation](x)
                tails.append(tail)
            channels = config.value_dim if name == "value" else config.key_dim
            inputs.append(x.unflatten(-1, (-1, channels)))
        return inputs, tuple(tails)

    def _mix(
        self, h: Tensor, q: Tensor, k: Tensor, v: Tensor, state: State
    ) -> tuple[Tensor, State]:
        config, spec, tables = self.config, self.tables.spec, self.tables.learned()
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        g, first = None, state.position
        if config.decay_gate:
            step = functional.softplus(widened(self.step(h))).mT
            step = step.clamp(config.min_step, config.max_step)
            g = -widened(self.log_rate).clamp(max=MOST_LOG_RATE).exp()[:, None] * step
            v = v * step[..., None] if config.step_scales_value else v
        beta = widened(self.beta(h)).sigmoid().mT if config.delta_rule else None
        if config.mixer == "attention":
            y = attention(q, k, v, spec, config.mask, config.block, self.tables.slopes)
        else:
            y, state = retention(q, k, v, spec, state, g=g, beta=beta, **tables)
        if config.divide_by_decay_sum:
            log_decay = tables.get("log_decay", log_decay_of(spec))
            y = y * _decay_sums(log_decay, first, y.shape[2]).rsqrt().to(y)
        return y.transpose(1, 2).to(q.dtype), state

    def _norm_heads(self, y: Tensor) -> Tensor:
        parts = 1 if self.config.norm_groups else self.config.num_heads
        normed: Tensor = self.head_norm(y.unflatten(-1, (parts, -1)))
        return normed.flatten(2)


def _decay_sums(log_decay: Tensor, first: int, tokens: int) -> Tensor:
    """1 + γ + … + γ^t as [H, T, 1], where γ is a head's largest λ."""
    # Just below 0, the quotient is t + 1 and not 0 / 0.
    log_gamma = log_decay.amax(-1).clamp(max=-1e-100)[:, None, None]
    terms = torch.arange(tokens, dtype=torch.float64, device="cpu")[:, None] + float(first + 1)
    return (terms * log_gamma).expm1() / log_gamma.expm1()


class FeedForward(nn.Module):
    def __init__(self, config: LayerConfig) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.activation = config.ffn_activation
        self.gate = nn.Linear(width, inner, config.ffn_bias) if config.ffn_gate else None
        self.up = nn.Linear(width, inner, config.ffn_bias)
        self.inner_norm = Norm(config.ffn_inner_norm, inner, config.norm_eps)
        self.down = nn.Linear(inner, width, config.ffn_bias)

    def forward(self, h: Tensor) -> Tensor:
        activate = ACTIVATIONS[self.activation]
        inner = activate(self.up(h)) if self.gate is None else activate(self.gate(h)) * self.up(h)
        out: Tensor = self.down(self.inner_norm(inner))
        return out


class Layer(nn.Module):
    """x ← x + mixer(norm(x)), then x ← x + ffn(norm(x)), on [B, T, hidden_size].

    `keys` are those of our own dialect that describe a layer. It needs `hidden_size`,
    `intermediate_size`, `num_heads`, `key_dim` and `value_dim`.

    `theta` and `log_decay` are as in `retain.Spec`, and by default those of xPos retention.
    `learn_theta` and `learn_decay` train a factor on each of their entries, so one that starts at 0
    stays there. `dropout` is on the output of each sublayer.
    """

    def __init__(
        self,
        *,
        theta: ArrayLike | None = None,
        log_decay: ArrayLike | None = None,
        learn_theta: bool = False,
        learn_decay: bool = False,
        dropout: float = 0,
        **keys: Any,
    ) -> None:
        super().__init__()
        self.config = config = LayerConfig.choose(keys)
        self.mixer_norm = Norm(config.block_norm, config.hidden_size, config.norm_eps)
        self.mixer = Mixer(config, Tables(config, theta, log_decay, learn_theta, learn_decay))
        if config.intermediate_size:
            self.ffn_norm = Norm(config.block_norm, config.hidden_size, config.norm_eps)
            self.ffn = FeedForward(config)
        self.dropout = nn.Dropout(dropout)

    @overload
    def forward(self, x: Tensor, state: None = None) -> Tensor: ...
    @overload
    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]: ...
    def forward(self, x: Tensor, state: State | None = None) -> Tensor | tuple[Tensor, State]:
        """Given a state, it returns the next one too."""
        self._require_inputs(x, state)
        y, after = self.mixer(self._before(self.mixer_norm, x), state or State())
        x = self._add(self.mixer_norm, x, y)
        if self.config.intermediate_size:
            x = self._add(self.ffn_norm, x, self.ffn(self._before(self.ffn_norm, x)))
        return x if state is None else (x, after)

    def _before(self, norm: Norm, x: Tensor) -> Tensor:
        return x if self.config.post_norm else norm(x)

    def _add(self, norm: Norm, x: Tensor, y: Tensor) -> Tensor:
        x = torch.add(self.dropout(y), x, alpha=self.config.residual_scale)
        return norm(x) if self.config.post_norm else x

    def _require_inputs(self, x: Tensor, state: State | None) -> None:
        if x.ndim != 3 or x.shape[2] != self.config.hidden_size:
            raise Error(f"x is {list(x.shape)}, but must be [B, T, {self.config.hidden_size}]")
        if state is None:
            return
        if not isinstance(state, State):
            raise wrong_type("state", "a retain.torch.State", state)
        if self.config.mixer == "attention":
            raise Error("only retention carries a state, but the mixer is attention")
        if state.matrix is not None and len(state.matrix) != len(x):
            raise Error(f"the state has {len(state.matrix)} streams, but x has {len(x)}")
