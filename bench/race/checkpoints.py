"""The checkpoints that are raced, as their authors' tools save them. Each is made once."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open

from .machine import ROOT

FOLDER = Path(os.environ["RETAIN_CACHE"]) / "race-models"
TITLES = {
    "smol": "SmolLM2-135M",
    "granite": "granite-4.0-h-350m",
    "qwen": "Qwen3.5-0.8B",
    "retnet": "RetNet 1.3B",
}
#: The sizes in each published config.json. The weights are random.
SHAPES: dict[str, dict[str, Any]] = {
    "granite": {
        "model_type": "granitemoehybrid",
        "vocab_size": 100352,
        "hidden_size": 768,
        "num_hidden_layers": 32,
        "layer_types": ["attention" if i in (10, 13, 17, 27) else "mamba" for i in range(32)],
        "intermediate_size": 2048,
        "shared_intermediate_size": 2048,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "num_attention_heads": 12,
        "num_key_value_heads": 4,
        "position_embedding_type": "nope",
        "mamba_n_heads": 48,
        "mamba_d_head": 32,
        "mamba_d_state": 128,
        "mamba_n_groups": 1,
        "attention_multiplier": 0.015625,
        "embedding_multiplier": 12,
        "residual_multiplier": 0.246,
        "logits_scaling": 3,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 32768,
    },
    "qwen": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248320,
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "max_position_embeddings": 262144,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [11, 11, 10],
        },
    },
}


def made_once(path: Path, write: Callable[[Path], object]) -> Path:
    """A file or folder that is there only if `write` has finished it."""
    if not path.exists():
        print(f"Making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch) / path.name)
            (Path(scratch) / path.name).rename(path)
        os.sync()  # So that nothing is timed while it goes to the disk.
    return path


def run(*command: object) -> None:
    """Standard output is for the tables."""
    words = [str(word) for word in command]
    subprocess.run(words, check=True, stdout=sys.stderr)


def write_shape(shape: dict[str, Any], folder: Path) -> None:
    from transformers import AutoConfig, AutoModelForCausalLM  # It takes seconds.

    tokens: dict[str, Any] = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = AutoConfig.for_model(**shape, **tokens, tie_word_embeddings=True)
    model: Any = AutoModelForCausalLM
    model.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    # transformers renames the types of layer, and the peers know them as they were published.
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | shape))
    # llama.cpp's converter wants a tokenizer that it knows.
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(checkpoint("smol") / name, folder)


@cache
def checkpoint(model: str) -> Path:
    if model == "smol":
        wanted = ["*config.json", "tokenizer.json", "model.safetensors"]
        return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted))
    if model == "retnet":
        script = ROOT / "bench/random_checkpoint.py"
        return made_once(FOLDER / model, partial(run, sys.executable, script))
    return made_once(FOLDER / model, partial(write_shape, SHAPES[model]))


def layer_weights(model: str) -> int:
    """In the matrices that each token of a prompt goes through."""
    with safe_open(checkpoint(model) / "model.safetensors", "pt") as file:
        names = file.keys()
        shapes = [file.get_slice(name).get_shape() for name in names if ".layers." in name]
    return sum(math.prod(shape) for shape in shapes if len(shape) == 2)
