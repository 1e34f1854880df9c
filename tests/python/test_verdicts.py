"""The checker's verdicts: no right port fails, and no wrong one passes."""

import json
import shutil
import subprocess
from pathlib import Path

import ports
import pytest
import torch
from ports import Port
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
RETAIN = ROOT / "build/retain"
PASSED, FAILED, CANNOT_TELL = 0, 1, 2
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

pytestmark = pytest.mark.usefixtures("one_thread")

RETENTION = Port(ports.parallel, log_gamma=ports.retnet)
ATTENTION = Port(ports.flash)
# A right port of each, and what its case says.
OPERATORS = {
    "retnet": (RETENTION, {"preset": "retnet"}),
    "plain retnet": (RETENTION.but(rotates=False), {"preset": "retnet", "rotary_dim": "0"}),
    "xpos retention": (RETENTION.but(scale_base=512), {}),
    "steep xpos": (RETENTION.but(scale_base=0.5), {"scale_base": "0.5"}),
    "rope": (ATTENTION, {"op": "attention", "preset": "rope"}),
    "plain attention": (
        ATTENTION.but(rotates=False),
        {"op": "attention", "preset": "rope", "rotary_dim": "0"},
    ),
    "xpos window": (
        ATTENTION.but(scale_base=512, window=24),
        {"op": "attention", "mask": "window", "block": "24"},
    ),
    "alibi": (ATTENTION.but(rotates=False, alibi=1), {"op": "attention", "preset": "alibi"}),
}

RIGHT = {
    "parallel": ("retnet", {}),
    "narrow rotation": ("xpos retention", {"rotates_in_float32": False}),
    "chunkwise": ("xpos retention", {"kernel": ports.chunkwise}),
    "recurrent": ("retnet", {"kernel": ports.recurrent}),
    "float64": ("plain retnet", {"kernel": ports.exact}),
    "PyTorch's flash": ("plain attention", {}),
    "PyTorch's flash in a window": ("xpos window", {}),
    "PyTorch's math": ("rope", {"kernel": ports.math}),
    "eager": ("rope", {"kernel": ports.eager, "rotates_in_float32": False}),
    "eager with a bias": ("alibi", {"kernel": ports.eager}),
}

# Each name starts with the cause.
WRONG = {
    "pair_layout": ("retnet", {"half": True}),
    "pair_layout in attention": ("xpos window", {"half": True}),
    "rotation missing": ("rope", {"rotates": False}),
    "rotation reversed": ("retnet", {"direction": -1}),
    "position restarts": ("retnet", {"period": 32}),
    "position of q": ("rope", {"query_shift": 1}),
    "theta": ("rope", {"base": 5e4}),
    "gamma missing in half": ("plain retnet", {"log_gamma": lambda h: ports.retnet(h) * (h < 2)}),
    "gamma shifted": ("retnet", {"log_gamma": lambda h: ports.retnet(h + 1)}),
    "scale of retention": ("retnet", {"scale_factor": 1.05}),
    "scale of attention": ("plain attention", {"scale_factor": 1.2}),
    "zeta missing": ("xpos retention", {"scale_base": torch.inf}),
    "zeta inverted": ("xpos window", {"scale_base": -512}),
    "scale_base": ("xpos retention", {"scale_base": 1024}),
    "decay_timing": ("retnet", {"extra_steps": 1}),
    "state_dropped": ("retnet", {"carries": False}),
    "normaliser": ("retnet", {"normalises": True}),
    "convention of Llama": ("xpos window", {"half": True, "scale_base": torch.inf}),
    "head_grouping": ("rope", {"deals_heads": True}),
    "mask leaks": ("plain attention", {"lookahead": 1}),
    "mask leaks in retention": ("retnet", {"lookahead": 1}),
    "mask one too wide": ("xpos window", {"window": 25}),
    "keep": ("xpos window", {"keep": 4}),
    "alibi": ("alibi", {"alibi": 0}),
    "rounding of phases": ("rope", {"phase_type": torch.bfloat16}),
    "overflow": ("steep xpos", {}),
    "operator": ("retnet", {"kernel": ports.eager}),
}


def channel_outlier(query, key):
    def change(q, k, v):
        q[..., 0] += query
        k[..., 0] = key
        return q, k, v

    return change


def token_outliers(q, k, v):
    k[:, :, 0] *= 8
    v[:, :, 40] *= 100
    v[:, 0] *= 10
    return q, k, v


INPUTS = {
    "normal": lambda q, k, v: (q, k, v),
    "small": lambda q, k, v: (q / 30, k / 30, v / 30),
    "large": lambda q, k, v: (3 * q, 3 * k, 10 * v),
    "outlying channel": channel_outlier(20, 100),
    "outlying tokens": token_outliers,
}


def draw(inputs, dtype, shape=(1, 4, 72, 16), groups=2, seed=0):
    torch.manual_seed(seed)
    q, k, v = (torch.randn(shape) for _ in range(3))
    return [x.to(TYPES[dtype]) for x in inputs(q, k[:, :groups], v[:, :groups])]


