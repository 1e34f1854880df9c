"""Reads a converted model from nothing but docs/formats/model.md, and runs it in PyTorch."""

import json

import torch
import xxhash
from safetensors import safe_open

from retain.torch import Model

LEVELS = torch.tensor([-32, -26, -21, -16, -12, -9, -6, -3, 0, 3, 6, 9, 13, 17, 22, 28])


def unpack(tiles, packing):
    """The matrix, still padded to whole tiles."""
    bands, columns, _ = tiles.shape
    scales = tiles[..., :64].contiguous().view(torch.bfloat16).double()
    codes = tiles[..., 64:].reshape(bands, columns, -1, 32, 4)
    if packing == "q4_32x32":
        levels = LEVELS[torch.cat([codes & 15, codes >> 4], -1).long()]
    else:
        assert packing == "q8_32x32"
        levels = codes.contiguous().view(torch.int8)
    weights = levels * scales[:, :, None, :, None]
    return weights.permute(0, 3, 1, 2, 4).reshape(bands * 32, columns * 32)


def load(path):
    """A model of the recipe's architecture, in float64."""
    whole = path.read_bytes()
    checksum = xxhash.xxh3_64_intdigest(whole[:-8]).to_bytes(8, "little")
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        assert (metadata["format"], metadata["format_version"]) == ("retain.model", "1")
        assert bytes(file.get_tensor("checksum").tolist()) == whole[-8:] == checksum
        keys = json.loads(metadata["config"])
        del keys["model_type"], keys["format_version"]
        theta, log_decay = (file.get_tensor(f"layers.0.mixer.{n}") for n in ("theta", "log_decay"))
        model = Model(**keys, theta=theta.numpy(), log_decay=log_decay).double()
        for name, weight in model.requires_grad_(False).named_parameters():
            tensor = file.get_tensor(name)
            if packing := metadata.get(f"packing/{name}"):
                tensor = unpack(tensor, packing)[: weight.shape[0], : weight.shape[1]]
            weight.copy_(tensor)
    return model.eval()
