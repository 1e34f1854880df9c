"""Writes the files that the cases need, with the standard library alone."""

import json
import math
import random
import shutil
import struct
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RETAIN = ROOT / "build/retain"
BUNDLED = ROOT / "models/austen"
Arguments = list[str | Path]


def framed(header: bytes) -> bytes:
    return struct.pack("<Q", len(header)) + header


def write_tensors(path: Path, shapes: dict[str, list[int]]) -> Path:
    """Small random float32 numbers. A table of decays gets zeros."""
    header, offset = {}, 0
    for name, shape in shapes.items():
        end = offset + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    draw = random.Random(0)
    noise = struct.pack("<10007f", *(draw.gauss(0, 0.1) for _ in range(10007)))
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(framed(text + b" " * (-len(text) % 8)))
        for name, shape in shapes.items():
            size = 4 * math.prod(shape)
            values = bytes(size) if "log_decay" in name else noise * (size // len(noise) + 1)
            file.write(values[:size])
    return path


def write_model(folder: Path, layers: int) -> Path:
    """In the shape of the bundled model, but for its depth."""
    copy_model(folder, num_hidden_layers=layers)
    with (BUNDLED / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
    shapes: dict[str, list[int]] = {}
    for name, entry in header.items():
        if name.startswith("layers.0."):
            shapes |= {name.replace("0", str(i), 1): entry["shape"] for i in range(layers)}
        elif not name.startswith(("layers.", "__")):
            shapes[name] = entry["shape"]
    write_tensors(folder / "model.safetensors", shapes)
    return folder


def copy_model(folder: Path, source: Path = BUNDLED, **changes: Any) -> Path:
    shutil.copytree(source, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder
