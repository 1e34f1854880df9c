"""Includes point down the table in CONTRIBUTING.md, never up."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_folder_includes_only_those_below_it():
    rows = re.findall(r"^\| (`[^|]+/`) \|", (ROOT / "CONTRIBUTING.md").read_text(), re.M)
    layers = [
        folder for row in rows for folder in re.findall(r"`((?:src|kernels|tools)/.+?)`", row)
    ]
    assert {f"src/{folder.name}/" for folder in (ROOT / "src").iterdir()} <= set(layers)
    for depth, layer in enumerate(layers):
        above = tuple(name.removeprefix("src/") for name in layers[:depth])
        for file in (ROOT / layer).rglob("*.[ch]*"):
            for name in re.findall(r'#include "(.+)"', file.read_text()):
                assert not (name.startswith(above) and (ROOT / "src" / name).exists()), (file, name)
