import pytest
from awkward import awkward_strings
from conftest import ROOT
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer


@pytest.mark.parametrize("name", ["bundled", "gpt2"])
def test_ids_equal_hugging_faces(tool, name):
    if name == "gpt2":
        path = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    else:
        path = str(ROOT / "models/austen/tokenizer.json")
    long_words = ["Persuasion" * 20_000, "日本語" * 20_000, "'" * 70_000 + ".,'s", "1907" * 50_000]
    text = " ".join(awkward_strings(10_000, seed=3) + (long_words if name == "bundled" else []))
    ids = [int(token) for token in tool("run", "tokenize", "--model", path, text=text).split()]
    assert ids == Tokenizer.from_file(path).encode(text, add_special_tokens=False).ids
