"""What each type of weights costs in perplexity on a text, beside plain rounding to four bits."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

RETAIN = Path(__file__).resolve().parents[1] / "build/retain"
BLOCK = 32


def round_plainly(matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    """Sixteen even levels for each block of a row, with the block's peak on the lowest."""
    rows, columns = matrix.shape
    blocks = np.pad(matrix, ((0, 0), (0, -columns % BLOCK))).reshape(-1, BLOCK)
    peak = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1)
    scale = (peak / -8).astype(np.float16).astype(np.float32)
    levels = np.rint(blocks / np.where(scale == 0, 1, scale)).clip(-8, 7)
    return np.array((levels * scale).reshape(rows, -1)[:, :columns], np.float32)


def write_plainly_rounded(f32: Path, prefix: str, output: Path) -> None:
    """Rounds the matrices whose names start with `prefix`. The inputs of products stay float32."""
    tensors = load_file(f32)
    del tensors["checksum"]
    for name, tensor in tensors.items():
        if name.startswith(prefix) and name.endswith(".weight") and tensor.ndim == 2:
            tensors[name] = round_plainly(tensor)
    with safe_open(f32, "numpy") as file:
        save_file(tensors, output, file.metadata())


def perplexity(model: Path, text: Path) -> float:
    report = subprocess.check_output([RETAIN, "score", text, "--json", "--model", model])
    return float(json.loads(report)["perplexity"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="text that the model was not trained on")
    parser.add_argument("--model", help="default: the bundled model")
    parser.add_argument("--json", action="store_true", help="print the perplexities as JSON")
    args = parser.parse_args()
    source = ["--model", args.model] if args.model else []

    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for weights in ("f32", "bf16", "q8", "q4"):
            command = [RETAIN, "convert", *source, "--weights", weights, "-o", folder / weights]
            subprocess.run(command, check=True)
            results[weights] = perplexity(folder / weights, args.text)
        for label, prefix in (("plain rounding", ""), ("plain rounding, layers only", "layers.")):
            write_plainly_rounded(folder / "f32", prefix, folder / "plain")
            results[label] = perplexity(folder / "plain", args.text)

    if args.json:
        print(json.dumps(results))
        return
    for label, value in results.items():
        print(f"{label:<28}{value:9.3f}{value / results['f32'] - 1:+9.2%}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.returncode) from None  # retain has said what is wrong.
