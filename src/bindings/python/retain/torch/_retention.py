"""The operator, in the chunkwise form of docs/mathematics.md."""

import math

import torch
from torch import Tensor

from .._arguments import instance, unsigned, wrong_type
from .._native import Error
from .._spec import Spec
from ._heads import (
    MOST_EXPONENT,
    STEEPEST,
    for_each_head,
    interleaved,
    log_decay_of,
    turn,
    widened,
    without_autocast,
)
from ._state import State

LONG_CHUNK = 64
# With a decay for each two tokens and each channel, memory grows with the length of a chunk.
SHORT_CHUNK = 16


def retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spec: Spec,
    state: State | None = None,
    *,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    theta: Tensor | None = None,
    log_decay: Tensor | None = None,
) -> tuple[Tensor, State]:
    """What `retain.Retention(spec)` computes, with gradients, in memory that is linear in T:

        S′ = diag(λ · exp(g_t)) · S        u = v_t, or with the delta rule β_t · (v_t − S′ᵀ k_t)
        S = S′ + k_t uᵀ                    o_t = scale · Sᵀ q_t

    q, k and v are [B, heads, T, channels], unturned and unscaled. If the spec has a gate, `g` ≤ 0
    is [B, H, T], or [B, H, T, Dk] for each channel. With the delta rule, `beta` is [B, H, T].
    `theta` and `log_decay` take the place of the spec's tables, so that they can be learned.

    It returns the output, [B, H, T, Dv] in v's type, and the state after it. All sums are float32,
    or float64 if v is, under autocast too.
    """
    spec = instance("spec", spec, Spec)
    state = State() if state is None else state
    _require_inputs(spec, state, q, k, v, g, beta)
    tables = {"theta": theta, "log_decay": log_decay}
    if given := {name: _floats(name, x) for name, x in tables.items() if x is not None}:
        spec = spec.replace(**{name: x.detach().cpu().double() for name, x in given.items()})
    table = log_decay_of(spec) if log_decay is None else log_decay.cpu().double()
    table = table.clamp(min=STEEPEST).expand(spec.log_decay.shape).repeat_interleave(2, -1)

    with without_autocast(v.device):
        dtype, v = v.dtype, for_each_head(widened(v), spec.heads)
        q, k = (for_each_head(interleaved(x.to(v.dtype), spec), spec.heads) for x in (q, k))
        q, k, phase, drift = turn(q, k, spec, theta, state)
        if g is not None:
            g = g.to(v.dtype).clamp(min=STEEPEST)
            g = interleaved(g, spec) if spec.gate == "channel" else g[..., None]
        beta = None if beta is None else beta.to(v.dtype)[..., None]
        if state.matrix is None:
            matrix = v.new_zeros(len(v), spec.heads, spec.key_dim, spec.value_dim)
        else:
            matrix = interleaved(state.matrix.to(v).mT, spec).mT
        out, matrix = _in_chunks(q, k, v, g, beta, table, matrix)
        matrix = interleaved(matrix.mT, spec, back=True).mT
        position = (state.position + v.shape[2]) % 2**64
        return (out * spec.scale).to(dtype), State(matrix, position, phase, drift)


def _floats(name: str, x: object) -> Tensor:
    if not isinstance(x, Tensor):
        raise wrong_type(name, "a tensor", x)
    if not x.is_floating_point():
        raise TypeError(f"{name} must hold floats, not {x.dtype}")
    return x


def _require_inputs(
    spec: Spec, state: State, q: Tensor, k: Tensor, v: Tensor, g: Tensor | None, beta: Tensor | None
) -> None:
    def require_shape(name: str, x: Tensor, *shape: int) -> None:
        if _floats(name, x).shape != shape:
            raise Error(f"{name} is {list(x.shape)}, but must be {list(shape)}")

    if _floats("q", q).ndim != 4:
        raise Error(f"q is {list(q.shape)}, but must be [streams, heads, tokens, channels]")
    streams, heads, tokens = len(q), spec.heads, q.shape[2]
    require_shape("q", q, streams, spec.qk_heads, tokens, spec.key_dim)
    require_shape("k", k, streams, min(spec.qk_heads, spec.kv_heads), tokens, spec.key_dim)
    require_shape("v", v, streams, spec.kv_heads, tokens, spec.value_dim)
    for name, x, is_wanted, channels, least, most in (
        ("g", g, spec.gate != "none", [spec.key_dim] * (spec.gate == "channel"), -math.inf, 0),
        ("beta", beta, spec.delta_rule, [], 0, 2),
    ):
        if is_wanted != (x is not None):
            raise Error(f"{spec!r} {'needs' if is_wanted else 'has no use for'} {name}")
        if x is not None:
            require_shape(name, x, streams, heads, tokens, *channels)
            if not x.is_meta and (is_outside := (x < least) | (x > most)).any():
                found = x[is_outside][0].item()
                raise Error(f"{name} holds {found:g}, but must be from {least} to {most}")
    if not isinstance(state, State):
        raise wrong_type("state", "a retain.torch.State", state)
    if state.layers:
        raise Error("the state is a whole model's; take one of its layers")
    unsigned("the state's position", state.position)
    if state.matrix is not None:
        shape = streams, heads, spec.key_dim, spec.value_dim
        require_shape("the state's matrix", state.matrix, *shape)


