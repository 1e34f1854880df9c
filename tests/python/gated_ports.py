"""Ports of Mamba-2, GLA, Gated DeltaNet and KDA as people write them, and the mistakes they make.

Tensors are [B, H, T, D], and g and β have a last axis too, which may be 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.nn.functional import logsigmoid, pad, silu, softplus

CHUNK = 32


def draw(family, dtype, tokens=100, heads=4, dim=16, seed=0):
    """Inputs as the family's layer makes them, and the metadata of their case."""
    torch.manual_seed(seed)
    groups = heads // 2 if family in ("mamba2", "gdn") else heads
    activation = (lambda x: x) if family == "gla" else silu
    q, k, v = (activation(torch.randn(1, n, tokens, dim)) for n in (groups, groups, heads))
    noise = torch.randn(1, heads, tokens, dim if family in ("gla", "kda") else 1)
    step = softplus(noise + torch.logspace(-1, -3, heads).log()[:, None, None])
    g = -torch.linspace(8, 2, heads)[:, None, None] * step
    case, metadata = {"q": q, "k": k, "v": v}, {}
    if family == "mamba2":
        case["v"], metadata["scale"] = v * step, "1"
    elif family == "gla":
        g = logsigmoid(noise) / 16
    else:
        case["beta"], metadata["qk_norm"] = torch.randn(1, heads, tokens, 1).sigmoid(), "l2"
    return {name: x.to(dtype) for name, x in case.items()} | {"g": g}, metadata


def l2_norm(x):
    return x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 1e-6)


def rms_norm(x):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)


@dataclass(frozen=True)
class GatedPort:
    """Every field after `scale` is a place to err."""

    kernel: Callable
    norm: Callable = lambda x: x
    scale: float | None = None
    scale_factor: float = 1
    tiles_groups: bool = False
    gate: Callable = lambda g: g
    shift: int = 0
    exp: Callable = torch.exp
    beta: Callable = lambda beta: beta
    beta_on_v_alone: bool = False
    predicts_before_decay: bool = False
    reads_before_update: bool = False
    transposes_state: bool = False
    swaps_q_and_k: bool = False
    state_type: torch.dtype = torch.float32  # This is only in the recurrence.
    # These are only in chunks.
    sum_type: torch.dtype = torch.float32
    factorises: bool = False
    multiplies_mask: bool = False
    carries: bool = True
    decays_carried: bool = True
    solves: bool = True
    solves_to_first_order: bool = False
    decays_w: bool = True

    def but(self, **changes):
        return replace(self, **changes)

    def __call__(self, q, k, v, g, beta=None, initial_state=None):
        """The output and the final state."""
        heads, groups, dim = v.shape[1], q.shape[1], q.shape[3]
        owner = torch.arange(heads)
        owner = owner % groups if self.tiles_groups else owner // (heads // groups)
        q, k = self.norm(q)[:, owner], self.norm(k)[:, owner]
        q, k = (k, q) if self.swaps_q_and_k else (q, k)
        g = pad(self.gate(g), (0, 0, self.shift, -self.shift))
        beta = None if beta is None else self.beta(beta.float())
        state = torch.zeros(*v.shape[:2], dim, v.shape[3])
        if initial_state is not None:
            state = initial_state.mT if self.transposes_state else initial_state
        output, state = self.kernel(self, q, k, v, g, beta, state)
        output = output * self.scale_factor * (self.scale or dim**-0.5)
        return output.to(v.dtype), state.mT if self.transposes_state else state


def recurrent(port, q, k, v, g, beta, state):
    outputs = []
    for t in range(q.shape[2]):
        query, key, u = (x[:, :, t, None].float() for x in (q, k, v))
        decayed = port.exp(g[:, :, t, :, None]) * state
        if beta is not None:
            known, b = key @ (state if port.predicts_before_decay else decayed), beta[:, :, t, None]
            u = b * u - known if port.beta_on_v_alone else b * (u - known)
        state = (decayed + key.mT * u).to(port.state_type).float()
        outputs.append(query @ (decayed if port.reads_before_update else state))
    return torch.cat(outputs, 2), state


