"""Runs clang-tidy on each source file, but for those that are unchanged since they passed."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Earlier releases cannot parse CUDA 13, and spend most of their time in system headers.
TIDY, CLANG = "clang-tidy-22", "clang++-22"
Entry = dict[str, str]


def without_precompiled_header(entry: Entry) -> Entry:
    """Clang cannot read g++'s."""
    return {**entry, "command": re.sub(r" -Winvalid-pch -include \S+", "", entry["command"])}


def command_outside_build(file: Path, build: Path) -> str | None:
    """For a file that nvcc, pip or another project compiles. None if its headers are not here."""
    ours = " ".join(f"-I{ROOT / name}" for name in ("include", "src", "kernels", "tests"))
    macros = """-DRETAIN_VERSION='""' -DBUNDLED_MODEL='""'"""
    if file.suffix == ".c":
        return f"cc -std=c99 {ours} {macros}"
    if file.suffix == ".cu":
        nvcc = re.search(r"RETAIN_NVCC_WORKS:\w+=([^;]+)", (build / "CMakeCache.txt").read_text())
        return nvcc and (
            f"{CLANG} -std=c++17 {ours} -x cuda --cuda-device-only --cuda-gpu-arch=sm_80 "
            f"--cuda-path={Path(nvcc[1]).resolve().parents[1]} -Wno-unknown-cuda-version"
        )
    if re.search(r"#include <(ggml|llama|cute)", file.read_text()):
        return None
    nanobind = Path(sysconfig.get_path("purelib"), "nanobind/include")
    theirs = ("/usr/include/eigen3", sysconfig.get_path("include"), nanobind)
    return f"c++ -std=c++20 {ours} {macros} " + " ".join(f"-isystem {path}" for path in theirs)


def compilations(build: Path) -> tuple[list[Entry], list[str]]:
    """Those to check, and the names of the files that have none."""
    entries = [
        without_precompiled_header(entry)
        for entry in json.loads((build / "compile_commands.json").read_text())
        if not Path(entry["file"]).is_relative_to(build.resolve())
        and "-DRETAIN_ISA=sse4 " not in entry["command"]  # The same code as for avx2.
    ]
    built, skipped = {entry["file"] for entry in entries}, []
    listing = subprocess.check_output(["git", "ls-files", "*.c", "*.cpp", "*.cu"], cwd=ROOT)
    for name in listing.decode().splitlines():
        if (file := str(ROOT / name)) in built:
            continue
        if command := command_outside_build(ROOT / name, build):
            command = f"{command} -o unused.o -c {file}"
            entries.append({"directory": str(build.resolve()), "file": file, "command": command})
        else:
            skipped.append(name)
    return entries, skipped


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
        command = [TIDY, "--quiet", "-p", folder, entry["file"]]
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
    version = subprocess.check_output([TIDY, "--version"])
    settings = version + b"".join(f.read_bytes() for f in sorted(ROOT.glob("**/.clang-tidy")))
    ours, skipped = compilations(args.build)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda entry: passes(entry, settings, args.cache), ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} compilations are clean")
    print("Skipped, for lack of their headers:", *skipped)
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
