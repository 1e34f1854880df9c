import json
from functools import partial

import numpy as np
import pytest
import torch
from definitions import SPEC, attention, draw, retention

import retain

RETNET = retain.Spec.retnet(4, 16, 16)
OP = retain.Retention(SPEC)


def check(function, op=SPEC, **options):
    return retain.check(function, op, **{"tokens": 70} | options)


def torch_port(q, k, v, late=0):
    heads, tokens, dim = q.shape[1:]
    t = torch.arange(tokens)
    angle = t[:, None] * 10000.0 ** -(torch.arange(0, dim, 2) / dim)

    def rotate(x):
        a, b = x[..., 0::2], x[..., 1::2]
        return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)

    gamma = 1 - 2.0 ** (-5 - torch.arange(heads))
    decay = (gamma[:, None, None] ** (t[:, None] - t + late)).tril()
    return ((rotate(q) @ rotate(k).mT * decay / dim**0.5) @ v.float()).to(q.dtype)


def test_a_right_function_passes():
    report = check(retention)
    assert report and report.passed and report.diagnosis is None
    assert [c.status for c in report.checks if c.name == "expected.output"] == ["pass"]
    assert json.loads(report.json())["passed"] and "<svg" in report.html()
    assert check(attention, retain.Attention(SPEC))
    assert retain.check(retain.Retention(retain.Spec.xpos_retention(4, 64, 64)))


@pytest.mark.parametrize("dtype", ["float32", torch.bfloat16])
def test_a_torch_function_gets_tensors(dtype):
    assert check(torch_port, RETNET, dtype=dtype)
    report = check(lambda q, k, v: torch_port(q, k, v, late=1), RETNET, dtype=dtype)
    assert not report
    assert report.diagnosis.cause == "decay_timing"
    assert "Cause: decay_timing" in str(report)


@pytest.mark.parametrize(
    ("meant", "cause"),
    [
        (SPEC.replace(layout="half"), "pair_layout"),
        (SPEC.replace(scale=1), "scale"),
        (retain.Attention(SPEC), "operator"),
    ],
)
def test_the_mistake_is_named(meant, cause):
    assert check(retention, meant).diagnosis.cause == cause


def test_the_first_wrong_token_is_found_and_inputs_may_be_overwritten():
    def wrong(q, k, v):
        out = retention(q, k, v)
        out[1, 2, 33:] += 1
        q[:] = 0
        return out

    assert check(wrong).diagnosis.first == (1, 2, 33)
    assert "not finite" in str(check(lambda q, k, v: retention(q, k, v) * np.nan))


def test_states_axes_and_own_inputs():
    def resume(q, k, v, matrix):
        state = retain.State(OP, 2)
        state.assign(matrix, 1000)
        return OP(q, k, v, state), state.matrix()

    def tokens_first(*inputs):
        return retention(*(x.swapaxes(1, 2) for x in inputs)).swapaxes(1, 2)

    report = check(resume, initial_state=True, position=1000)
    assert report and "pass  expected.state" in str(report)
    forgetful = check(lambda q, k, v, matrix: retention(q, k, v), initial_state=True)
    assert forgetful.diagnosis.cause == "state_dropped"
    assert check(tokens_first, axes="bthd")
    assert "3 streams" in check(retention, inputs=draw(streams=3)).subject


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"function": 3}, TypeError, "function must be callable"),
        ({"op": "retnet"}, TypeError, "op must be"),
        ({"function": lambda q, k, v: None}, TypeError, "output must be an array"),
        ({"function": lambda q, k, v: q}, retain.Error, r"output is \[2, 4, 70, 16\]"),
        ({"function": lambda q, k, v: (retention(q, k, v), q)}, retain.Error, "final state is"),
        ({"function": lambda q, k, v: 1 / 0}, ZeroDivisionError, "division"),
        ({"inputs": draw()[::-1]}, retain.Error, "q is"),
        ({"dtype": "float64"}, retain.Error, "dtype must be"),
        ({"tokens": 0}, retain.Error, "tokens must be at least 1"),
    ],
)
def test_wrong_arguments_are_named(arguments, kind, message):
    with pytest.raises(kind, match=message):
        check(**{"function": retention} | arguments)


def delta_net(q, k, v, g, beta, state=0, *, exp=np.exp, normalises=False):
    """[B, T, H, D], with a gate for each head or for each channel."""
    if normalises:
        q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6) for x in (q, k))
    q, k = (x.repeat(v.shape[2] // x.shape[2], 2) for x in (q, k))
    g, outputs = g.reshape(*beta.shape, -1), []
    for t in range(q.shape[1]):
        state = exp(g[:, t, ..., None]) * state
        u = beta[:, t, :, None] * (v[:, t] - (k[:, t, ..., None] * state).sum(-2))
        state = state + k[:, t, ..., None] * u[..., None, :]
        outputs.append((q[:, t, ..., None] * state).sum(-2) / q.shape[3] ** 0.5)
    return np.stack(outputs, 1), state


@pytest.mark.parametrize("gate", ["head", "channel"])
def test_a_function_with_gates(gate):
    spec = retain.Spec.gated(4, 16, 8, gate=gate, delta_rule=True, qk_heads=2)
    normalising = partial(delta_net, normalises=True)
    assert check(retain.Retention(spec), spec)
    assert check(delta_net, spec, axes="bthd", initial_state=True)
    assert check(normalising, spec, axes="bthd", qk_norm="l2")
    report = check(partial(delta_net, exp=np.exp2), spec, axes="bthd", qk_norm="l2")
    assert report.diagnosis.causes == ("qk_norm", "gate")


def test_gates_of_ones_own():
    spec = retain.Spec.gated(2, 8, 8, gate="head", delta_rule=True)
    random = np.random.default_rng(0)
    g, beta = -random.random((1, 30, 2)) / 4, 2 * random.random((1, 30, 2))
    q, k, v = random.standard_normal((3, 1, 30, 2, 8))
    right, options = partial(delta_net, normalises=True), {"axes": "bthd", "qk_norm": "l2"}
    assert "30 tokens" in check(right, spec, g=g, **options).subject
    assert check(right, spec, inputs=(q, k, v), g=g, beta=beta, **options)
    slow = partial(right, exp=lambda g: np.exp(g / 16))
    report = check(slow, spec, inputs=(q, k, v, g, beta), **options)
    assert report.diagnosis.fitted["g_factor[1]"] == pytest.approx((1, 1 / 16), rel=1e-4)
    assert "g_factor[1]" in repr(report)
    with pytest.raises(retain.Error, match=r"g is .* at \[0, 0, 0\].*give log\(g\)"):
        check(right, spec, g=np.exp(g), **options)
    with pytest.raises(retain.Error, match="there is beta, but op has no use"):
        check(right, beta=beta)
