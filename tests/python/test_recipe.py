import json

import pytest
import torch
from conftest import ROOT
from safetensors.torch import load_file, save_file

from retain.torch import Model

TINY = ("--steps", 60, "--batch", 2, "--window", 48, "--width", 24, "--layers", 2, "--heads", 2)


def test_the_bundled_model_reaches_its_score_on_persuasion(tool, tmp_path):
    tool("train/austen", tmp_path)
    assert "Kellynch" not in (tmp_path / "train.txt").read_text()
    score = json.loads(tool("run", "score", tmp_path / "persuasion.txt", "--json"))
    assert score["bytes"] == 466_853
    assert score["bits_per_byte"] <= 1.73


def test_a_model_trained_on_any_text_runs_as_in_pytorch(tool, tmp_path):
    text, model = tmp_path / "my tëxt.txt", tmp_path / "model"
    text.write_bytes((ROOT / "LICENSE").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    tool("train/run", text, "-o", model, *TINY)
    assert "already holds a model" in tool("train/run", text, "-o", model, *TINY, status=2)

    pytorch = Model.load(model)
    score = json.loads(tool("run", "score", ROOT / "LICENSE", "--json", "--model", model))
    assert score["perplexity"] < pytorch.config.vocab_size

    ids = torch.arange(300) * 7 % pytorch.config.vocab_size
    save_file({"input_ids": ids}, tmp_path / "ids")
    tool("run", "score", "--model", model, "--ids", tmp_path / "ids", "--logits", tmp_path / "out")
    expected = pytorch(ids[None])[0].detach()
    assert (load_file(tmp_path / "out")["logits"] - expected).abs().max() < 1e-4 * expected.max()


@pytest.mark.parametrize(("content", "cause"), [(b"Hi.", "too few"), (b"caf\xe9 ", "not UTF-8")])
def test_the_recipe_names_what_is_wrong_with_a_text(tool, tmp_path, content, cause):
    (tmp_path / "text").write_bytes(content)
    assert cause in tool("train/run", tmp_path / "text", "-o", tmp_path / "model", status=2)


def test_the_demonstration_shows_speed_state_and_agreement(tool):
    shown = tool("run")
    assert "tokens/s" in shown
    assert "state fixed at" in shown
    assert "checks pass" in shown
