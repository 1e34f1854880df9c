"""The checker as a PyTorch user meets it."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

ROOT = Path(__file__).parents[2]
B, H, T, D = 2, 3, 96, 16


@pytest.fixture
def diagnose():
    def run(*arguments):
        command = [ROOT / "tools/run", "check", *map(str, arguments), "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)

    return run


def inputs():
    torch.manual_seed(0)
    return [torch.randn(B, H, T, D) for _ in range(3)]


def encode(x, sign, base=512, dtype=torch.float32):
    """The textbook xPos: rotate, and multiply by a power of ζ that grows with the position."""
    t, pairs = torch.arange(T)[:, None], torch.arange(0, D, 2) / D
    phase = torch.polar(torch.tensor(1.0), t * 10000.0**-pairs)
    turned = torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * phase)
    factor = ((pairs + 0.4) / 1.4) ** (sign * t / base)
    return (turned.to(dtype) * factor[..., None].to(dtype)).flatten(-2)


def decay_mask():
    gamma, t = 1 - 2.0 ** (-5 - torch.arange(H)), torch.arange(T)
    return (gamma[:, None, None] ** (t[:, None] - t)).tril()


def retention(q, k, v, base=512, dtype=torch.float32):
    scores = encode(q, 1, base, dtype) @ encode(k, -1, base, dtype).mT
    return (scores * (decay_mask() / D**0.5).to(dtype)) @ v.to(dtype)


def save(folder, q, k, v, expected):
    tensors = {"q": q, "k": k, "v": v, "expected": expected.float()}
    save_file({name: x.contiguous() for name, x in tensors.items()}, folder / "case")
    return folder / "case"


def test_numpy_files_in_either_order_of_axes(tool, tmp_path):
    q, k, v = inputs()
    arrays = {"q": q, "k": k, "v": v, "expected": retention(q, k, v)}
    np.savez_compressed(tmp_path / "case", **arrays, scale=0.25, layout="interleaved")
    assert "pass  expected.output" in tool("run", "check", tmp_path / "case.npz")
    (tmp_path / "npy").mkdir()
    for name, x in arrays.items():
        np.save(tmp_path / "npy" / name, x.transpose(1, 2).double().numpy())
    assert "pass  expected.output" in tool("run", "check", tmp_path / "npy", "--axes", "bthd")


@pytest.mark.parametrize(
    ("base", "dtype", "cause"),
    [
        (512, torch.bfloat16, "rounding"),
        (512, torch.float16, "rounding"),
        (1, torch.float32, "overflow"),
        (8, torch.float16, "overflow"),
    ],
)
def test_real_rounding_and_overflow(diagnose, tmp_path, base, dtype, cause):
    q, k, v = inputs()
    case = save(tmp_path, q, k, v, retention(q, k, v, base, dtype))
    assert diagnose(case, "--scale-base", base)["diagnosis"]["cause"] == cause


def test_a_state_kept_in_sixteen_bits(diagnose, tmp_path):
    q, k, v = inputs()
    queries, keys = encode(q, 0), encode(k, 0)
    state, outputs = torch.zeros(B, H, D, D), []
    for t in range(T):
        state = (
            decay_mask()[:, 1, 0, None, None] * state + keys[:, :, t, :, None] * v[:, :, t, None]
        )
        state = state.bfloat16().float()
        outputs.append(queries[:, :, t, None] @ state / D**0.5)
    found = diagnose(save(tmp_path, q, k, v, torch.cat(outputs, 2)), "--preset", "retnet")
    assert "keeps the state in bfloat16" in found["diagnosis"]["explanation"]


def test_a_chunkwise_normaliser(diagnose, tmp_path):
    q, k, v = inputs()
    chunk, mask = 24, decay_mask()
    queries, keys = encode(q, 0), encode(k, 0) / D**0.5
    scores = queries @ keys.mT * mask
    sums, outputs = mask[:, :chunk].sum(-1, keepdim=True), scores @ v
    for first in range(0, T, chunk):
        span = slice(first, first + chunk)
        state = keys[:, :, :first].mT @ (mask[:, first - 1, :first, None] * v[:, :, :first])
        carried = state.abs().sum(-2, keepdim=True).amax(-1, keepdim=True) / sums[:, -1:]
        inner = scores[:, :, span, span].abs().sum(-1, keepdim=True) / sums.sqrt()
        outputs[:, :, span] /= sums.sqrt() * torch.maximum(inner, carried).clamp(min=1)
    found = diagnose(save(tmp_path, q, k, v, outputs), "--preset", "retnet")
    assert "chunkwise form does, in chunks of 24" in found["diagnosis"]["explanation"]
