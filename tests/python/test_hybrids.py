"""The options of FLA's hybrids that no checkpoint saved by FLA has, held to plain PyTorch."""

import json

import pytest
import torch
from conftest import ROOT
from safetensors.torch import load_file, save_file
from torch.nn import functional

SAVED = ROOT / "tests/data/golden/models/fla_hybrid_attention"
CONFIG = json.loads((SAVED / "config.json").read_text())
WIDTH = CONFIG["hidden_size"]


def turn(x, base):
    pairs = x.shape[-1] // 2
    theta = base ** -(torch.arange(pairs, dtype=torch.float64) / pairs)
    angle = torch.arange(x.shape[1])[:, None] * theta
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angle)
    return torch.cat([turned.real, turned.imag], -1)


def fla_logits(weights, groups, ids):
    def linear(name, x):
        return functional.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def norm(name, x):
        return functional.rms_norm(x, x.shape[-1:], weights[f"{name}.weight"], CONFIG["norm_eps"])

    def project(name, x, heads, kv_heads):
        for part, count in zip("qkv", (heads, kv_heads, kv_heads), strict=True):
            split = linear(f"{name}.{part}_proj", x).unflatten(-1, (count, -1)).transpose(0, 1)
            yield split.repeat_interleave(heads // count, 0)

    def attention(name, x, group):
        heads, base = group["num_heads"], group.get("rope_theta", 1e4)
        q, k, v = project(name, x, heads, group.get("num_kv_heads", heads))
        sees = (distance >= 0) & (distance < group.get("window_size", len(ids)))
        mixed = functional.scaled_dot_product_attention(turn(q, base), turn(k, base), v, sees)
        return mixed.transpose(0, 1).flatten(1)

    def retention(name, x):
        heads = CONFIG["num_heads"]
        q, k, v = project(name, x, heads, heads)
        gamma = 1 - torch.exp2(-5 - torch.arange(heads, dtype=torch.float64))
        decay = (gamma[:, None, None] ** distance).tril()
        mixed = (turn(q, 1e4) @ turn(k, 1e4).mT * decay) @ v / q.shape[-1] ** 0.5
        normed = norm(f"{name}.g_norm_swish_gate", mixed).transpose(0, 1).flatten(1)
        return functional.silu(linear(f"{name}.g_proj", x)) * normed

    distance = torch.arange(len(ids))[:, None] - torch.arange(len(ids))
    weights = {name: weight.double() for name, weight in weights.items()}
    x = weights["model.embeddings.weight"][ids]
    for layer in range(CONFIG["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        group = next((group for group in groups if layer in group["layers"]), None)
        h = norm(f"{at}.attn_norm", x)
        y = attention(f"{at}.attn", h, group) if group else retention(f"{at}.attn", h)
        x = x + linear(f"{at}.attn.o_proj", y)
        h = norm(f"{at}.mlp_norm", x)
        y = functional.silu(linear(f"{at}.mlp.gate_proj", h)) * linear(f"{at}.mlp.up_proj", h)
        x = x + linear(f"{at}.mlp.down_proj", y)
    return linear("lm_head", norm("model.norm", x))


def with_random_attention(groups):
    weights = load_file(SAVED / "model.safetensors")
    for group in groups:
        heads = group["num_heads"]
        shared = WIDTH // heads * group.get("num_kv_heads", heads)
        for layer in group["layers"]:
            at = f"model.layers.{layer}.attn."
            weights = {name: w for name, w in weights.items() if not name.startswith(at)}
            for part, rows in {"q": WIDTH, "k": shared, "v": shared, "o": WIDTH}.items():
                weights[f"{at}{part}_proj.weight"] = torch.randn(rows, WIDTH) / 4
                if group.get("qkv_bias") and part != "o":
                    weights[f"{at}{part}_proj.bias"] = torch.randn(rows)
    return weights


def peak_error(actual, expected):
    return (actual - expected).abs().max() / expected.abs().max()


def test_the_pytorch_model_gives_flas_own_logits():
    saved = load_file(SAVED / "expected.safetensors")
    groups = [{key: value for key, value in CONFIG["attn"].items() if value is not None}]
    logits = fla_logits(load_file(SAVED / "model.safetensors"), groups, saved["input_ids"].ravel())
    assert peak_error(logits, saved["logits"]) < 1e-5


@pytest.mark.parametrize(
    "groups",
    [
        [{"layers": [1], "num_heads": 8, "num_kv_heads": 1, "qkv_bias": True, "window_size": 7}],
        [
            {"layers": [1], "num_heads": 1, "rope_theta": 500000, "window_size": 65},
            {"layers": [0], "num_heads": 4, "num_kv_heads": 2, "rope_theta": 50, "qkv_bias": True},
        ],
    ],
)
def test_a_hybrid_and_its_converted_file_have_pytorchs_logits(tool, tmp_path, groups):
    torch.manual_seed(0)
    weights, ids = with_random_attention(groups), torch.randint(CONFIG["vocab_size"], (300,))
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG | {"attn": groups}))
    save_file(weights, folder / "model.safetensors")
    save_file({"input_ids": ids}, tmp_path / "ids")
    tool("run", "convert", "--model", folder, "--weights", "f32", "-o", tmp_path / "converted")
    for model in (folder, tmp_path / "converted"):
        tool(
            "run",
            "score",
            "--model",
            model,
            "--ids",
            tmp_path / "ids",
            "--logits",
            tmp_path / "out",
        )
        logits = load_file(tmp_path / "out")["logits"]
        assert peak_error(logits, fla_logits(weights, groups, ids)) < 1e-4
