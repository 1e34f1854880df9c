"""Writes the golden checkpoints of the installed major version of transformers into a folder.

Run it once with version 4 and once with version 5. Their fingerprints are pinned in
tests/runtime/state_file_test.cpp, so a checkpoint that is there already stays as it is.
"""

import sys
from pathlib import Path

import torch
import transformers
from decoders import SIZES, random_model, their_logits, write_config
from safetensors.torch import save_file

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
# By name: the version that saves it, the type of its weights, and its keys.
CHECKPOINTS = {
    "llama_biases_llama3": (
        5,
        torch.float32,
        {"attention_bias": True, "mlp_bias": True, "rope_scaling": LLAMA3, "rope_theta": 500.0},
    ),
    "mistral_window": (4, torch.float16, {"sliding_window": 9, "head_dim": 10}),
    "qwen2_yarn": (
        4,
        torch.bfloat16,
        {
            "use_sliding_window": True,
            "sliding_window": 7,
            "max_window_layers": 1,
            "max_position_embeddings": 512,
            "rope_scaling": YARN,
        },
    ),
    "qwen3_tied": (
        5,
        torch.bfloat16,
        {"head_dim": 8, "tie_word_embeddings": True, "rope_theta": 1e6, "eos_token_id": [3, 4]},
    ),
}


def main(parent):
    for name, (version, dtype, keys) in CHECKPOINTS.items():
        folder = parent / name
        if folder.exists() or not transformers.__version__.startswith(f"{version}."):
            continue
        torch.manual_seed(0)
        model_type = name.split("_")[0]
        write_config(folder, SIZES | {"model_type": model_type, "num_key_value_heads": 2} | keys)
        model = random_model(folder, dtype)
        ids = torch.randint(SIZES["vocab_size"], (40,))
        expected = {"input_ids": ids, "logits": their_logits(model, ids)}
        source = {"source": f"transformers {transformers.__version__}"}
        save_file(expected, folder / "expected.safetensors", source)
        model.to(dtype).save_pretrained(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
