"""Each command's work, at a scale of 1 or of 10."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

from .files import BUNDLED, RETAIN, ROOT, Arguments, copy_model, write_model, write_tensors

Job = Callable[[Path, int], Arguments]


def repeated(folder: Path, piece: bytes, size: int) -> Path:
    (folder / "text").write_bytes((piece * (size // len(piece) + 1))[:size])
    return folder / "text"


def prose(folder: Path, size: int) -> Path:
    return repeated(folder, (ROOT / "docs/mathematics.md").read_bytes(), size)


def case(folder: Path, tokens: int) -> Path:
    return write_tensors(folder / "case", {name: [1, 4, tokens, 64] for name in "qkv"})


def large_tokenizer(folder: Path, count: int) -> Arguments:
    tokenizer = json.loads((BUNDLED / "tokenizer.json").read_text())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    for number in range(10, count):
        if str(number) not in vocabulary:
            vocabulary[str(number)] = len(vocabulary)
            merges.append([str(number // 10), str(number % 10)])
    (copy_model(folder / "model") / "tokenizer.json").write_text(json.dumps(tokenizer))
    return ["tokenize", "--model", folder / "model", prose(folder, 100)]


def resumed(folder: Path, layers: int) -> Arguments:
    generate: Arguments = ["generate", "--model", write_model(folder / "model", layers), "-n", "1"]
    generate += ["--save-state", folder / "state"]
    subprocess.run([RETAIN, *generate], check=True, capture_output=True)
    return [*generate, "--load-state", folder / "state"]


def converted(folder: Path, layers: int) -> Arguments:
    model = write_model(folder / "model", layers)
    return ["convert", "--model", model, "--weights=q4", "--no-calibration", "-o", folder / "out"]


JOBS: dict[str, Job] = {
    "`generate`, 2,000 tokens": lambda _, n: [
        "generate",
        "--temperature",
        "0",
        "-n",
        f"{2000 * n}",
    ],
    "`generate`, loading and saving 40 layers": lambda at, n: resumed(at, 40 * n),
    "`score`, 100 kB": lambda at, n: ["score", prose(at, 10**5 * n)],
    "`score --lines`, 100 kB": lambda at, n: ["score", "--lines", prose(at, 10**5 * n)],
    "`tokenize`, 10 MB": lambda at, n: ["tokenize", prose(at, 10**7 * n)],
    "`tokenize`, one word of 10 MB": lambda at, n: ["tokenize", repeated(at, b"the", 10**7 * n)],
    "`tokenize`, 10 MB of one letter": lambda at, n: ["tokenize", repeated(at, b"l", 10**7 * n)],
    "`tokenize`, a vocabulary of 50,000": lambda at, n: large_tokenizer(at, 50_000 * n),
    "`convert` to q4, 40 layers": lambda at, n: converted(at, 40 * n),
    "`inspect`, 40 layers": lambda at, n: ["inspect", write_model(at / "model", 40 * n)],
    "`inspect`, 10,000 tensors": lambda at, n: [
        "inspect",
        write_tensors(at / "file", {f"t{i}": [1] for i in range(10_000 * n)}),
    ],
    "`apply`, 10,000 tokens": lambda at, n: ["apply", case(at, 10_000 * n), "-o", at / "out"],
    "`check`, 2,000 tokens": lambda at, n: ["check", case(at, 2000 * n)],
    "`check --model`, 200 tokens": lambda _, n: [
        "check",
        "--model",
        BUNDLED,
        f"--tokens={200 * n}",
    ],
    "`resolution`, a case of 2,000 tokens": lambda at, n: ["resolution", case(at, 2000 * n)],
    "`bench op`, 4,096 tokens": lambda _, n: ["bench", "op", "--tokens", f"{4096 * n}"],
    "`bench model`, a prompt of 512": lambda _, n: [
        "bench",
        "model",
        "--prompt-tokens",
        f"{512 * n}",
    ],
}
