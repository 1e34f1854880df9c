"""Models of 1.3B random weights, for retain and for llama.cpp. Each is made once, and cached."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from .machine import RETAIN, ROOT

FOLDER = Path(os.environ["RETAIN_CACHE"]) / "race-models"
#: ggml's types that take as many bits as ours: 4.5 and 8.5 a weight.
GGML_TYPES = {"q4": gguf.GGMLQuantizationType.Q4_0, "q8": gguf.GGMLQuantizationType.Q8_0}
#: With 32 key/value heads, this Llama has 1.36B weights to RetNet's 1.35B.
VOCABULARY, WIDTH, LAYERS, HEADS, INNER = 32000, 2048, 24, 32, 5632


def retnet_file(weights: str) -> Path:
    """In the shape of fla-hub's RetNet 1.3B, as `retain convert` writes it."""
    paths = {name: FOLDER / f"retnet-{name}.safetensors" for name in GGML_TYPES}
    if not paths[weights].exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            source = Path(scratch) / "checkpoint"
            subprocess.check_call([sys.executable, ROOT / "bench/random_checkpoint.py", source])
            for name, path in paths.items():
                convert = [RETAIN, "convert", "--model", source, "-o", path, "--weights", name]
                subprocess.check_call([str(word) for word in convert], stdout=sys.stderr)
    return paths[weights]


def llama_file(weights: str, kv_heads: int = HEADS) -> Path:
    """With every matrix of one type, as `llama-quantize --pure` leaves it."""
    path = FOLDER / f"llama-{weights}-{kv_heads}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".unfinished")
        write_llama(unfinished, GGML_TYPES[weights], kv_heads)
        unfinished.rename(path)
    return path


def write_llama(path: Path, kind: gguf.GGMLQuantizationType, kv_heads: int) -> None:
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(65536)
    out.add_embedding_length(WIDTH)
    out.add_block_count(LAYERS)
    out.add_feed_forward_length(INNER)
    out.add_head_count(HEADS)
    out.add_head_count_kv(kv_heads)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_rope_dimension_count(WIDTH // HEADS)
    out.add_vocab_size(VOCABULARY)
    out.add_tokenizer_model("no_vocab")

    noise = np.random.default_rng(0).standard_normal((VOCABULARY, WIDTH), dtype=np.float32) * 0.02
    blocks = gguf.quantize(noise, kind).reshape(-1)

    def add_matrix(name: str, outputs: int, inputs: int) -> None:
        size = outputs * inputs * blocks.size // noise.size
        out.add_tensor(f"{name}.weight", blocks[:size].reshape(outputs, -1), raw_dtype=kind)

    def add_norm(name: str) -> None:
        out.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))

    add_matrix("token_embd", VOCABULARY, WIDTH)
    for layer in (f"blk.{i}" for i in range(LAYERS)):
        add_norm(f"{layer}.attn_norm")
        add_matrix(f"{layer}.attn_q", WIDTH, WIDTH)
        add_matrix(f"{layer}.attn_k", WIDTH // HEADS * kv_heads, WIDTH)
        add_matrix(f"{layer}.attn_v", WIDTH // HEADS * kv_heads, WIDTH)
        add_matrix(f"{layer}.attn_output", WIDTH, WIDTH)
        add_norm(f"{layer}.ffn_norm")
        add_matrix(f"{layer}.ffn_gate", INNER, WIDTH)
        add_matrix(f"{layer}.ffn_up", INNER, WIDTH)
        add_matrix(f"{layer}.ffn_down", WIDTH, INNER)
    add_norm("output_norm")
    add_matrix("output", VOCABULARY, WIDTH)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
