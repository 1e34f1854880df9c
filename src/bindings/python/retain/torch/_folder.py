"""A folder of our own dialect. The runtime judges all that is read or written."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from .._arguments import PathLike, file_name
from .._model import Model as Runtime
from .._native import Error
from ._config import Config

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def _own_keys(folder: Path) -> dict[str, Any] | None:
    """None unless config.json is there, and of our own dialect."""
    try:
        keys = json.loads((folder / CONFIG).read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return None
    return keys if isinstance(keys, dict) and keys.pop("model_type", None) == "retain" else None


def read_folder(path: PathLike) -> tuple[Config, dict[str, Tensor]]:
    folder = Path(file_name("folder", path))
    Runtime(folder)
    keys = _own_keys(folder)
    if keys is None or not (folder / WEIGHTS).exists():
        raise Error(f"{folder} is not a folder with {WEIGHTS} and a {CONFIG} of our own dialect")
    version = keys.pop("format_version")
    try:
        config = Config.read(keys)
        for name, needed in config.versions().items():
            if needed > version:  # The runtime would ignore it.
                raise Error(f"{name} needs format_version {needed}, not {version}")
    except (Error, TypeError) as error:
        raise Error(f"{folder / CONFIG}: {error}") from None
    tensors = safetensors.torch.load_file(folder / WEIGHTS)
    if config.tie_word_embeddings:
        tensors.pop("head.weight", None)
    return config, tensors


def write_folder(path: PathLike, config: Config, tensors: dict[str, Tensor]) -> None:
    folder = Path(file_name("folder", path))
    keys = {"model_type": "retain", "format_version": max(config.versions().values())}
    files = {
        CONFIG: (json.dumps(keys | config.changed(), indent=2) + "\n").encode(),
        WEIGHTS: safetensors.torch.save(tensors),
    }
    present = [name for name in files if (folder / name).exists()]
    if present and _own_keys(folder) is None:
        raise Error(f"{folder / present[0]} is no part of a model of our own dialect, so it stays")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
        for name, content in files.items():
            with Path(scratch, name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        Runtime(scratch)
        for name in present:
            shutil.copymode(folder / name, Path(scratch, name))
        for name in files:
            Path(scratch, name).replace(folder / name)
