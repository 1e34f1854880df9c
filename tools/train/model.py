"""RetNet in PyTorch, with retention or softmax attention. Names are those of our own dialect."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

CHUNK = 64


@dataclass(frozen=True)
class Config:
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_heads: int
    key_dim: int
    value_dim: int
    intermediate_size: int
    norm_eps: float = 1e-6
    mixer: str = "retention"


@dataclass(frozen=True)
class Mixing:
    """One way to mix positions."""

    mixer: str
    turns: bool = True
    has_gamma: bool = False
    has_zeta: bool = False
    has_alibi: bool = False


# By the names that `retain check --preset` has for them.
PRESETS = {
    "xpos-retention": Mixing("retention", has_gamma=True, has_zeta=True),
    "retnet": Mixing("retention", has_gamma=True),
    "xpos": Mixing("attention", has_zeta=True),
    "rope": Mixing("attention"),
    "alibi": Mixing("attention", turns=False, has_alibi=True),
}


@dataclass(frozen=True)
class Tables:
    """All that a layer knows of position, in float64."""

    theta: Tensor  # [heads, key_dim / 2], in radians
    log_decay: Tensor  # [heads, key_dim / 2]: ln(lambda)
    alibi_slopes: Tensor | None = None  # [heads]

    def to(self, device: torch.device) -> "Tables":
        slopes = None if self.alibi_slopes is None else self.alibi_slopes.to(device)
        return Tables(self.theta.to(device), self.log_decay.to(device), slopes)


def alibi_slopes(heads: int) -> Tensor:
    """BLOOM's: the heads past a power of two take every other slope of the next power."""
    whole = 1 << heads.bit_length() - 1
    steps = [*range(2, 2 * whole + 1, 2), *range(1, 2 * (heads - whole), 2)]
    return torch.exp2(-4 * torch.tensor(steps, dtype=torch.float64) / whole)


def make_tables(mixing: Mixing, heads: int, key_dim: int, scale_base: float) -> Tables:
    pair = torch.arange(0, key_dim, 2, dtype=torch.float64) / key_dim
    head = torch.arange(heads, dtype=torch.float64)[:, None]
    log_gamma = torch.log1p(-torch.exp2(-5 - head))
    log_zeta = torch.log((pair + 0.4) / 1.4)
    return Tables(
        theta=mixing.turns * torch.pow(10000.0, -pair).repeat(heads, 1),
        log_decay=mixing.has_gamma * log_gamma + mixing.has_zeta * log_zeta / scale_base,
        alibi_slopes=alibi_slopes(heads) if mixing.has_alibi else None,
    )


def turn(x: Tensor, gain: Tensor, angle: Tensor) -> Tensor:
    """Multiplies each interleaved pair, as a complex number, by gain * exp(i * angle)."""
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(gain, angle).to(pairs.dtype)).flatten(-2)


