"""The checker's verdicts on ports with gates and the delta rule."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from gated_ports import BOTH, DELTA, EVERY, MISTAKES, chunked, draw, recurrent, right_port
from safetensors.torch import load_file, save_file
from transformers.models.kimi_linear import modeling_kimi_linear as kimi
from transformers.models.mamba2 import modeling_mamba2 as mamba2
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

RETAIN = Path(__file__).parents[2] / "build/retain"
PASSED, FAILED, CANNOT_TELL = 0, 1, 2
TYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)

pytestmark = pytest.mark.usefixtures("one_thread")


def run_check(path, *flags):
    quickly = ["--form", "chunkwise", "--backend", "cpu", "--threads", "1"]
    command = [RETAIN, "check", path, "--json", *quickly, *flags]
    return subprocess.run(command, capture_output=True, text=True)


def check(path, *flags):
    """The exit status and the diagnosis."""
    result = run_check(path, *flags)
    return result.returncode, json.loads(result.stdout).get("diagnosis")


def save(folder, case, metadata):
    save_file({name: x.contiguous() for name, x in case.items()}, folder / "case", metadata)
    return folder / "case"


def judge(folder, case, metadata):
    return check(save(folder, case, metadata))


def judge_port(folder, case, metadata, kernel, **changes):
    output, state = right_port(kernel, metadata).but(**changes)(**case)
    return judge(folder, case | {"expected": output, "expected_state": state}, metadata)


def with_state(case):
    heads, dim = case["v"].shape[1], case["q"].shape[3]
    return case | {"initial_state": torch.randn(1, heads, dim, dim) * case["v"].float().std()}


def tokens_first(case):
    return {name: x.transpose(1, 2).squeeze(-1) for name, x in case.items()}


@TYPES
@pytest.mark.parametrize("kernel", BOTH)
@pytest.mark.parametrize("family", EVERY)
def test_right_ports_pass(tmp_path, family, kernel, dtype):
    case, metadata = draw(family, dtype)
    assert judge_port(tmp_path, with_state(case), metadata, kernel) == (PASSED, None)


@TYPES
@pytest.mark.parametrize(
    ("family", "function"),
    [
        ("gdn", qwen.torch_chunk_gated_delta_rule),
        ("gdn", qwen.torch_recurrent_gated_delta_rule),
        ("kda", kimi.chunk_kimi_delta_attention),
        ("kda", kimi.recurrent_kimi_delta_attention),
    ],
)
@pytest.mark.parametrize("steepness", [1, 100])
def test_the_delta_rules_of_transformers_pass(tmp_path, family, function, dtype, steepness):
    case, metadata = draw(family, dtype)
    case = tokens_first(case | {"g": case["g"] * steepness})
    q, k = (case[name].repeat_interleave(4 // case["q"].shape[2], 2) for name in "qk")
    options = {"initial_state": None, "output_final_state": True, "use_qk_l2norm_in_kernel": True}
    output, state = function(q, k, case["v"], g=case["g"], beta=case["beta"], **options)
    case |= {"expected": output, "expected_state": state}
    assert judge(tmp_path, case, metadata | {"axes": "bthd"}) == (PASSED, None)


def test_the_scan_of_transformers_passes_but_for_the_layout_of_its_state(tmp_path):
    case, metadata = draw("mamba2", torch.float32, tokens=300)
    case, metadata, a = tokens_first(case), metadata | {"axes": "bthd"}, -torch.arange(1.0, 5)
    step = case["g"] / a
    case["expected"], state = mamba2.mamba2_chunk_scan(
        case["v"] / step[..., None], step, a, case["k"], case["q"], 256, return_final_states=True
    )
    assert judge(tmp_path, case | {"expected_state": state.mT}, metadata) == (PASSED, None)
    found = judge(tmp_path, case | {"expected_state": state}, metadata)[1]
    assert found["causes"] == ["state_layout"]


def assert_named(folder, family, kernel, dtype, *mistakes):
    case, metadata = draw(family, dtype)
    changes = {key: value for name in mistakes for key, value in MISTAKES[name][0].items()}
    status, found = judge_port(folder, with_state(case), metadata, kernel, **changes)
    assert status == FAILED, found
    assert sorted(found["causes"]) == sorted(name.split()[0] for name in mistakes), found
    assert found["cause"] == found["causes"][0]


@TYPES
@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_is_named(tmp_path, mistake, dtype):
    _, families, kernels = MISTAKES[mistake]
    for i, family in enumerate(families):
        assert_named(tmp_path, family, kernels[i % len(kernels)], dtype, mistake)


@TYPES
@pytest.mark.parametrize(
    ("family", "kernel", "one", "other"),
    [
        ("mamba2", chunked, "head_grouping", "gate_timing late"),
        ("mamba2", recurrent, "gate as a factor", "scale"),
        ("mamba2", chunked, "decay_timing between chunks", "scale"),
        ("gla", chunked, "gate through exp2", "state_dropped"),
        ("gdn", recurrent, "delta_rule before the decay", "beta on v alone"),
        ("gdn", chunked, "qk_norm missing", "head_grouping"),
        ("kda", chunked, "delta_rule with no solve", "decay_timing between chunks"),
        ("kda", recurrent, "gate_timing early", "state_layout"),
    ],
)
def test_two_mistakes_are_both_named(tmp_path, family, kernel, one, other, dtype):
    assert_named(tmp_path, family, kernel, dtype, one, other)


@pytest.mark.parametrize("family", EVERY)
@pytest.mark.parametrize(
    ("cause", "words", "kernel", "changes"),
    [
        ("rounding", "the state in bfloat16", recurrent, {"state_type": torch.bfloat16}),
        ("rounding", "exp(g) to bfloat16", recurrent, {"exp": lambda g: g.exp().bfloat16()}),
        ("gate_sum", "cancel in bfloat16", chunked, {"sum_type": torch.bfloat16}),
    ],
)
def test_a_part_in_16_bits_is_named(tmp_path, family, cause, words, kernel, changes):
    case, metadata = draw(family, torch.bfloat16, dim=32)
    if kernel is chunked:
        case["g"] *= 2
    status, found = judge_port(tmp_path, case, metadata, kernel, **changes)
    assert (status, found["causes"], found["fitted"]) == (FAILED, [cause], [])
    assert words in found["explanation"]


@pytest.mark.parametrize("saved_as", [torch.float32, torch.bfloat16], ids=str)
def test_a_rounded_copy_of_the_state_is_no_mistake(tmp_path, saved_as):
    case, metadata = draw("gla", torch.bfloat16)
    case["g"] *= 50
    state, rows = torch.zeros(1, 4, 16, 16), []
    for q, k, v, g in zip(*(case[name].float().split(1, 2) for name in "qkvg"), strict=True):
        state = g.exp().mT * state + k.mT * v
        rows.append(q @ state.bfloat16().float() / 4)
    case["expected"] = torch.cat(rows, 2).to(saved_as)
    assert judge(tmp_path, case, metadata) == (PASSED, None)


@TYPES
def test_a_pass_in_16_bits_says_what_it_cannot_rule_out(tmp_path, dtype):
    case, metadata = draw("gdn", dtype)
    case["expected"] = right_port(chunked, metadata)(**case)[0]
    notes = " ".join(json.loads(run_check(save(tmp_path, case, metadata)).stdout)["notes"])
    assert ("in 16 bits. Float32 would show that" in notes) == (dtype == torch.bfloat16)


@pytest.mark.parametrize("family", DELTA)
@pytest.mark.parametrize("kernel", BOTH)
def test_an_early_prediction_is_named_under_steep_gates(tmp_path, family, kernel):
    case, metadata = draw(family, torch.bfloat16, dim=64)
    case["g"] *= 30
    found = judge_port(tmp_path, case, metadata, kernel, predicts_before_decay=True)[1]
    assert found["causes"] == ["delta_rule"]
    assert "before its decay" in found["explanation"]


@TYPES
@pytest.mark.parametrize("words", ["D·v", "D·x", "writes Mamba-2's x"])
def test_other_uses_of_x_are_fitted(tmp_path, words, dtype):
    case, metadata = draw("mamba2", dtype)
    port, minus_a = right_port(chunked, metadata), torch.linspace(8, 2, 4)[:, None, None]
    d, x = torch.tensor([1, 0.5, -2, 1.3])[:, None, None], case["v"] * minus_a / -case["g"]
    output, factors = {
        "D·v": (port(**case)[0] + d * case["v"], d),
        "D·x": (port(**case)[0] + d * x, d * minus_a),
        "writes Mamba-2's x": (port(**case | {"v": x.to(dtype)})[0], minus_a),
    }[words]
    found = judge(tmp_path, case | {"expected": output.to(dtype)}, metadata)[1]
    assert found["causes"] == ["operands"]
    assert words in found["explanation"]
    fitted = [row["fitted"] for row in found["fitted"]]
    assert fitted == pytest.approx(factors.flatten().tolist(), rel=0.02)


@pytest.mark.parametrize("missing", ["g", "beta"])
def test_a_case_is_asked_for_the_gate_that_it_lacks(tmp_path, missing):
    case, metadata = draw("gdn", torch.float32)
    case["expected"] = right_port(recurrent, metadata)(**case)[0]
    del case[missing]
    explanation = judge(tmp_path, case, metadata)[1]["explanation"]
    assert explanation.endswith(f" as {missing}.")
    assert explanation.count("If the port has") == 1


def test_grouped_heads_on_the_other_axis_get_a_hint(tmp_path):
    case, metadata = draw("gdn", torch.float32)
    assert "--axes bthd" in run_check(save(tmp_path, tokens_first(case), metadata)).stderr
    assert "--axes bhtd" in run_check(save(tmp_path, case, metadata), "--axes", "bthd").stderr


def test_lightning_attention_is_told_how_to_state_no_rotation(tmp_path):
    case, metadata = draw("gla", torch.float32)
    log_decay = -torch.exp2(-torch.arange(2.0, 10, 2))[:, None]
    case["g"] = log_decay[..., None].expand(1, 4, 100, 1)
    case |= {"expected": right_port(recurrent, metadata)(**case)[0], "log_decay": log_decay}
    del case["g"]
    assert judge(tmp_path, case, metadata)[1]["explanation"].endswith("--rotary-dim 0.")
    assert check(tmp_path / "case", "--rotary-dim", "0") == (PASSED, None)


def test_a_short_pass_without_gates_says_that_its_state_may_be_narrow(tmp_path):
    case, _ = draw("gla", torch.bfloat16, tokens=32)
    case["g"] = torch.full((1, 4, 32, 1), -0.5)
    case["expected"] = right_port(recurrent, {}).but(state_type=torch.bfloat16)(**case)[0]
    case["log_decay"] = case.pop("g")[0, :, 0]
    report = json.loads(run_check(save(tmp_path, case, {"rotary_dim": "0"})).stdout)
    assert report["passed"]
    assert any("keeps its state in 16 bits" in note for note in report["notes"])


def test_a_transposed_final_state_is_named_beside_a_wrong_output(tmp_path):
    found = judge_port(
        tmp_path, *draw("gdn", torch.float32), chunked, shift=1, transposes_state=True
    )
    assert found[1]["causes"] == ["gate_timing", "state_layout"]


def test_a_mistake_shows_in_a_final_state_alone(tmp_path):
    case, metadata = draw("gdn", torch.float32)
    state = right_port(recurrent, metadata).but(beta_on_v_alone=True)(**case)[1]
    assert judge(tmp_path, case | {"expected_state": state}, metadata)[1]["causes"] == ["beta"]


@pytest.mark.parametrize("family", EVERY)
@pytest.mark.parametrize(("steepest", "cause"), [(-1e4, "gate_sum"), (-torch.inf, "overflow")])
def test_running_sums_fail_after_one_steep_gate(tmp_path, family, steepest, cause):
    case, metadata = draw(family, torch.float32)
    case["g"][:, :, 40] = steepest
    assert judge_port(tmp_path, case, metadata, recurrent) == (PASSED, None)
    assert judge_port(tmp_path, case, metadata, chunked)[1]["causes"] == [cause]


def test_sums_that_cancel_in_an_order_of_their_own(tmp_path):
    case, metadata = draw("gla", torch.float32)
    case["g"][:, :, 40] = -1e4
    backwards = case["g"].flip(2).cumsum(2).flip(2)
    jittered = case["g"].clone()
    jittered[:, :, 41:64] = -((backwards - 1e4) + 1e4).diff(dim=2)[:, :, 41:64]
    found = judge_port(tmp_path, case, metadata, recurrent, gate=lambda _: jittered)[1]
    assert found["causes"] == ["gate_sum"]


@pytest.mark.parametrize("family", EVERY)
@pytest.mark.parametrize("mistake", ["factorises", "multiplies_mask"])
def test_the_exponential_of_a_running_sum_overflows(tmp_path, family, mistake):
    case, metadata = draw(family, torch.float32)
    case["g"][:, 1, 50:] -= 8
    assert judge_port(tmp_path, case, metadata, chunked) == (PASSED, None)
    found = judge_port(tmp_path, case, metadata, chunked, **{mistake: True})[1]
    assert (found["causes"], found["first"]["head"]) == (["overflow"], 1)
    found = judge_port(tmp_path, case, metadata, chunked, shift=1, **{mistake: True})[1]
    assert found["causes"] == ["gate_timing", "overflow"]


@TYPES
def test_each_heads_factor_on_the_gate_is_fitted(tmp_path, dtype):
    factors = torch.tensor([0.3, 1, 1.7, 5])
    changes = {"gate": lambda g: g * factors[:, None, None], "scale_factor": 0.7}
    found = judge_port(tmp_path, *draw("mamba2", dtype), chunked, **changes)[1]
    assert found["causes"] == ["gate", "scale"]
    assert [row["stated"] for row in found["fitted"]] == [1] * 5
    assert [row["fitted"] for row in found["fitted"]] == pytest.approx(
        [*factors.tolist(), 0.7], rel=0.02
    )


@pytest.mark.parametrize("family", DELTA)
def test_a_case_that_forgets_its_norm_is_told_so(tmp_path, family):
    case, metadata = draw(family, torch.float32, dim=64)
    output = right_port(recurrent, metadata)(**case)[0]
    status, found = judge(tmp_path, case | {"expected": output}, {})
    assert (status, found["causes"]) == (FAILED, ["qk_norm"])
    assert check(tmp_path / "case", "--qk-norm", "l2") == (PASSED, None)
    status, found = judge_port(tmp_path, case, {}, recurrent)
    assert status == CANNOT_TELL
    assert "set qk_norm to l2" in found["explanation"]


def test_gates_that_do_nothing_prove_nothing(tmp_path):
    case, metadata = draw("gla", torch.float32)
    status, found = judge_port(tmp_path, case | {"g": case["g"] * 0}, metadata, recurrent)
    assert status == CANNOT_TELL
    assert "ignores the gate" in found["explanation"]


def test_noise_gets_no_cause(tmp_path):
    case, metadata = draw("kda", torch.bfloat16)
    output = right_port(chunked, metadata)(**case)[0]
    for wrong in output * (1 + 0.2 * torch.randn_like(output)), output.flip(2):
        status, found = judge(tmp_path, case | {"expected": wrong}, metadata)
        assert (status, found["causes"], found["fitted"]) == (FAILED, [], [])


def test_every_format_of_file_is_checked_and_applied(tmp_path):
    case, metadata = draw("gdn", torch.float32)
    output, state = right_port(recurrent, metadata)(**case)
    case, metadata = tokens_first(case | {"expected": output}), metadata | {"axes": "bthd"}
    np.savez(tmp_path / "case.npz", **case, **metadata)
    torch.save(case | metadata, tmp_path / "case.pt")
    for name in "case.npz", "case.pt":
        assert check(tmp_path / name) == (PASSED, None)
        subprocess.run(
            [RETAIN, "apply", tmp_path / name, "-o", tmp_path / f"{name}.out"], check=True
        )
        results = load_file(tmp_path / f"{name}.out")
        torch.testing.assert_close(results["output"], case["expected"])
        torch.testing.assert_close(results["final_state"], state)
