import json

import converted
import pytest
import torch
from safetensors.torch import load_file, save_file


def test_small_weights_cost_little_on_persuasion(tool, tmp_path):
    tool("train/austen", tmp_path)
    result = json.loads(
        tool("../bench/quantised-perplexity", tmp_path / "persuasion.txt", "--json")
    )
    assert result["q8"] <= 1.003 * result["f32"]
    assert result["q4"] <= 1.03 * result["f32"]
    plain = min(result["plain rounding"], result["plain rounding, layers only"])
    assert result["q4"] < result["q4, not calibrated"] < plain


@pytest.mark.parametrize("weights", ["f32", "bf16", "q8", "q4"])
def test_another_reader_finds_the_same_weights_in_a_file(tool, tmp_path, weights):
    small, wide, ids, out = (tmp_path / name for name in ("small", "wide", "ids", "out"))
    tool("run", "convert", "--weights", weights, "-o", small)
    tool("run", "convert", "--model", small, "--weights", "f32", "-o", wide)
    tokens = torch.arange(100) * 7
    save_file({"input_ids": tokens}, ids)
    tool("run", "score", "--model", wide, "--ids", ids, "--logits", out)
    expected = converted.load(small)(tokens[None])[0]
    assert (load_file(out)["logits"] - expected).abs().max() < 1e-4 * expected.max()
