"""Llama, Mistral, Qwen2 and Qwen3, held to transformers on tiny random checkpoints."""

import json
import math
import random

import pytest
import torch
import transformers
from decoders import (
    SIZES,
    our_logits,
    peak_error,
    random_model,
    retain,
    their_logits,
    write_config,
)
from safetensors.torch import load_file, save_file

TOLERANCE = 2e-5
TOKENS = 150
FULL, SLIDING = "full_attention", "sliding_attention"
MISSING = object()

QWEN_WINDOWS = {
    "unused_window": {"sliding_window": 5, "max_window_layers": 0},
    "null_window": {"use_sliding_window": True, "sliding_window": None, "max_window_layers": 0},
    "late_window": {"use_sliding_window": True, "sliding_window": 33, "max_window_layers": 1},
    "layer_types": {
        "use_sliding_window": True,
        "sliding_window": 6,
        "max_window_layers": 0,
        "layer_types": [SLIDING, FULL],
    },
}
MASKS = {
    "llama": {"plain": {}, "unused_window": {"sliding_window": 5}},
    "mistral": {
        "null_window": {"sliding_window": None},
        "window": {"sliding_window": 17},
        "layer_types": {"sliding_window": 2, "layer_types": [FULL, SLIDING], "head_dim": 8},
    },
    "qwen2": QWEN_WINDOWS,
    "qwen3": QWEN_WINDOWS,
}
ORIGINAL = "original_max_position_embeddings"
SCALINGS = {
    "none": None,
    "linear": {"type": "linear", "factor": 3.0},
    "llama3": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.5,
        "high_freq_factor": 6.0,
        ORIGINAL: 128,
    },
    "yarn": {"type": "yarn", "factor": 4.0},
    "yarn_mscale": {
        "rope_type": "yarn",
        "factor": 5.0,
        "mscale": 2.0,
        "mscale_all_dim": 0.5,
        "beta_fast": 8.0,
        "beta_slow": 2.0,
        "truncate": False,
        ORIGINAL: 100,
    },
    "yarn_gain": {"rope_type": "yarn", "factor": 2.0, "attention_factor": 0.8, ORIGINAL: 128},
}
if not transformers.__version__.startswith("4."):
    SCALINGS["proportional"] = {"rope_type": "proportional", "partial_rotary_factor": 0.7}
# Each case draws one value of each. A class that has no such option must not be moved by it.
OPTIONS = {
    "num_key_value_heads": [1, 2, 4],
    "head_dim": [MISSING, 10, 32],
    "attention_bias": [MISSING, True],
    "mlp_bias": [MISSING, True],
    "tie_word_embeddings": [MISSING, True],
    "hidden_act": [MISSING, "gelu", "gelu_pytorch_tanh", "relu2"],
    "rms_norm_eps": [MISSING, 0.01],
    "rope_theta": [MISSING, 300.0, 1e6],
    "max_position_embeddings": [MISSING, 256],
}


def assert_runs_as(model, path, scratch, tokens=TOKENS, tolerance=TOLERANCE):
    ids = torch.randint(SIZES["vocab_size"], (tokens,))
    assert peak_error(our_logits(path, ids, scratch), their_logits(model, ids)) < tolerance


def tiny(folder, model_type, **keys):
    torch.manual_seed(0)
    write_config(folder, SIZES | {"model_type": model_type, "num_key_value_heads": 2} | keys)
    return random_model(folder)


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize(
    ("family", "mask"), [(name, mask) for name in MASKS for mask in MASKS[name]]
)
def test_logits_as_saved_as_written_by_hand_and_converted(tmp_path, family, mask, scaling):
    draw = random.Random(f"{family} {mask} {scaling}")
    torch.manual_seed(draw.getrandbits(32))
    drawn = {key: draw.choice(values) for key, values in OPTIONS.items()}
    keys = SIZES | {key: value for key, value in drawn.items() if value is not MISSING}
    keys |= MASKS[family][mask] | {"model_type": family, "rope_scaling": SCALINGS[scaling]}
    dtype = draw.choice([torch.float32, torch.bfloat16, torch.float16])
    write_config(folder := tmp_path / "model", keys)
    model = random_model(folder, dtype)
    ids = torch.randint(SIZES["vocab_size"], (TOKENS,))
    expected = their_logits(model, ids)

    model.to(dtype).save_pretrained(folder, max_shard_size=draw.choice(["1GB", "10KB"]))
    logits = our_logits(folder, ids, tmp_path)
    assert peak_error(logits, expected) < TOLERANCE
    # These keys are version 4's, and leave out whatever has a default.
    write_config(folder, keys)
    assert torch.equal(our_logits(folder, ids, tmp_path), logits)
    retain("convert", "--model", folder, "--weights", "f32", "-o", tmp_path / "converted")
    assert peak_error(our_logits(tmp_path / "converted", ids, tmp_path), expected) < TOLERANCE


