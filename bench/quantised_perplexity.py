"""What each type of weights costs in perplexity on a text, with and without calibration, beside
plain rounding to four bits. For SmolLM2 on the first 2,048 tokens of Persuasion, give
--model HuggingFaceTB/SmolLM2-135M-Instruct --bytes 8346."""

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
CONVERSIONS = {
    "f32": ["f32"],
    "bf16": ["bf16"],
    "q8": ["q8"],
    "q4": ["q4"],
    "q8, not calibrated": ["q8", "--no-calibration"],
    "q4, not calibrated": ["q4", "--no-calibration"],
}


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


def perplexity(model: Path, text: bytes) -> float:
    report = subprocess.check_output([RETAIN, "score", "--json", "--model", model], input=text)
    return float(json.loads(report)["perplexity"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="text that the model was not trained on")
    parser.add_argument("--model", help="default: the bundled model")
    parser.add_argument("--skip", type=int, default=0, help="leave out the first so many bytes")
    parser.add_argument("--bytes", type=int, help="score only so many bytes")
    parser.add_argument("--json", action="store_true", help="print the perplexities as JSON")
    args = parser.parse_args()
    source = ["--model", args.model] if args.model else []
    # A cut may fall inside a character.
    text = args.text.read_bytes()[args.skip :][: args.bytes].decode(errors="ignore").encode()

    results, sizes = {}, {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for label, flags in CONVERSIONS.items():
            file = folder / label
            subprocess.run(
                [RETAIN, "convert", *source, "--weights", *flags, "-o", file], check=True
            )
            results[label] = perplexity(file, text)
            sizes[label] = f"{file.stat().st_size / 1e6:9.1f} MB"
        for label, prefix in (("plain rounding", ""), ("plain rounding, layers only", "layers.")):
            write_plainly_rounded(folder / "f32", prefix, folder / "plain")
            results[label] = perplexity(folder / "plain", text)

    if args.json:
        print(json.dumps(results))
        return
    for label, value in results.items():
        print(f"{label:<28}{value:9.3f}{value / results['f32'] - 1:+9.2%}{sizes.get(label, '')}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.returncode) from None  # retain has said what is wrong.
