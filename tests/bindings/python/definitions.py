"""The two operators as the paper writes them, in float64, and inputs for them."""

import numpy as np

import retain

SPEC = retain.Spec.xpos_retention(4, 16, 24, kv_heads=2)


def draw(spec=SPEC, streams=2, tokens=70, seed=0):
    random = np.random.default_rng(seed)
    sizes = (
        (spec.heads, spec.key_dim),
        (spec.kv_heads, spec.key_dim),
        (spec.kv_heads, spec.value_dim),
    )
    return [random.standard_normal((streams, h, tokens, d), np.float32) for h, d in sizes]


def wide(x):
    return x.astype(float) if isinstance(x, np.ndarray) else x.cpu().double().numpy()


def scores(spec, q, k):
    """Against every key, the later ones too, with the distance from each."""
    q, k = wide(q), wide(k).repeat(spec.heads // spec.kv_heads, 1)
    t = np.arange(q.shape[2])
    turn = np.exp(1j * t[:, None] * spec.theta[:, None])
    q, k = ((x[..., 0::2] + 1j * x[..., 1::2]) * turn for x in (q, k))
    distance = t[:, None] - t
    decay = np.exp(distance.clip(0)[..., None] * spec.log_decay[:, None, None])
    return spec.scale * np.einsum("bhmi,bhni,hmni->bhmn", q, k.conj(), decay).real, distance


def retention(q, k, v, spec=SPEC):
    score, distance = scores(spec, q, k)
    return (score * (distance >= 0)) @ wide(v).repeat(spec.heads // spec.kv_heads, 1)


def attention(q, k, v, spec=SPEC, window=np.inf, slopes=0.0):
    score, distance = scores(spec, q, k)
    weights = np.exp(score - np.reshape(slopes, (-1, 1, 1)) * distance)
    weights *= (distance >= 0) & (distance < window)
    weights /= weights.sum(-1, keepdims=True)
    return weights @ wide(v).repeat(spec.heads // spec.kv_heads, 1)


def error(ours, truth):
    return np.linalg.norm(wide(ours) - wide(truth)) / np.linalg.norm(wide(truth))


def tokens_of(arrays, first, last=None):
    return [x[..., first:last, :] for x in arrays]
