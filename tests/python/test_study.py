import json

import pytest
import study
import torch
from conftest import ROOT
from presets import MIXERS, preset_keys
from safetensors.torch import load_file, save_file
from torch.nn import functional
from train import train_tokenizer

from retain.torch import Model

TEXT = (ROOT / "LICENSE").read_text()
WINDOW = 16
CASES = [(preset, None) for preset in MIXERS] + [(p, 8) for p in ("rope", "xpos", "alibi")]


def load(folder, block):
    mask = {"mask": "blockwise", "block": block} if block else {}
    return Model.load(folder, **mask).requires_grad_(False)


def random_model(folder, preset, block=None, seed=0):
    """Saves one, with a tokenizer, and returns what PyTorch reads back."""
    torch.manual_seed(seed)
    tokenizer = train_tokenizer(TEXT, 1024)
    net = Model(
        vocab_size=tokenizer.get_vocab_size(),
        bos_token_id=0,
        tie_word_embeddings=True,
        hidden_size=24,
        num_hidden_layers=2,
        value_dim=16,
        intermediate_size=40,
        **preset_keys(preset, 3, 8, WINDOW / 2),
    )
    for layer in net.layers:
        layer.mixer.query.weight.data *= 4  # So that position matters.
    net.save(folder, torch.bfloat16)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return load(folder, block).double()


def mask_flags(block):
    return ("--mask", "blockwise", "--block", block) if block else ()


def pieces(length, text=TEXT):
    return torch.tensor(train_tokenizer(TEXT, 1024).encode(text).ids).split(length)


@pytest.mark.parametrize(("preset", "block"), CASES)
def test_each_studied_kind_has_pytorchs_logits(tool, tmp_path, preset, block):
    net = random_model(tmp_path / "model", preset, block)
    ids = torch.randint(net.config.vocab_size, (16 * WINDOW,))
    save_file({"input_ids": ids}, tmp_path / "ids")
    files = ("--model", tmp_path / "model", "--ids", tmp_path / "ids", "--logits", tmp_path / "out")
    tool("run", "score", *files, *mask_flags(block))
    expected = net(ids[None])[0]
    error = (load_file(tmp_path / "out")["logits"] - expected).abs().max()
    assert error < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(("preset", "block"), [("xpos", None), ("xpos", 8), ("alibi", None)])
def test_resolution_is_that_of_the_mean_subdiagonals(tool, tmp_path, monkeypatch, preset, block):
    net, length, layers = random_model(tmp_path, preset, block), 2 * WINDOW, []
    attend = functional.scaled_dot_product_attention

    def watch(q, k, v, bias, scale):
        scores = q @ k.mT * scale + bias
        diagonals = [scores.diagonal(-n, -2, -1) for n in range(length)]
        means = torch.stack([d[d.isfinite()].mean() for d in diagonals])
        weights = means.nan_to_num(-torch.inf).softmax(0)
        layers.append(float((weights[:-1] * -weights.diff()).sum()))
        return attend(q, k, v, bias, scale=scale)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", watch)
    net(functional.pad(torch.stack(pieces(length - 1)[:5]), (1, 0)))
    flags = ("--model", tmp_path, "--length", length, "--sequences", 5, *mask_flags(block))
    result = json.loads(tool("run", "resolution", ROOT / "LICENSE", "--json", *flags))
    assert [layer["resolution"] for layer in result["layers"]] == pytest.approx(layers, abs=1e-6)


def test_the_study_trains_what_is_missing_and_measures_as_pytorch_does(tool, tmp_path):
    (tmp_path / "train.txt").write_text(TEXT)
    (tmp_path / "persuasion.txt").write_text(2 * TEXT)
    for run in study.RUNS[1:]:
        random_model(tmp_path / run.name, run.preset, seed=run.seed)
    table = tool("train/study", tmp_path, "--steps", 2, "--batch", 1, "--window", WINDOW)
    assert "xPos retention" in (tmp_path / "extrapolation.svg").read_text()
    assert "another folder" in tool("train/study", tmp_path, status=2)
    with pytest.raises(ValueError, match="raise --held-out"):
        study.measure(tmp_path, study.RUNS[0], "causal", 4 * WINDOW)

    row = json.loads((tmp_path / "results.json").read_text())[1]
    assert (row["preset"], row["mask"]) == ("alibi", "blockwise")
    assert f"| ALiBi | blockwise | {row['perplexity'][0]:.2f} |" in table
    net = load(tmp_path / "alibi-0", WINDOW // 2)
    losses = [
        functional.cross_entropy(net(functional.pad(ids, (1, -1))[None])[0], ids, reduction="none")
        for ids in pieces(4 * WINDOW, 2 * TEXT)
    ]
    assert row["perplexity"][2] == pytest.approx(float(torch.cat(losses).mean().exp()), rel=1e-4)
