"""Writes random bfloat16 weights in the shape of RetNet 1.3B, with the bundled tokenizer."""

import argparse
import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

TOKENIZER = Path(__file__).resolve().parents[1] / "models/austen/tokenizer.json"
VOCABULARY, WIDTH, LAYERS, HEADS, INNER = 32000, 2048, 24, 8, 2816
LAYER_SHAPES = {
    "attn_norm": (WIDTH,),
    "attn.q_proj": (WIDTH, WIDTH),
    "attn.k_proj": (WIDTH, WIDTH),
    "attn.v_proj": (2 * WIDTH, WIDTH),
    "attn.g_proj": (2 * WIDTH, WIDTH),
    "attn.g_norm_swish_gate": (2 * WIDTH // HEADS,),
    "attn.o_proj": (WIDTH, 2 * WIDTH),
    "mlp_norm": (WIDTH,),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new directory, in FLA's layout")
    folder = parser.parse_args().folder
    folder.mkdir()
    shapes: dict[str, tuple[int, ...]] = {
        "model.embeddings": (VOCABULARY, WIDTH),
        "model.norm": (WIDTH,),
        "lm_head": (VOCABULARY, WIDTH),
    }
    for layer in range(LAYERS):
        shapes |= {f"model.layers.{layer}.{name}": dims for name, dims in LAYER_SHAPES.items()}
    torch.manual_seed(0)
    noise = (torch.randn(VOCABULARY * WIDTH) * 0.02).bfloat16()

    def weight(dims: tuple[int, ...]) -> torch.Tensor:
        if len(dims) == 1:
            return torch.ones(dims, dtype=torch.bfloat16)
        return noise[: dims[0] * dims[1]].view(dims).clone()

    tensors = {f"{name}.weight": weight(dims) for name, dims in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "retnet",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_heads": HEADS,
        "expand_k": 1,
        "expand_v": 2,
        "intermediate_size": INNER,
        "tie_word_embeddings": False,
        "bos_token_id": 0,
        "eos_token_id": None,
    }
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(TOKENIZER, folder)


if __name__ == "__main__":
    main()
