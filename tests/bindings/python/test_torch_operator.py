import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

import retain
from retain import Spec
from retain.torch import State, retention

STEEP = np.array([[-0.01], [-0.7], [-30], [-np.inf]])
SPECS = {
    "xpos": Spec.xpos_retention(4, 8, 6, kv_heads=2),
    "half": Spec.xpos_retention(2, 12, 6, layout="half", rotary_dim=8, scale=0.7),
    "brisk": Spec.retnet(2, 8, 6).replace(log_decay=[[-1.9], [0]]),
    "steep": Spec.retnet(4, 8, 6).replace(log_decay=STEEP),
    "mamba": Spec.gated(4, 8, 6, qk_heads=2),
    "gla": Spec.gated(2, 8, 6, gate="channel"),
    "delta": Spec.xpos_retention(2, 8, 6, delta_rule=True),
    "gated delta": Spec.xpos_retention(4, 8, 6, qk_heads=1, gate="head", delta_rule=True),
    "steep delta": Spec.retnet(4, 8, 6, gate="head", delta_rule=True).replace(log_decay=STEEP),
    "kda": Spec.xpos_retention(2, 8, 6, layout="half", gate="channel", delta_rule=True),
}
each_spec = pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def draw(spec, tokens, dtype=torch.float32, streams=2):
    def normal(heads, channels):
        return torch.randn(streams, heads, tokens, channels)

    inputs = {
        "q": normal(spec.qk_heads, spec.key_dim),
        "k": functional.normalize(normal(min(spec.qk_heads, spec.kv_heads), spec.key_dim), dim=-1),
        "v": normal(spec.kv_heads, spec.value_dim),
    }
    if spec.gate != "none":
        channels = [spec.key_dim] * (spec.gate == "channel")
        inputs["g"] = -0.01 - 0.1 * torch.rand(streams, spec.heads, tokens, *channels)
    if spec.delta_rule:
        inputs["beta"] = 0.1 + 1.8 * torch.rand(streams, spec.heads, tokens)
    return {name: x.to(dtype) for name, x in inputs.items()}


def cut(inputs, first, last=None):
    return {name: x[:, :, first:last] for name, x in inputs.items()}


def check(spec, position=0, **options):
    def function(q, k, v, *rest):
        names = ["g"] * (spec.gate != "none") + ["beta"] * spec.delta_rule
        gates = dict(zip(names, rest, strict=False))
        out, state = retention(q, k, v, spec, State(rest[-1], position), **gates)
        return out, state.matrix

    report = retain.check(
        function, spec, library="torch", initial_state=True, position=position, **options
    )
    assert report.passed, report


def test_the_package_alone_does_not_import_pytorch():
    code = "import sys, retain; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@each_spec
@pytest.mark.parametrize("position", [0, 2**63 + 12345])
def test_the_checker_passes_it(spec, position):
    check(spec, position, tokens=150)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_checker_passes_it_in_16_bits(dtype):
    check(SPECS["gated delta"], dtype=dtype, tokens=70)


@pytest.mark.parametrize("name", ["mamba", "gla", "gated delta", "kda"])
@pytest.mark.parametrize("closed", [-1e4, -math.inf])
def test_a_closed_gate_costs_no_precision_and_has_finite_gradients(name, closed):
    spec = SPECS[name]
    inputs = draw(spec, 100)
    inputs["g"][:, :, [9, 12, 13, 63, 64, 90]] = closed
    check(spec, g=inputs["g"])
    out, state = retention(spec=spec, **{n: x.requires_grad_() for n, x in inputs.items()})
    for gradient in torch.autograd.grad(out.sum() + state.matrix.sum(), [*inputs.values()]):
        assert gradient.isfinite().all()


@each_spec
def test_gradcheck_holds_through_a_carried_state(spec):
    inputs = draw(spec, 90, torch.float64, streams=1)
    inputs["theta"] = torch.tensor(spec.theta) + 0.1
    inputs["log_decay"] = torch.tensor(spec.log_decay).clamp(min=-40) - 0.01
    matrix = torch.randn(1, spec.heads, spec.key_dim, spec.value_dim, dtype=torch.float64)

    def function(matrix, *values):
        given = dict(zip(inputs, values, strict=True))
        tables = {name: given.pop(name) for name in ("theta", "log_decay")}
        head, state = retention(spec=spec, state=State(matrix), **cut(given, 0, 20), **tables)
        tail, state = retention(spec=spec, state=state, **cut(given, 20), **tables)
        return head, tail, state.matrix

    arguments = [x.requires_grad_() for x in (matrix, *inputs.values())]
    assert torch.autograd.gradcheck(function, arguments, fast_mode=True, atol=1e-8, rtol=1e-5)


