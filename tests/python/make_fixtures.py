"""Writes the files in tests/data that PyTorch and Hugging Face's tokenizers vouch for.

Run it with tools/train on PYTHONPATH, after a change to the bundled model or to these cases.
"""

import json
from pathlib import Path

import checkpoint
import torch
from awkward import awkward_strings
from safetensors.torch import save_file
from tokenizers import AddedToken, Tokenizer, pre_tokenizers
from train import train_tokenizer

DATA = Path(__file__).parents[1] / "data"
MODEL = Path(__file__).parents[2] / "models/austen"
TEXT = """Sir Walter Elliot, of Kellynch Hall, in Somersetshire, was a man who,
for his own amusement, never took up any book but the Baronetage; there
he found occupation for an idle hour, and consolation in a distressed
one; there his faculties were roused"""


def write_logits():
    ids = torch.tensor([0, *Tokenizer.from_file(str(MODEL / "tokenizer.json")).encode(TEXT).ids])
    with torch.no_grad():
        logits = checkpoint.load(MODEL).double()(ids[None])[0].float()
    save_file({"input_ids": ids, "logits": logits}, DATA / "austen_logits.safetensors")


def write_tokenizer_cases():
    tokenizer = train_tokenizer("".join(awkward_strings(2000, seed=1)), 600)
    tokenizer.add_special_tokens(["<|end|>", "<|end|><|end|>", "d|>!"])
    tokenizer.add_tokens([AddedToken(text, normalized=True) for text in ("x<|", "     ", "日本語")])
    tokenizer.save(str(DATA / "tokenizer.json"), pretty=False)

    texts = awkward_strings(300, seed=2)
    variants = []
    for options in ({}, {"add_prefix_space": True}, {"use_regex": False}):
        options = {"add_prefix_space": False, **options}
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(**options)
        variants.append({"options": options, "ids": [tokenizer.encode(t).ids for t in texts]})
    cases = json.dumps({"texts": texts, "variants": variants}, separators=(",", ":"))
    (DATA / "tokenizer_cases.json").write_text(cases + "\n")


if __name__ == "__main__":
    write_logits()
    write_tokenizer_cases()