def _in_chunks(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    table: Tensor,
    matrix: Tensor,
) -> tuple[Tensor, Tensor]:
    """All are [B, H, T, ·] but S and `table`, which is ln λ as [H, Dk] in float64."""
    tokens, steepest = v.shape[2], -table.detach().min().item()
    if tokens == 0:
        return v, matrix
    if steepest * SHORT_CHUNK > MOST_EXPONENT or (g is not None and g.shape[-1] > 1):
        each = table.to(v)[None, :, None].expand(-1, -1, tokens, -1)
        g, table, chunk = each if g is None else each + g, torch.zeros_like(table), SHORT_CHUNK
    else:
        chunk = LONG_CHUNK
        while steepest * chunk > MOST_EXPONENT:
            chunk //= 2

    outputs, whole = [], tokens - tokens % chunk
    for first, last in ((0, whole), (whole, tokens)):
        if size := min(chunk, last - first):
            qs, ks, vs = (x[:, :, first:last].unflatten(2, (-1, size)) for x in (q, k, v))
            gs, betas = (
                x if x is None else x[:, :, first:last].unflatten(2, (-1, size)) for x in (g, beta)
            )
            out, matrix = _chunkwise(qs, ks, vs, gs, betas, table, matrix)
            outputs.append(out.flatten(2, 3))
    return torch.cat(outputs, 2), matrix


def _chunkwise(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    table: Tensor,
    matrix: Tensor,
) -> tuple[Tensor, Tensor]:
    """All are [B, H, chunks, C, ·] but S and `table`."""
    size = v.shape[3]
    token = torch.arange(size, dtype=torch.float64, device="cpu")[:, None]
    middle = (size - 1) / 2
    exponents = torch.stack([token - middle, middle - token, token + 1, size - 1 - token])
    late, early, from_start, to_end = (exponents[:, None, None] * table[:, None, None]).exp().to(v)
    log_total = (size * table).to(v)[None, :, None].expand(-1, -1, v.shape[2], -1)
    between = None
    if g is not None:
        between = _decays_between(g)
        from_start, to_end = from_start * g.cumsum(-2).exp(), to_end * between[..., -1, :, :]
        log_total = log_total + g.sum(-2)

    def scores(x: Tensor) -> Tensor:
        """⟨x_m, k_n⟩ with the decay from n to m, and 0 for n > m."""
        if between is not None and between.shape[-1] > 1:
            return ((between * k[..., None, :, :]) @ x[..., None])[..., 0].tril()
        products: Tensor = (x * late) @ (k * early).mT
        return (products if between is None else products * between[..., 0]).tril()

    keys, starts = (k * to_end).mT, []
    kept, change = (x.unbind(2) for x in _decay_in_two_terms(log_total[..., None]))
    if beta is None:
        u = v
        for n, update in enumerate((keys @ u).unbind(2)):
            starts.append(matrix)
            matrix = update.addcmul(change[n], matrix).addcmul(kept[n], matrix)
    else:
        # (I + β · scores below the diagonal) u = β · (v - k S), solved for all that is not S.
        lower = (beta * scores(k)).tril(-1).nan_to_num(0, 0, 0)
        identity = torch.eye(size, dtype=v.dtype, device=v.device)
        inverse = torch.linalg.solve_triangular(lower, identity, upper=False, unitriangular=True)
        values, reads = (
            _causal_product(inverse.tril(), beta * x).unbind(2) for x in (v, k * from_start)
        )
        written = []
        for n, key in enumerate(keys.unbind(2)):
            starts.append(matrix)
            written.append(values[n] - reads[n] @ matrix)
            matrix = (key @ written[n]).addcmul(change[n], matrix).addcmul(kept[n], matrix)
        u = torch.stack(written, 2)
    return _causal_product(scores(q), u) + (q * from_start) @ torch.stack(starts, 2), matrix


def _decays_between(g: Tensor) -> Tensor:
    """[..., m, n, ·] is exp(g_(n+1) + … + g_m): a difference of running sums would cancel."""
    token = torch.arange(g.shape[-2], device=g.device)
    is_after = token[:, None, None] > token[:, None]
    return torch.where(is_after, g[..., None, :], 0).cumsum(-3).exp()


def _decay_in_two_terms(log_decay: Tensor) -> tuple[Tensor, Tensor]:
    """λ as 1 + expm1(ln λ), which keeps a slow decay. Below ½ that would cancel, so it is 0 + λ."""
    is_slow = log_decay > -math.log(2)
    return is_slow.to(log_decay.dtype), torch.where(is_slow, log_decay.expm1(), log_decay.exp())


def _causal_product(lower: Tensor, x: Tensor) -> Tensor:
    """lower @ x, where a row of x that is not finite spoils only the rows from there on."""
    return lower @ x.nan_to_num(0, 0, 0) + (x.detach() * 0).cumsum(-2)