def may_hide(operator, dtype, inputs):
    """Whether one channel drowns the others, or a softmax is too flat for 16 bits."""
    is_attention = OPERATORS[operator][1].get("op") == "attention"
    if inputs == "outlying channel":
        return is_attention or dtype == "bf16"
    return inputs == "small" and is_attention and dtype != "f32"


def judge(folder, operator, changes, tensors, **results):
    """The exit status and the report."""
    port, metadata = OPERATORS[operator]
    case = dict(zip("qkv", tensors, strict=True), expected=port.but(**changes)(*tensors)) | results
    save_file({name: x.contiguous() for name, x in case.items()}, folder / "case", metadata)
    quickly = ["--form", "chunkwise", "--backend", "cpu", "--threads", "1"]
    result = subprocess.run(
        [RETAIN, "check", folder / "case", "--json", *quickly], capture_output=True
    )
    report = json.loads(result.stdout)
    assert report["passed"] == (result.returncode == PASSED)
    assert report["checks"][0]["name"] == "expected.output"
    if result.returncode == CANNOT_TELL:
        assert " would tell" in result.stderr.decode()
    return result.returncode, report


@pytest.mark.parametrize("half", [False, True], ids=["interleaved", "half"])
@pytest.mark.parametrize("op", ["retention", "attention"])
def test_a_port_without_zeta_is_told_the_flags_that_pass_it(tmp_path, op, half):
    port = {"retention": RETENTION, "attention": ATTENTION}[op].but(half=half)
    q, k, v = draw(INPUTS["normal"], "f32")
    case = {"q": q, "k": k, "v": v, "expected": port(q, k, v)}
    save_file({name: x.contiguous() for name, x in case.items()}, tmp_path / "case", {"op": op})
    command = [RETAIN, "check", tmp_path / "case", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True).stdout)
    advice = report["diagnosis"]["explanation"].partition(" is meant, give ")[2]
    flags = advice.removesuffix(".").split()
    assert flags, report["diagnosis"]
    assert subprocess.run(command + flags, capture_output=True).returncode == PASSED


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", RIGHT)
def test_no_right_port_fails(tmp_path, name, dtype, inputs):
    status, report = judge(tmp_path, *RIGHT[name], draw(INPUTS[inputs], dtype))
    allowed = (PASSED, CANNOT_TELL) if may_hide(RIGHT[name][0], dtype, inputs) else (PASSED,)
    assert status in allowed, report["diagnosis"]


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", WRONG)
def test_no_wrong_port_passes(tmp_path, name, dtype, inputs):
    status, report = judge(tmp_path, *WRONG[name], draw(INPUTS[inputs], dtype))
    assert status != PASSED
    found = report["diagnosis"]
    causes = name.split()[:1]
    if may_hide(WRONG[name][0], dtype, inputs):
        # Of Llama's two differences, only the pairs may show.
        assert found["causes"] in ([], causes, ["pair_layout"] if "Llama" in name else []), found
    else:
        assert (status, found["causes"]) == (FAILED, causes), found


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("dtype", TYPES)
def test_a_final_state_is_judged_too(tmp_path, dtype, inputs):
    tensors = draw(INPUTS[inputs], dtype)
    state = RETENTION.final_state(*tensors)
    assert judge(tmp_path, "retnet", {}, tensors, expected_state=state)[0] != FAILED
    status, report = judge(tmp_path, "retnet", {}, tensors, expected_state=state.mT)
    assert (status, report["diagnosis"]["causes"]) == (FAILED, ["state_layout"])


@pytest.mark.parametrize("distinct", [1, 2, 5])
@pytest.mark.parametrize("dtype", TYPES)
def test_repeated_tokens_round_alike_and_fail_no_right_port(tmp_path, dtype, distinct):
    tensors = [x[:, :, torch.arange(72) % distinct] for x in draw(INPUTS["normal"], dtype)]
    for name in "parallel", "eager with a bias":
        assert judge(tmp_path, *RIGHT[name], tensors)[0] != FAILED


def test_noise_does_not_pass_where_scores_are_huge(tmp_path):
    tensors = draw(channel_outlier(40, 150), "bf16", (1, 4, 200, 64), 4)
    noise = torch.randn_like(tensors[0])
    assert judge(tmp_path, "plain attention", {}, tensors, expected=noise)[0] != PASSED


def test_a_leak_does_not_pass_where_scores_are_huge(tmp_path):
    tensors = draw(channel_outlier(20, 100), "bf16", (1, 4, 200, 64), 4)
    assert judge(tmp_path, "plain attention", {"lookahead": 1}, tensors)[0] != PASSED


def test_a_scale_shows_in_sharp_attention(tmp_path):
    tensors = draw(lambda q, k, v: (3 * q, 3 * k, v), "bf16", (1, 4, 200, 64), 4)
    assert judge(tmp_path, "plain attention", {}, tensors)[0] == PASSED
    status, report = judge(tmp_path, "plain attention", {"scale_factor": 1.2}, tensors)
    assert (status, report["diagnosis"]["cause"]) == (FAILED, "scale")


