"""Tiny random checkpoints that transformers itself saves, in version 4 or 5, and their logits."""

import json
import subprocess
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

RETAIN = Path(__file__).parents[2] / "build/retain"
SIZES = {
    "vocab_size": 67,
    "hidden_size": 24,
    "intermediate_size": 37,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def write_config(folder, keys):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(keys))


def random_model(folder, dtype=torch.float32):
    """What transformers makes of the folder's config.json, with no norm at 1 and no bias at 0. It
    computes in float32, and its weights are numbers that `dtype` holds."""
    config = AutoConfig.from_pretrained(folder)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, weight in model.eval().requires_grad_(False).named_parameters():
        noise = torch.randn_like(weight)
        if name.endswith("norm.weight"):
            drawn = torch.exp(noise.sign() * (0.1 + noise.abs() / 4))
        elif name.endswith("bias"):
            drawn = noise.sign() * (0.1 + noise.abs() / 2)
        else:
            drawn = noise / weight.shape[1] ** 0.5
        weight.copy_(drawn.to(dtype))
    return model


def their_logits(model, ids):
    return model(ids[None], use_cache=False).logits[0]


def retain(*arguments, text=None):
    command = [RETAIN, *map(str, arguments)]
    result = subprocess.run(command, input=text and text.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def our_logits(model, ids, scratch):
    save_file({"input_ids": ids}, scratch / "ids")
    retain("score", "--model", model, "--ids", scratch / "ids", "--logits", scratch / "logits")
    return load_file(scratch / "logits")["logits"]


def peak_error(actual, expected):
    return float((actual - expected).abs().max() / expected.abs().max())
