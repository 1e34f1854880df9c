"""Writes the converted models of today's format version into a new folder, with PyTorch's logits.

Run it with the package installed and tools/train on PYTHONPATH. Files of earlier versions stay.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import converted
import torch
from presets import preset_keys
from safetensors.torch import save_file
from train import train_tokenizer

from retain.torch import Model

ROOT = Path(__file__).parents[2]
TEXT = "Permission is granted, café."


def main(folder):
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    tokenizer = train_tokenizer((ROOT / "LICENSE").read_text(), 270)
    ids = torch.tensor(tokenizer.encode(TEXT).ids)
    # No size is a whole number of tiles.
    net = Model(
        vocab_size=tokenizer.get_vocab_size(),
        bos_token_id=0,
        tie_word_embeddings=True,
        hidden_size=40,
        num_hidden_layers=2,
        value_dim=18,
        intermediate_size=50,
        **preset_keys("xpos-retention", 2, 10, 512),
    )
    expected = {"input_ids": ids}
    with tempfile.TemporaryDirectory() as source:
        net.save(source, torch.bfloat16)
        tokenizer.save(f"{source}/tokenizer.json", pretty=False)
        for weights in ("q8", "q4"):
            path = folder / f"{weights}.safetensors"
            command = ["convert", "--model", source, "--weights", weights, "-o", path]
            command.append("--no-calibration")
            subprocess.run([ROOT / "build/retain", *command], check=True)
            expected[weights] = converted.load(path)(ids[None])[0].float()
    save_file(expected, folder / "logits.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