def test_a_missing_decay_shows_in_the_slowest_heads(tmp_path):
    tensors = draw(INPUTS["normal"], "f16", (1, 16, 200, 64), 16)
    assert judge(tmp_path, "plain retnet", {}, tensors)[0] == PASSED
    mistake = {"log_gamma": lambda head: ports.retnet(head) * (head < 8)}
    status, report = judge(tmp_path, "plain retnet", mistake, tensors)
    assert (status, report["diagnosis"]["cause"]) == (FAILED, "gamma")
    assert report["diagnosis"]["first"]["head"] >= 8


def test_one_head_that_hides_its_decay_is_not_vouched_for(tmp_path):
    q, k, v = draw(INPUTS["normal"], "bf16", groups=4)
    q[:, 1, 1:] = 0
    status, report = judge(tmp_path, "plain retnet", {}, (q, k, v))
    assert status == CANNOT_TELL
    assert "no decay in head 1" in report["diagnosis"]["explanation"]


@pytest.mark.parametrize(("tokens", "status"), [(24, CANNOT_TELL), (25, PASSED)])
def test_a_window_must_hide_a_key(tmp_path, tokens, status):
    tensors = draw(INPUTS["normal"], "f32", (1, 4, tokens, 16))
    assert judge(tmp_path, "xpos window", {}, tensors)[0] == status


def test_two_mistakes_are_both_named(tmp_path):
    tensors = draw(INPUTS["normal"], "f32")
    found = judge(tmp_path, "retnet", {"half": True, "extra_steps": 1}, tensors)[1]["diagnosis"]
    assert found["causes"] == ["pair_layout", "decay_timing"]
    assert found["cause"] == "pair_layout"


def lightning(head):
    """ALiBi's slopes, which shrink with the layer's depth."""
    return -(2.0 ** (-2 * (head + 1))) * (1 - 3 / 11 + 1e-5)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("operator", "changes", "causes"),
    [
        ("plain retnet", {}, ["gamma"]),
        ("plain retnet", {"scale_factor": 4}, ["gamma", "scale"]),
        ("retnet", {"rotates": False, "scale_factor": 4}, ["rotation", "gamma", "scale"]),
        ("retnet", {"extra_steps": 1}, ["decay_timing", "gamma"]),
        ("retnet", {"carries": False, "scale_factor": 3}, ["state_dropped", "gamma", "scale"]),
        ("retnet", {"base": 777, "scale_factor": 0.6}, ["theta", "gamma", "scale"]),
    ],
)
def test_the_decay_of_lightning_attention_is_fitted(tmp_path, operator, changes, causes, dtype):
    tensors = draw(INPUTS["normal"], dtype)
    found = judge(tmp_path, operator, changes | {"log_gamma": lightning}, tensors)[1]["diagnosis"]
    assert found["causes"] == causes
    table = {row["name"]: (row["stated"], row["fitted"]) for row in found["fitted"]}
    for head in torch.arange(4):
        gammas = ports.retnet(head).exp().item(), lightning(head).exp().item()
        assert table[f"gamma[{head}]"] == pytest.approx(
            gammas, abs=1e-5 if dtype == "f32" else 2e-3
        )


@pytest.mark.parametrize("operator", ["retnet", "rope"])
@pytest.mark.parametrize(("changes", "first"), [({"direction": 0.25}, 0.25), ({"base": 3e4}, 1)])
def test_theta_is_fitted(tmp_path, operator, changes, first):
    found = judge(tmp_path, operator, changes, draw(INPUTS["normal"], "f32"))[1]["diagnosis"]
    assert found["causes"] == ["theta"]
    theta = first * changes.get("base", 1e4) ** -(torch.arange(8) / 8)
    assert [row["fitted"] for row in found["fitted"]] == pytest.approx(theta.tolist(), rel=1e-3)


def test_a_model_of_zeros_proves_nothing(tool, tmp_path):
    shutil.copytree(ROOT / "models/austen", tmp_path / "model")
    weights = tmp_path / "model/model.safetensors"
    tensors = {name: x * ("embed" not in name) for name, x in load_file(weights).items()}
    weights.unlink()
    save_file(tensors, weights)
    assert "prove nothing" in tool("run", "check", "--model", weights.parent, status=CANNOT_TELL)


@pytest.mark.parametrize("tokens", [3, 8])
@pytest.mark.parametrize("mistake", ["zeta missing", "gamma missing in half"])
def test_a_sequence_too_short_to_show_a_decay_does_not_pass(tmp_path, mistake, tokens):
    torch.manual_seed(0)
    tensors = [torch.randn(1, 4, tokens, 32).bfloat16() for _ in range(3)]
    assert judge(tmp_path, *WRONG[mistake], tensors)[0] != PASSED
    assert judge(tmp_path, WRONG[mistake][0], {}, tensors)[0] != FAILED
