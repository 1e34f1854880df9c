"""A published checkpoint, held to transformers."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import ROOT
from decoders import RETAIN, our_logits, peak_error, retain, their_logits
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
MESSAGES = [
    {"role": "system", "content": "Answer briefly."},
    {"role": "user", "content": "What is the capital of France, and what is it known for?"},
]


@pytest.fixture(scope="module")
def snapshot():
    try:
        paths = [hf_hub_download(NAME, file) for file in FILES]
    except OSError as error:
        pytest.skip(f"{NAME} cannot be downloaded: {error}")
    return Path(paths[0]).parent


@pytest.fixture(scope="module")
def model(snapshot):
    return AutoModelForCausalLM.from_pretrained(snapshot, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def tokenizer(snapshot):
    return AutoTokenizer.from_pretrained(snapshot)


def test_logits(model, tokenizer, tmp_path):
    ids = torch.tensor(tokenizer.encode((ROOT / "LICENSE").read_text())[:250])
    assert peak_error(our_logits(NAME, ids, tmp_path), their_logits(model, ids)) < 2e-4


def test_the_greedy_continuation_of_a_chat_prompt(model, tokenizer):
    prompt = tokenizer.apply_chat_template(MESSAGES, tokenize=False, add_generation_prompt=True)
    given = tokenizer(prompt, return_tensors="pt")
    ids = model.generate(**given, do_sample=False, max_new_tokens=24)[0, given.input_ids.shape[1] :]
    expected = tokenizer.decode(ids, skip_special_tokens=True)
    assert "Paris" in expected
    ours = retain("generate", "--model", NAME, "--temperature", 0, "--tokens", 24, prompt)
    assert ours.removesuffix("\n") == expected


def test_a_greedy_conversation(model, tokenizer):
    questions = [MESSAGES[1]["content"], "And of Italy?"]
    chat = [RETAIN, "chat", "--model", NAME, "--system", MESSAGES[0]["content"], "--json"]
    lines = subprocess.check_output(
        [*chat, "--temperature", "0", "-n", "24"], input="\n".join(questions), text=True
    )
    messages = MESSAGES[:1]
    for question, line in zip(questions, lines.splitlines(), strict=True):
        messages.append({"role": "user", "content": question})
        given = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        ids = model.generate(**given, do_sample=False, max_new_tokens=24)[0]
        reply = tokenizer.decode(ids[given.input_ids.shape[1] :], skip_special_tokens=True)
        assert json.loads(line)["content"] == reply
        messages.append({"role": "assistant", "content": reply})
    assert "Italy" in reply
