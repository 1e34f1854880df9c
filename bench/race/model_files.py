"""Each checkpoint as retain and llama.cpp convert it, at q8 or q4. All are cached."""

import hashlib
import sys
from functools import cache
from pathlib import Path

from . import machine
from .checkpoints import FOLDER, checkpoint, made_once, run

#: What decides the contents of a converted file.
CONVERTER = (
    "src/import/**/*pp",
    "src/calibrate/*",
    "src/ops/rows/quantize.*",
    "tools/cli/convert*",
)


@cache
def converter_key() -> str:
    sources = sorted(file for pattern in CONVERTER for file in machine.ROOT.glob(pattern))
    files = [machine.retain()] if machine.given_build else sources
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def retain_file(model: str, weights: str) -> Path:
    def write(path: Path) -> None:
        for outdated in FOLDER.glob(f"{model}-{weights}-*.safetensors"):
            outdated.unlink()
        # Random weights give calibration nothing to fit.
        flags = [] if model == "smol" else ["--no-calibration"]
        command = [machine.retain(), "convert", "--model", checkpoint(model), "--weights", weights]
        run(*command, *flags, "-o", path)

    return made_once(FOLDER / f"{model}-{weights}-{converter_key()}.safetensors", write)


def llama_racer() -> Path:
    return machine.compile_native(
        "llama_racer.cpp", "-lllama", "-lggml", "-lggml-base", "-lggml-cpu"
    )


def llama_file(model: str, weights: str) -> Path:
    """Q8_0 or Q4_0, with the tensors that llama-quantize keeps wider."""
    prefix = machine.install("llama", "llama")

    def write_unquantised(path: Path) -> None:
        flags = ["--no-mtp"] if model == "qwen" else []  # The checkpoint has no head for drafts.
        script = prefix / "source/convert_hf_to_gguf.py"
        run(sys.executable, script, checkpoint(model), "--outtype=bf16", "--outfile", path, *flags)

    def write(path: Path) -> None:
        unquantised = made_once(prefix / f"models/{model}.gguf", write_unquantised)
        run(llama_racer(), weights, unquantised, path)

    return made_once(prefix / f"models/{model}-{weights}.gguf", write)
