"""Writes and reads a model directory in retain's own dialect (docs/formats/model.md)."""

import json
import math
from dataclasses import asdict, fields
from pathlib import Path

import safetensors.torch
import torch

from model import Config, RetNet, Tables

UNITS_PER_RADIAN = 2.0**64 / math.tau


def save(model: RetNet, begin_token: int, folder: Path) -> None:
    """Weights go in bfloat16, theta in units of 2^-64 turns and ln(lambda) in float64."""
    tensors = {name: weight.to(torch.bfloat16) for name, weight in model.state_dict().items()}
    tables = model.tables
    units = [[round(theta * UNITS_PER_RADIAN) for theta in head] for head in tables.theta.tolist()]
    for layer in range(model.config.num_hidden_layers):
        tensors[f"layers.{layer}.mixer.theta"] = torch.tensor(units, dtype=torch.uint64)
        tensors[f"layers.{layer}.mixer.log_decay"] = tables.log_decay.clone()
        if tables.alibi_slopes is not None:
            tensors[f"layers.{layer}.mixer.alibi_slopes"] = tables.alibi_slopes.clone()
    # Not save_file, which makes a file that only its owner can read.
    (folder / "model.safetensors").write_bytes(safetensors.torch.save(tensors))
    config = {
        "model_type": "retain",
        "format_version": 2 if model.config.mixer == "attention" else 1,
        **asdict(model.config),
        "pair_layout": "interleaved",
        "tie_word_embeddings": True,
        "bos_token_id": begin_token,
    }
    if tables.alibi_slopes is not None:
        config["alibi"] = True
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def load(folder: Path) -> RetNet:
    """Reads what `save` wrote, as a float32 model ready for inference."""
    stored = json.loads((folder / "config.json").read_text())
    config = Config(**{key.name: stored[key.name] for key in fields(Config) if key.name in stored})
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    theta = tensors["layers.0.mixer.theta"].to(torch.float64) / UNITS_PER_RADIAN
    slopes = tensors.get("layers.0.mixer.alibi_slopes")
    model = RetNet(config, Tables(theta, tensors["layers.0.mixer.log_decay"], slopes))
    model.load_state_dict({name: t for name, t in tensors.items() if name.endswith(".weight")})
    return model.eval()