def chunked(port, q, k, v, g, beta, state):
    """As on tensor cores: narrow operands, and sums and a state in float32."""

    def product(a, b):
        return a.to(v.dtype).float() @ b.to(v.dtype).float()

    def scores(a, b, left, right, diagonal):
        """Σ a_m · b_n · exp(left_m − right_n), for n ≤ m + diagonal."""
        if port.factorises:
            return product(a * port.exp(left), (b * port.exp(-right)).mT).tril(diagonal)
        seen = torch.ones(a.shape[2], a.shape[2]).tril(diagonal)[..., None]
        exponent = left[:, :, :, None] - right[:, :, None]
        if not port.multiplies_mask:
            exponent = exponent.masked_fill(seen == 0, 0)
        return (a[:, :, :, None] * b[:, :, None] * port.exp(exponent) * seen).sum(-1)

    outputs = []
    for first in range(0, q.shape[2], CHUNK):
        a, b, u, gates = (x[:, :, first : first + CHUNK].float() for x in (q, k, v, g))
        sums = gates.cumsum(2).to(port.sum_type).float()
        state = state * port.carries
        if beta is not None:
            strength = beta[:, :, first : first + CHUNK]
            erasing = b if port.beta_on_v_alone else b * strength
            seen = sums - gates if port.predicts_before_decay else sums
            identity = torch.eye(a.shape[2])
            lower = identity + port.solves * scores(erasing, b, seen, sums, -1)
            inverse = torch.linalg.solve_triangular(lower, identity, upper=False)
            if port.solves_to_first_order:
                inverse = 2 * identity - lower
            w = product(inverse, erasing * port.exp(seen * port.decays_w))
            u = product(inverse, u * strength) - product(w, state)
        inner = product(scores(a, b, sums, sums, -port.reads_before_update), u)
        outputs.append(inner + product(a * port.exp(sums), state))
        last = sums[:, :, -1:]
        kept = port.exp(last).mT if port.decays_carried else 1
        state = kept * state + product((b * port.exp(last - sums)).mT, u)
    return torch.cat(outputs, 2), state


def right_port(kernel, metadata):
    port = GatedPort(kernel, scale=float(metadata.get("scale", 0)))
    return port.but(norm=l2_norm) if "qk_norm" in metadata else port


EVERY, DELTA, GROUPED = ("mamba2", "gla", "gdn", "kda"), ("gdn", "kda"), ("mamba2", "gdn")
BOTH = recurrent, chunked
# The cause, and then any words: the change, and the families and the kernels that can have it.
MISTAKES = {
    "gate as a factor": ({"exp": lambda g: g}, EVERY, [recurrent]),
    "gate through exp twice": ({"gate": torch.exp}, EVERY, [recurrent]),
    "gate ignored": ({"gate": torch.zeros_like}, EVERY, BOTH),
    "gate through exp2": ({"exp": torch.exp2}, EVERY, BOTH),
    "gate of the first head": ({"gate": lambda g: g[:, :1].expand_as(g)}, EVERY, BOTH),
    "gate_timing late": ({"shift": 1}, EVERY, BOTH),
    "gate_timing early": ({"shift": -1}, EVERY, BOTH),
    "gate_sum in bfloat16": ({"sum_type": torch.bfloat16}, ("mamba2", "gdn", "kda"), [chunked]),
    "delta_rule before the decay": ({"predicts_before_decay": True}, DELTA, BOTH),
    "delta_rule with no solve": ({"solves": False}, DELTA, [chunked]),
    "delta_rule to first order": ({"solves_to_first_order": True}, DELTA, [chunked]),
    "delta_rule with no decay in W": ({"decays_w": False}, DELTA, [chunked]),
    "beta late": ({"beta": lambda beta: pad(beta, (0, 0, 1, -1))}, DELTA, BOTH),
    "beta on v alone": ({"beta_on_v_alone": True}, DELTA, BOTH),
    "beta ignored": ({"beta": torch.ones_like}, DELTA, BOTH),
    "beta through two sigmoids": ({"beta": torch.sigmoid}, DELTA, BOTH),
    "qk_norm missing": ({"norm": lambda x: x}, DELTA, BOTH),
    "qk_norm by the mean": ({"norm": rms_norm}, DELTA, BOTH),
    "qk_norm extra": ({"norm": l2_norm}, ("mamba2", "gla"), BOTH),
    "head_grouping": ({"tiles_groups": True}, GROUPED, BOTH),
    "decay_timing read before the update": ({"reads_before_update": True}, EVERY, BOTH),
    "decay_timing between chunks": ({"decays_carried": False}, EVERY, [chunked]),
    "state_dropped": ({"carries": False}, EVERY, [chunked]),
    "state_layout": ({"transposes_state": True}, EVERY, BOTH),
    "operands swapped": ({"swaps_q_and_k": True}, EVERY, BOTH),
    "scale": ({"scale_factor": 3}, EVERY, BOTH),
}
