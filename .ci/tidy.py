"""Runs clang-tidy on each file of a build, but for those that are unchanged since they passed."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
Entry = dict[str, str]


def without_precompiled_header(entry: Entry) -> Entry:
    """Clang cannot read g++'s."""
    return {**entry, "command": re.sub(r" -Winvalid-pch -include \S+", "", entry["command"])}


def fingerprint(entry: Entry, settings: bytes) -> str:
    """Covers the command and every file that it reads, and not where the checkout is."""
    command = shlex.split(entry["command"])
    del command[command.index("-o") : command.index("-o") + 2]
    rule = subprocess.check_output([*command, "-M"], cwd=entry["directory"], text=True)
    digest = hashlib.sha256(settings + entry["command"].replace(str(ROOT), "").encode())
    for name in shlex.split(rule.replace("\\\n", " "))[1:]:
        digest.update(Path(entry["directory"], name).read_bytes())
    return digest.hexdigest()


def passes(entry: Entry, settings: bytes, cache: Path) -> bool:
    stamp = cache / fingerprint(entry, settings)
    if stamp.exists():
        return True
    # A database of one entry, since a kernel file has one for each instruction set.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        command = ["clang-tidy", "--quiet", "-p", folder, entry["file"]]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("cache", type=Path, help="the folder that remembers what has passed")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output(["clang-tidy", "--version"])
    settings = version + b"".join(f.read_bytes() for f in sorted(ROOT.glob("**/.clang-tidy")))
    entries = json.loads((args.build / "compile_commands.json").read_text())
    ours = [
        without_precompiled_header(entry)
        for entry in entries
        if not Path(entry["file"]).is_relative_to(args.build.resolve())
        and "-DRETAIN_ISA=sse4 " not in entry["command"]  # The same code as for avx2.
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda entry: passes(entry, settings, args.cache), ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} compilations are clean")
    skipped = sorted(
        str(file.relative_to(ROOT))
        for pattern in ("kernels/cuda/*.cu", "tests/cuda/*.cu", "tests/cuda/layouts.cpp")
        for file in ROOT.glob(pattern)
    )
    print("Skipped, since this clang-tidy cannot parse CUDA 13:", *skipped)
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