@each_spec
def test_a_carried_state_goes_on_where_it_stood(spec):
    inputs, state, pieces = draw(spec, 140, torch.float64), State(position=2**40), []
    whole, final = retention(spec=spec, state=state, **inputs)
    for first, last in ((0, 1), (1, 1), (1, 70), (70, 140)):
        out, state = retention(spec=spec, state=state.detach(), **cut(inputs, first, last))
        pieces.append(out)
    torch.testing.assert_close(torch.cat(pieces, 2), whole, rtol=0, atol=1e-11)
    torch.testing.assert_close(state.matrix, final.matrix, rtol=0, atol=1e-11)
    assert state.position == 2**40 + 140


def test_training_theta_far_into_a_stream_is_as_at_its_start():
    spec = SPECS["xpos"]
    inputs = draw(spec, 60)

    def second_batch(position):
        theta = torch.tensor(spec.theta, dtype=torch.float32, requires_grad=True)
        _, state = retention(spec=spec, state=State(position=position), theta=theta, **inputs)
        theta.data += 1e-3
        out, _ = retention(spec=spec, state=state.detach(), theta=theta, **inputs)
        return out, *torch.autograd.grad(out.square().sum(), theta)

    for far, near in zip(second_batch(10**15), second_batch(0), strict=True):
        assert (far - near).norm() < 1e-5 * near.norm()


@each_spec
@pytest.mark.parametrize("value", [math.nan, math.inf, 1e30])
def test_no_later_token_touches_an_earlier_output(spec, value):
    inputs = draw(spec, 100)
    expected, _ = retention(spec=spec, **inputs)
    for name in inputs if math.isnan(value) else "qkv":
        spoiled = inputs[name].clone()
        spoiled[:, :, 41:44] = value
        out, _ = retention(spec=spec, **inputs | {name: spoiled})
        assert torch.equal(out[:, :, :41], expected[:, :, :41]), name
        assert not math.isnan(value) or out[:, :, 41].isnan().all(), name


def test_a_slow_decay_is_not_rounded_to_a_factor():
    spec, zeros = Spec(1, 32, 32, theta=0, log_decay=-9e-7), torch.zeros(1, 1, 1, 32)
    matrix = torch.randn(1, 1, 32, 32)
    _, state = retention(zeros, zeros, zeros, spec, State(matrix))
    assert torch.equal(state.matrix, (matrix.double() * math.exp(-9e-7)).float())
    assert not torch.equal(state.matrix, matrix * math.exp(-9e-7))


def test_autocast_narrows_no_sum():
    spec = SPECS["gated delta"]
    inputs = draw(spec, 70, torch.bfloat16)
    expected, state = retention(spec=spec, **inputs)
    with torch.autocast("cpu"):
        out, cast = retention(spec=spec, **inputs)
    assert (out.dtype, cast.matrix.dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(out, expected) and torch.equal(cast.matrix, state.matrix)


@pytest.mark.parametrize("name", ["xpos", "gated delta", "kda"])
def test_the_backward_pass_keeps_memory_linear_in_length(name):
    def kept(tokens):
        sizes = []
        inputs = {n: x.requires_grad_() for n, x in draw(SPECS[name], tokens).items()}
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
            retention(spec=SPECS[name], **inputs)
        return sum(sizes)

    assert kept(1024) < 4.1 * kept(256)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": torch.zeros(2, 4, 5, 8)}, r"k is \[2, 4, 5, 8\], but must be \[2, 1, 5, 8\]"),
        ({"g": None}, "needs g"),
        ({"g": torch.full((2, 4, 5), 0.9)}, "g holds 0.9, but must be from -inf to 0"),
        ({"beta": torch.full((2, 4, 5), 3.0)}, "beta holds 3"),
        ({"spec": SPECS["gated delta"].replace(delta_rule=False)}, "no use for beta"),
        ({"log_decay": torch.ones(4, 4)}, "must be at most 0"),
        ({"theta": torch.ones(3)}, "must broadcast"),
        ({"state": State(torch.zeros(1, 4, 8, 6))}, "the state's matrix is"),
        ({"state": State(position=-1)}, "position must be at least 0"),
    ],
)
def test_wrong_input_is_refused_by_name(change, message):
    spec = SPECS["gated delta"]
    with pytest.raises(retain.Error, match=message):
        retention(**{"spec": spec} | draw(spec, 5) | change)
