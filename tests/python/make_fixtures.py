"""Writes the bundled model's logits, as PyTorch computes them, to tests/data.

Run it with the package installed, after a change to the bundled model.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer

from retain.torch import Model

DATA = Path(__file__).parents[1] / "data"
MODEL = Path(__file__).parents[2] / "models/austen"
TEXT = """Sir Walter Elliot, of Kellynch Hall, in Somersetshire, was a man who,
for his own amusement, never took up any book but the Baronetage; there
he found occupation for an idle hour, and consolation in a distressed
one; there his faculties were roused"""


def write_logits():
    ids = torch.tensor([0, *Tokenizer.from_file(str(MODEL / "tokenizer.json")).encode(TEXT).ids])
    with torch.no_grad():
        logits = Model.load(MODEL).double()(ids[None])[0].float()
    save_file({"input_ids": ids, "logits": logits}, DATA / "austen_logits.safetensors")


if __name__ == "__main__":
    write_logits()