def attention(q: Tensor, k: Tensor, v: Tensor, tables: Tables, block: int | None) -> Tensor:
    """Causal, or with `block` blockwise. All are [B, H, T, D].

    Decay is taken from the middle of the sequence, which serves for some tens of scale bases.
    """
    position = torch.arange(q.shape[2], device=q.device)[:, None]
    angle = position * tables.theta[:, None]
    decay = torch.exp((position - q.shape[2] // 2) * tables.log_decay[:, None])
    distance = position - position.T
    is_hidden = distance < 0
    if block is not None:
        is_hidden |= position // block > position.T // block + 1
    bias = torch.zeros_like(distance, dtype=q.dtype).masked_fill(is_hidden, -math.inf)
    if tables.alibi_slopes is not None:
        bias = bias - tables.alibi_slopes.to(q.dtype)[None, :, None, None] * distance
    q, k = turn(q, decay, angle), turn(k, 1 / decay, angle)
    return functional.scaled_dot_product_attention(q, k, v, bias)


def retention(q: Tensor, k: Tensor, v: Tensor, theta: Tensor, log_decay: Tensor) -> Tensor:
    """The chunkwise form from an empty state, with interleaved pairs. All are [B, H, T, D]."""
    tokens = q.shape[2]
    q, k, v = (
        functional.pad(x, (0, 0, 0, -tokens % CHUNK)).unflatten(2, (-1, CHUNK)) for x in (q, k, v)
    )
    position = torch.arange(q.shape[2] * CHUNK, device=q.device).view(-1, CHUNK, 1)
    angle = position * theta[:, None, None]
    # Decay is taken from the start of each chunk, so that no exponent grows with position.
    decay = torch.exp(position % CHUNK * log_decay[:, None, None])
    q, k = turn(q, decay / math.sqrt(q.shape[-1]), angle), turn(k, 1 / decay, angle)
    carry = torch.exp(CHUNK * log_decay).repeat_interleave(2, -1)[..., None].to(q.dtype)
    updates = (k.mT @ v).unbind(2)
    states = [torch.zeros_like(updates[0])]
    for update in updates[:-1]:
        states.append(carry * (states[-1] + update))
    out = (q @ k.mT).tril() @ v + q @ torch.stack(states, 2)
    return out.flatten(2, 3)[:, :, :tokens]


class Mixer(nn.Module):
    """RetNet's multi-scale retention. With attention in its place, all the rest is the same."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_heads
        self.has_softmax = config.mixer == "attention"
        self.query = nn.Linear(width, self.heads * config.key_dim, bias=False)
        self.key = nn.Linear(width, self.heads * config.key_dim, bias=False)
        self.value = nn.Linear(width, self.heads * config.value_dim, bias=False)
        self.gate = nn.Linear(width, self.heads * config.value_dim, bias=False)
        self.head_norm = nn.RMSNorm(config.value_dim, config.norm_eps)
        self.output = nn.Linear(self.heads * config.value_dim, width, bias=False)

    def forward(self, x: Tensor, tables: Tables, block: int | None) -> Tensor:
        q, k, v = (
            project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        if self.has_softmax:
            heads = self.head_norm(attention(q, k, v, tables, block))
        else:
            heads = self.head_norm(retention(q, k, v, tables.theta, tables.log_decay))
        out: Tensor = self.output(functional.silu(self.gate(x)) * heads.transpose(1, 2).flatten(2))
        return out


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down(functional.silu(self.gate(x)) * self.up(x))
        return out


class Layer(nn.Module):
    def __init__(self, config: Config, dropout: float) -> None:
        super().__init__()
        self.mixer_norm = nn.RMSNorm(config.hidden_size, config.norm_eps)
        self.mixer = Mixer(config)
        self.ffn_norm = nn.RMSNorm(config.hidden_size, config.norm_eps)
        self.ffn = FeedForward(config)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, tables: Tables, block: int | None) -> Tensor:
        x = x + self.dropout(self.mixer(self.mixer_norm(x), tables, block))
        out: Tensor = x + self.dropout(self.ffn(self.ffn_norm(x)))
        return out


class RetNet(nn.Module):
    """Token ids [B, T] to logits [B, T, vocabulary]. The head is tied to the embedding."""

    def __init__(self, config: Config, tables: Tables, dropout: float = 0) -> None:
        super().__init__()
        self.config, self.tables = config, tables
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        nn.init.normal_(self.embedding.weight, std=config.hidden_size**-0.5)
        self.layers = nn.ModuleList(Layer(config, dropout) for _ in range(config.num_hidden_layers))
        self.final_norm = nn.RMSNorm(config.hidden_size, config.norm_eps)

    def forward(self, ids: Tensor, block: int | None = None) -> Tensor:
        """With `block`, attention is blockwise."""
        x, tables = self.embedding(ids), self.tables.to(ids.device)
        for layer in self.layers:
            x = layer(x, tables, block)
        return functional.linear(self.final_norm(x), self.embedding.weight)
