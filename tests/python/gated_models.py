"""Tiny random checkpoints of the gated dialects, and transformers' logits for them in float64.

Run it to write the golden ones into a folder. Their fingerprints are pinned in
tests/runtime/state_file_test.cpp, so a checkpoint that is there already stays as it is.
"""

import copy
import sys
from pathlib import Path

import torch
import transformers
from decoders import write_config
from safetensors.torch import load_file, save_file
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

VOCABULARY = 67
COMMON = {"vocab_size": VOCABULARY, "hidden_size": 24, "num_hidden_layers": 2}
ATTENTION = {"num_attention_heads": 4, "intermediate_size": 21}
# Only the sizes, so that all else is at its default.
PLAIN = {
    "mamba2": COMMON | {"num_heads": 8, "head_dim": 6, "state_size": 10},
    "granitemoehybrid": COMMON
    | ATTENTION
    | {
        "num_local_experts": 0,
        "shared_intermediate_size": 19,
        "mamba_n_heads": 12,
        "mamba_d_state": 10,
        "layer_types": ["mamba", "attention"],
    },
    "falcon_h1": COMMON
    | ATTENTION
    | {"num_key_value_heads": 2, "mamba_d_ssm": 36, "mamba_n_heads": 12, "mamba_d_state": 10},
    "qwen3_5_text": COMMON
    | ATTENTION
    | {
        "num_hidden_layers": 4,
        "head_dim": 16,
        "linear_key_head_dim": 6,
        "linear_value_head_dim": 5,
    },
}
MAMBA = {
    "mamba_n_groups": 3,
    "mamba_d_conv": 3,
    "mamba_conv_bias": False,
    "mamba_proj_bias": True,
    "time_step_limit": [0.3, 0.9],
}
DECODER = {
    "hidden_act": "gelu",
    "rms_norm_eps": 0.01,
    "tie_word_embeddings": True,
    "attention_bias": True,
    "num_key_value_heads": 1,
    "rope_theta": 300.0,
    "max_position_embeddings": 512,
}
# Every option, off its default.
UNUSUAL = {
    "mamba2": {
        "expand": 1,
        "num_heads": 12,
        "head_dim": 2,
        "n_groups": 3,
        "conv_kernel": 3,
        "use_bias": True,
        "use_conv_bias": False,
        "hidden_act": "gelu",
        "layer_norm_epsilon": 0.01,
        "time_step_limit": [0.3, 0.9],
        "tie_word_embeddings": True,
        "residual_in_fp32": False,
        "chunk_size": 8,
    },
    "granitemoehybrid": DECODER
    | MAMBA
    | {
        "mamba_expand": 1,
        "mamba_d_head": 2,
        "head_dim": 8,
        "position_embedding_type": "rope",
        "embedding_multiplier": 3,
        "attention_multiplier": 0.6,
        "residual_multiplier": 0.7,
        "logits_scaling": 2.5,
    },
    "falcon_h1": DECODER
    | MAMBA
    | {
        "mamba_d_ssm": None,
        "mamba_expand": 1,
        "head_dim": 8,
        "mamba_rms_norm": True,
        "mamba_norm_before_gate": False,
        "projectors_bias": True,
        "mlp_bias": True,
        "embedding_multiplier": 3.0,
        "lm_head_multiplier": 0.4,
        "attention_in_multiplier": 1.3,
        "attention_out_multiplier": 0.8,
        "key_multiplier": 0.6,
        "ssm_in_multiplier": 1.2,
        "ssm_out_multiplier": 0.7,
        "ssm_multipliers": [0.5, 1.4, 0.75, 1.6, 0.9],
        "mlp_multipliers": [1.5, 0.55],
    },
    "qwen3_5_text": DECODER
    | {
        "num_hidden_layers": 2,
        "full_attention_interval": 2,
        "partial_rotary_factor": 0.5,
        "linear_conv_kernel_dim": 3,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
    },
}
VISION = {
    "depth": 1,
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_heads": 1,
    "patch_size": 2,
    "out_hidden_size": 24,
    "num_position_embeddings": 4,
}


class InFloat64(TorchFunctionMode):
    """transformers asks for float32 in its norms, gates, scans and softmax, whatever it gets."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widened(value):
            return torch.float64 if value is torch.float32 else value

        if function is torch.Tensor.float:
            return args[0].double()
        result = function(*map(widened, args), **{k: widened(v) for k, v in (kwargs or {}).items()})
        assert getattr(result, "dtype", None) is not torch.float32, function
        return result


def keys_of(model_type, *changes):
    keys = PLAIN[model_type] | {"model_type": model_type}
    for change in changes:
        keys |= change
    return keys


def with_vision(text):
    tied = text.get("tie_word_embeddings", False)
    outer = {"model_type": "qwen3_5", "vision_config": VISION, "tie_word_embeddings": tied}
    return outer | {"text_config": text}


def draw(name, weight):
    noise = torch.randn_like(weight)
    if name.endswith("A_log"):
        return noise - 1.5  # From heads that forget at once to some that keep a hundred tokens.
    if weight.ndim == 1:  # Away from both 0 and 1.
        return noise.sign() * (0.3 + noise.abs() / 4) + name.endswith("weight")
    return noise / weight[0].numel() ** 0.5


def random_gated_model(folder, keys, dtype=torch.float32):
    """Saves it, in numbers that `dtype` holds."""
    write_config(folder, keys)
    config = AutoConfig.from_pretrained(folder)
    kind = AutoModelForImageTextToText if "vision_config" in keys else AutoModelForCausalLM
    model = kind.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.copy_(draw(name, weight).to(dtype))
    copy.deepcopy(model).to(dtype).save_pretrained(folder)
    if "vision_config" in keys:  # The published files have prediction heads too.
        tensors = load_file(folder / "model.safetensors")
        for name in ["fc", "embed_tokens", "layers.0.mlp.up_proj"]:
            tensors[f"mtp.{name}.weight"] = torch.randn(2, 3)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return model.double()


def exact_logits(model, ids):
    with InFloat64():
        return model(ids[None], use_cache=False).logits[0]


GOLDEN = {
    "mamba2_groups": keys_of("mamba2", UNUSUAL["mamba2"], {"use_conv_bias": True}),
    "granitemoehybrid_nope": keys_of(
        "granitemoehybrid",
        UNUSUAL["granitemoehybrid"],
        {"position_embedding_type": "nope", "time_step_limit": [0.0, float("inf")]},
    ),
    "falcon_h1_multipliers": keys_of("falcon_h1", UNUSUAL["falcon_h1"]),
    "qwen3_5_vision": with_vision(keys_of("qwen3_5_text", UNUSUAL["qwen3_5_text"])),
}

if __name__ == "__main__":
    for name, keys in GOLDEN.items():
        if (folder := Path(sys.argv[1], name)).exists():
            continue
        torch.manual_seed(0)
        model = random_gated_model(folder, keys, torch.bfloat16)
        ids = torch.randint(VOCABULARY, (40,))
        expected = {"input_ids": ids, "logits": exact_logits(model, ids).float()}
        source = {"source": f"transformers {transformers.__version__}, in float64"}
        save_file(expected, folder / "expected.safetensors", source)
