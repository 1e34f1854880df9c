"""Mamba-2, Granite 4, Falcon-H1 and Qwen3.5, held to transformers in float64."""

import json
import math
import shutil

import pytest
import torch
from conftest import ROOT
from decoders import our_logits, peak_error, retain, write_config
from gated_models import (
    PLAIN,
    UNUSUAL,
    VOCABULARY,
    exact_logits,
    keys_of,
    random_gated_model,
    with_vision,
)
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-4
TOKENS = 150
GRANITE, FALCON, QWEN = "granitemoehybrid", "falcon_h1", "qwen3_5_text"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
MROPE = {"rope_theta": 50.0, "mrope_interleaved": True, "mrope_section": [1, 1, 1]}


def unusual(model_type, **keys):
    return keys_of(model_type, UNUSUAL[model_type], keys)


CASES = {
    **{f"{name}_plain": keys_of(name) for name in PLAIN},
    **{f"{name}_unusual": unusual(name) for name in PLAIN},
    **{f"{name}_yarn": unusual(name, rope_scaling=YARN) for name in (GRANITE, FALCON, QWEN)},
    # Codestral's file has the last two, and a bare Infinity.
    "mamba2_early": keys_of(
        "mamba2", {"time_step_limit": [0.0, math.inf], "norm_before_gate": True, "rms_norm": True}
    ),
    "mamba2_one_group": unusual("mamba2", n_groups=1, conv_kernel=1),
    "granite_only_mamba": unusual(GRANITE, layer_types=None),
    "granite_only_attention": unusual(GRANITE, layer_types=["full_attention", "attention"]),
    "granite_nope": unusual(GRANITE, position_embedding_type="nope", mamba_d_head="auto"),
    "falcon_norm_first": unusual(FALCON, mamba_norm_before_gate=True, mamba_proj_bias=False),
    "falcon_no_norm": unusual(FALCON, mamba_rms_norm=False, projectors_bias=False),
    "qwen_equal_heads": unusual(QWEN, linear_num_key_heads=6, partial_rotary_factor=1.0),
    "qwen_only_delta": unusual(QWEN, layer_types=["linear_attention"] * 2),
    "qwen_proportional": unusual(QWEN, rope_scaling={"rope_type": "proportional"}),
    "qwen_vision_tied": with_vision(
        unusual(QWEN, rope_parameters=MROPE | {"rope_type": "default"})
    ),
    "qwen_vision": with_vision(keys_of(QWEN)),
}


def made(tmp_path, keys, dtype=torch.float32):
    torch.manual_seed(0)
    model = random_gated_model(folder := tmp_path / "model", keys, dtype)
    return model, folder, torch.randint(VOCABULARY, (TOKENS,))


def logits_with(model, ids, scratch, *flags):
    save_file({"input_ids": ids}, scratch / "ids")
    retain("score", "--model", model, "--ids", scratch / "ids", "--logits", scratch / "out", *flags)
    return load_file(scratch / "out")["logits"].clone()


@pytest.mark.parametrize("case", CASES)
def test_logits_in_each_form_as_saved_as_written_by_hand_and_converted(tmp_path, case):
    model, folder, ids = made(tmp_path, CASES[case], torch.bfloat16)
    expected = exact_logits(model, ids)
    for form in ["parallel", "recurrent", "chunkwise"]:
        logits = logits_with(folder, ids, tmp_path, "--form", form)
        assert peak_error(logits, expected) < TOLERANCE, form
    # These keys have the spellings of transformers 4, and leave out whatever has a default.
    write_config(folder, CASES[case])
    assert torch.equal(our_logits(folder, ids, tmp_path), logits)
    retain("convert", "--model", folder, "--weights", "bf16", "-o", tmp_path / "converted")
    assert torch.equal(our_logits(tmp_path / "converted", ids, tmp_path), logits)