@pytest.mark.parametrize("family", MASKS)
def test_each_class_has_its_own_defaults(tmp_path, family):
    """Mistral's window is 4,096 tokens, and Qwen's starts at layer 28."""
    torch.manual_seed(0)
    keys = {"model_type": family, "vocab_size": 67, "hidden_size": 64, "intermediate_size": 4}
    windows = {"use_sliding_window": True, "sliding_window": 3} if "qwen" in family else {}
    write_config(folder := tmp_path / "model", keys | windows | {"head_dim": 2})
    model = random_model(folder)
    model.save_pretrained(folder)
    as_saved = retain("inspect", folder)
    write_config(folder, keys | windows | {"head_dim": 2})
    assert retain("inspect", folder) == as_saved
    assert_runs_as(model, folder, tmp_path, tokens=8)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_null_heads_of_keys_are_as_many_as_those_of_queries(tmp_path, family):
    model = tiny(folder := tmp_path / "model", family, num_key_value_heads=None)
    by_hand = json.loads((folder / "config.json").read_text())
    model.save_pretrained(folder)
    write_config(folder, by_hand)
    assert_runs_as(model, folder, tmp_path)


@pytest.mark.parametrize("family", MASKS)
def test_a_tied_model_saved_as_its_base(tmp_path, family):
    model = tiny(folder := tmp_path / "model", family, tie_word_embeddings=True)
    model.model.save_pretrained(folder)
    assert_runs_as(model, folder, tmp_path)


def test_an_early_pickle_with_saved_frequencies_and_a_copy_of_its_head(tmp_path):
    model = tiny(folder := tmp_path / "model", "llama", tie_word_embeddings=True)
    stale = {f"model.layers.{i}.self_attn.rotary_emb.inv_freq": torch.ones(3) for i in range(2)}
    torch.save(model.state_dict() | stale, folder / "pytorch_model.bin")
    assert_runs_as(model, folder, tmp_path)


@pytest.mark.parametrize("family", MASKS)
def test_the_other_commands_take_it_at_every_weight_type(tmp_path, family):
    model = tiny(folder := tmp_path / "model", family, head_dim=8, max_position_embeddings=300)
    model.generation_config.update(do_sample=True, temperature=0.6, top_p=0.9)
    model.save_pretrained(folder)
    for weights in ["bf16", "q8", "q4"]:
        retain("convert", "--model", folder, "--weights", weights, "-o", file := tmp_path / weights)
        described = " ".join(retain("inspect", file).split())
        assert "trained length 300 tokens" in described
        assert "sampling temperature 0.6, top-p 0.9 " in described
        assert "checks pass" in retain("check", "--model", file, "--tokens", 40)
    assert "decode" in retain("bench", "model", "--model", file, "--prompt-tokens", 8)


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize(("channels", "base"), [(64, 1e5), (96, 1e4), (128, 5e5)])
def test_angles_are_rounded_as_transformers_rounds_them(tmp_path, scaling, channels, base):
    """PyTorch's pow is now and then a unit in the last place off the nearest float32."""
    keys = {"head_dim": channels, "rope_theta": base, "rope_scaling": SCALINGS[scaling]}
    model = tiny(folder := tmp_path / "model", "llama", **keys)
    save_file(model.state_dict(), folder / "model.safetensors")
    retain("convert", "--model", folder, "--weights", "f32", "-o", tmp_path / "converted")
    units = load_file(tmp_path / "converted")["layers.1.mixer.theta"][-1]
    ours, theirs = (units.double() * math.tau / 2.0**64).float(), model.model.rotary_emb.inv_freq
    assert torch.allclose(ours, theirs, rtol=2**-21, atol=0)
    assert (ours != theirs).sum() <= 2
