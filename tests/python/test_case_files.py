"""What a case file says is used or refused, in each format."""

import numpy as np
import ports
import pytest
import torch
from safetensors.torch import load_file, save_file

PORT = ports.Port(ports.parallel, log_gamma=ports.retnet)
RETNET = {"preset": "retnet"}


@pytest.fixture
def case():
    torch.manual_seed(0)
    return {name: torch.randn(1, 4, 40, 16) for name in "qkv"}


def result_of(case, **changes):
    return PORT.but(**changes)(case["q"], case["k"], case["v"])


def save(path, tensors, metadata=RETNET):
    save_file({name: x.contiguous() for name, x in tensors.items()}, path, metadata)
    return path


def test_a_result_named_output_is_judged(tool, tmp_path, case):
    right = save(tmp_path / "right", case | {"output": result_of(case)})
    assert "pass  expected.output" in tool("run", "check", right)
    wrong = save(tmp_path / "wrong", case | {"output": result_of(case, half=True)})
    tool("run", "check", wrong, status=1)


@pytest.mark.parametrize("command", [["check"], ["apply", "-o", "-"]])
def test_unknown_names_are_refused(tool, tmp_path, case, command):
    path = save(tmp_path / "tensor", case | {"gamma": torch.ones(4)})
    assert "tensor gamma has no meaning" in tool("run", *command, path, status=2)
    path = save(tmp_path / "key", case, {"causal": "false"})
    assert "key causal has no meaning" in tool("run", *command, path, status=2)
    torch.save(case | {"scale": torch.nn.Identity()}, tmp_path / "object.pt")
    assert "scale is '(a Python object)'" in tool("run", *command, tmp_path / "object.pt", status=2)


RATES = [-0.5, -0.25, -0.125, -0.0625]


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    ("scale", "log_decay"),
    [
        (np.float64(0.5), -0.125),
        (np.float32(0.5), RATES),
        (np.float16(0.5), [[rate] for rate in RATES]),
        (np.int64(2), np.array(RATES, ">f4")[:, None]),
        (np.array(0.5), np.asfortranarray(np.tile(RATES, (8, 1)).T)),
        (2, tuple(np.array(RATES))),
        (torch.tensor(0.5), torch.tensor(RATES)),
    ],
)
def test_numbers_in_a_pytorch_file_are_used(tool, tmp_path, case, scale, log_decay, protocol):
    rates = torch.tensor(np.ravel(np.asarray(log_decay, float))).float()
    rates = rates.expand(4) if len(rates) == 1 else rates.view(4, -1)[:, 0]
    expected = result_of(case, scale_factor=4 * float(scale), log_gamma=lambda _: rates)
    settings = {"expected": expected, "scale": scale, "log_decay": log_decay, "block": None}
    torch.save(case | settings, tmp_path / "case.pt", pickle_protocol=protocol)
    assert "pass  expected.output" in tool("run", "check", tmp_path / "case.pt")


def test_the_axes_of_a_case_are_used(tool, tmp_path):
    """With as many heads as tokens, the shapes do not give the order away."""
    torch.manual_seed(0)
    case = {name: torch.randn(1, 8, 8, 16) for name in "qkv"}
    case["expected"] = result_of(case)
    swapped = {name: x.transpose(1, 2) for name, x in case.items()}
    path = save(tmp_path / "case", swapped, RETNET | {"axes": "bthd"})
    tool("run", "check", path)
    tool("run", "apply", path, "-o", tmp_path / "out")
    torch.testing.assert_close(load_file(tmp_path / "out")["output"], swapped["expected"])
    tool("run", "check", save(tmp_path / "plain", case), "--expected", tmp_path / "out")
    path = save(tmp_path / "odd", case, {"axes": "tbhd"})
    assert "axes is 'tbhd'" in tool("run", "check", path, status=2)


def test_apply_goes_on_from_where_its_state_stands(tool, tmp_path, case):
    outputs, state = [], []
    for first, last in (0, 13), (13, 30), (30, 40):
        part = save(tmp_path / "part", {name: x[:, :, first:last] for name, x in case.items()})
        tool("run", "apply", part, "-o", tmp_path / f"to{last}", *state)
        outputs.append(load_file(tmp_path / f"to{last}")["output"])
        state = ["--initial-state", tmp_path / f"to{last}"]
    torch.testing.assert_close(torch.cat(outputs, 2), result_of(case), rtol=0, atol=1e-4)

    again = ["run", "apply", part, "-o", tmp_path / "again", "--initial-state"]
    assert "stands at position 40" in tool(*again, state[1], "--position", 0, status=2)
    unplaced = save(tmp_path / "unplaced", load_file(tmp_path / "to30"), None)
    assert "give that with --position" in tool(*again, unplaced, status=2)
    tool(*again, unplaced, "--position", 30)
    assert torch.equal(load_file(tmp_path / "again")["output"], outputs[2])


@pytest.mark.parametrize("name", "qkv")
def test_apply_says_where_a_nan_is(tool, tmp_path, case, name):
    case[name][0, 2, 17, 5] = torch.nan
    apply = ["run", "apply", tmp_path / "case", "-o", tmp_path / "out"]
    save(tmp_path / "case", case)
    assert f"{name} is nan at [0, 2, 17, 5]" in tool(*apply, status=2)
    save(tmp_path / "case", {key: x.transpose(1, 2) for key, x in case.items()}, {"axes": "bthd"})
    assert f"{name} is nan at [0, 17, 2, 5]" in tool(*apply, status=2)
    assert not (tmp_path / "out").exists()


def test_apply_says_where_it_overflows(tool, tmp_path, case):
    path = save(tmp_path / "case", {name: x * 1e15 for name, x in case.items()})
    assert "overflow float32" in tool("run", "apply", path, "-o", tmp_path / "out", status=2)