@pytest.mark.parametrize("name", ["mamba2", GRANITE, FALCON])
def test_the_step_limit_binds_at_both_ends_and_in_decoding(tmp_path, name):
    model, folder, ids = made(tmp_path, unusual(name))
    expected = exact_logits(model, ids)
    assert peak_error(logits_with(folder, ids, tmp_path, "--feed", 1), expected) < TOLERANCE
    for limits in ([0.0, 0.9], [0.3, math.inf]):
        write_config(folder, unusual(name, time_step_limit=limits))
        assert peak_error(our_logits(folder, ids, tmp_path), expected) > 20 * TOLERANCE


@pytest.mark.parametrize("name", PLAIN)
def test_steps_and_rates_at_their_extremes(tmp_path, name):
    """Steps of e⁻³⁰ against rates of e²⁸ still decay, and steps of 300 do not overflow."""
    model, folder, ids = made(tmp_path, keys_of(name))
    for part, weight in model.named_parameters():
        if part.endswith("dt_bias"):
            weight[:4] = torch.tensor([-30, -120, 300, 25])
        if part.endswith("A_log"):
            weight[:4] = torch.tensor([28, 0, -9, 6])
    model.save_pretrained(folder)
    assert peak_error(our_logits(folder, ids, tmp_path), exact_logits(model, ids)) < TOLERANCE


@pytest.mark.parametrize("name", PLAIN)
def test_a_tied_model_saved_as_its_base(tmp_path, name):
    model, folder, ids = made(tmp_path, unusual(name))
    model.base_model.save_pretrained(folder)
    assert peak_error(our_logits(folder, ids, tmp_path), exact_logits(model, ids)) < TOLERANCE


def test_an_untrained_qwen_whose_norms_are_all_zeros_is_not_taken_for_damaged(tmp_path):
    write_config(folder := tmp_path / "model", keys_of(QWEN, {"hidden_size": 2048}, UNUSUAL[QWEN]))
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    assert "delta rule" in retain("inspect", folder)


@pytest.mark.parametrize("name", PLAIN)
def test_the_other_commands_take_it_at_every_weight_type(tmp_path, name):
    _, folder, _ = made(tmp_path, unusual(name))
    for weights in ["f32", "bf16", "q8", "q4"]:
        retain("convert", "--model", folder, "--weights", weights, "-o", file := tmp_path / weights)
        assert "a gate for each head" in retain("inspect", file)
    assert "decode" in retain("bench", "model", "--model", file, "--prompt-tokens", 8)
    report = retain("check", "--model", tmp_path / "f32", "--tokens", 40)
    assert "checks pass" in report
    assert ("layer.1.side.recurrent" in report) == (name == FALCON)


@pytest.mark.parametrize("name", PLAIN)
def test_a_chat_is_transformers_greedy_one_and_goes_on_from_a_saved_state(tmp_path, name):
    """The template drops from earlier replies what it put before the last, as Qwen3.5's does."""
    chat = ROOT / "tests/data/chat"
    keys = {"vocab_size": 320, "eos_token_id": 1, "tie_word_embeddings": False}
    model, folder, _ = made(tmp_path, unusual(name, **keys))
    for file in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(chat / file, folder)
    template = (chat / "chat_template.jinja").read_text()
    (folder / "chat_template.jinja").write_text(template.replace("assistant\\n", "assistant\\nHm."))
    tokenizer = AutoTokenizer.from_pretrained(folder)

    messages, state = [], tmp_path / "state"
    for turn in ["It is a truth", "a single man"]:
        flags = ["--temperature", 0, "--tokens", 6, "--json", "--save-state", state]
        resume = ["--load-state", state] if messages else []
        reply = json.loads(retain("chat", "--model", folder, *flags, *resume, text=turn))["content"]
        messages.append({"role": "user", "content": turn})
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        written = []
        while len(written) < 6 and written[-1:] != [1]:
            written.append(int(exact_logits(model, torch.tensor(ids + written))[-1].argmax()))
        assert reply == tokenizer.decode(written, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": reply})
