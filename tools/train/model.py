"""RetNet with xPos retention, in PyTorch. Parameter names are those of retain's own dialect."""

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


def xpos_tables(heads: int, key_dim: int, scale_base: float) -> tuple[Tensor, Tensor]:
    """Theta in radians and ln(lambda), both float64 [heads, key_dim / 2]."""
    pair = torch.arange(0, key_dim, 2, dtype=torch.float64) / key_dim
    head = torch.arange(heads, dtype=torch.float64)[:, None]
    log_gamma = torch.log1p(-torch.exp2(-5 - head))
    log_zeta = torch.log((pair + 0.4) / 1.4)
    return torch.pow(10000.0, -pair).repeat(heads, 1), log_gamma + log_zeta / scale_base


def retention(q: Tensor, k: Tensor, v: Tensor, theta: Tensor, log_decay: Tensor) -> Tensor:
    """The chunkwise form from an empty state, with interleaved pairs. All are [B, H, T, D]."""
    tokens = q.shape[2]
    q, k, v = (
        functional.pad(x, (0, 0, 0, -tokens % CHUNK)).unflatten(2, (-1, CHUNK)) for x in (q, k, v)
    )
    position = torch.arange(q.shape[2] * CHUNK).view(-1, CHUNK, 1)
    angle = position * theta[:, None, None]
    # Decay is taken from the start of each chunk, so that no exponent grows with position.
    decay = torch.exp(position % CHUNK * log_decay[:, None, None])

    def turn(x: Tensor, gain: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
        return torch.view_as_real(pairs * torch.polar(gain, angle).to(pairs.dtype)).flatten(-2)

    q, k = turn(q, decay / math.sqrt(q.shape[-1])), turn(k, 1 / decay)
    carry = torch.exp(CHUNK * log_decay).repeat_interleave(2, -1)[..., None].to(q.dtype)
    updates = (k.mT @ v).unbind(2)
    states = [torch.zeros_like(updates[0])]
    for update in updates[:-1]:
        states.append(carry * (states[-1] + update))
    out = (q @ k.mT).tril() @ v + q @ torch.stack(states, 2)
    return out.flatten(2, 3)[:, :, :tokens]


class MultiScaleRetention(nn.Module):
    def __init__(self, config: Config, theta: Tensor, log_decay: Tensor) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_heads
        self.theta, self.log_decay = theta, log_decay
        self.query = nn.Linear(width, self.heads * config.key_dim, bias=False)
        self.key = nn.Linear(width, self.heads * config.key_dim, bias=False)
        self.value = nn.Linear(width, self.heads * config.value_dim, bias=False)
        self.gate = nn.Linear(width, self.heads * config.value_dim, bias=False)
        self.head_norm = nn.RMSNorm(config.value_dim, config.norm_eps)
        self.output = nn.Linear(self.heads * config.value_dim, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        heads = self.head_norm(retention(q, k, v, self.theta, self.log_decay))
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
    def __init__(self, config: Config, theta: Tensor, log_decay: Tensor, dropout: float) -> None:
        super().__init__()
        self.mixer_norm = nn.RMSNorm(config.hidden_size, config.norm_eps)
        self.mixer = MultiScaleRetention(config, theta, log_decay)
        self.ffn_norm = nn.RMSNorm(config.hidden_size, config.norm_eps)
        self.ffn = FeedForward(config)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.dropout(self.mixer(self.mixer_norm(x)))
        out: Tensor = x + self.dropout(self.ffn(self.ffn_norm(x)))
        return out


class RetNet(nn.Module):
    """Token ids [B, T] to logits [B, T, vocabulary]. The head is tied to the embedding."""

    def __init__(
        self, config: Config, theta: Tensor, log_decay: Tensor, dropout: float = 0
    ) -> None:
        super().__init__()
        self.config, self.theta, self.log_decay = config, theta, log_decay
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        nn.init.normal_(self.embedding.weight, std=config.hidden_size**-0.5)
        self.layers = nn.Sequential(
            *(Layer(config, theta, log_decay, dropout) for _ in range(config.num_hidden_layers))
        )
        self.final_norm = nn.RMSNorm(config.hidden_size, config.norm_eps)

    def forward(self, ids: Tensor) -> Tensor:
        hidden = self.final_norm(self.layers(self.embedding(ids)))
        return functional.linear(hidden, self.embedding.weight)
