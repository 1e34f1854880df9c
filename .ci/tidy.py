"""Runs clang-tidy on each source file, but for those that are unchanged since they passed."""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Earlier releases cannot parse CUDA 13, and spend most of their time in system headers.
TIDY, CLANG, SCANNER = "clang-tidy-22", "clang++-22", "clang-scan-deps-22"
# Options for g++ alone, and those that would only keep a folder's files apart.
NEEDLESS = r" -Winvalid-pch -include \S+| -Wno-subobject-linkage| --param=\S+| -O[012s]\b"
# Up to this many files are checked one by one.
FEW = 100
# Parsing these takes longer than all the checks.
COSTLY_HEADERS = (
    "algorithm",
    "chrono",
    "filesystem",
    "functional",
    "memory",
    "string",
    "vector",
    "nlohmann/json.hpp",
    "CLI/CLI.hpp",
    "gtest/gtest.h",
    "gmock/gmock.h",
)


@cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@dataclass(eq=False)
class Compilation:
    directory: str
    file: str
    command: tuple[str, ...]  # Without the file and the output.
    group: str | None = None  # Files that have the same one, and one command, can be joined.
    inputs: list[Path] = field(default_factory=list)  # Every file that it reads.

    @cached_property
    def costly_headers(self) -> tuple[str, ...]:
        """Only those that it does include, so that a missing #include still shows."""
        ends = r"/(?:c\+\+/\d+|include)/([\w/]+(?:\.h|\.hpp)?)$"
        found = {name for path in self.inputs for name in re.findall(ends, str(path))}
        return tuple(name for name in COSTLY_HEADERS if name in found and self.file[-4:] == ".cpp")

    def fingerprint(self, settings: bytes) -> str:
        """Covers the command and every file that it reads, and not where the checkout is."""
        digest = hashlib.sha256(settings + str(self.command).replace(str(ROOT), "").encode())
        for path in self.inputs:
            digest.update(digest_of(path))
        return digest.hexdigest()


def folder_of(file: str) -> str:
    return str(Path(file).parent)


def compilations_in(entry: dict[str, str]) -> list[Compilation]:
    """One for each source file, also where the build compiles several as one."""
    command = re.sub(NEEDLESS, "", entry["command"])
    words = shlex.split(command)
    flags = tuple(words[: words.index("-o")])
    files = [entry["file"]]
    if "/Unity/" in entry["file"]:
        files = re.findall(r'#include "(.*)"', Path(entry["file"]).read_text())
    # The analyser takes far longer on a whole library than on its folders, but it is off in tests.
    is_test = "/tests/" in entry["file"].removeprefix(str(ROOT))
    return [
        Compilation(entry["directory"], file, flags, entry["file"] if is_test else folder_of(file))
        for file in files
    ]


def command_outside_build(file: Path, build: Path) -> str | None:
    """For a file that nvcc, pip or another project compiles. None if its headers are not here."""
    ours = " ".join(f"-I{ROOT / name}" for name in ("include", "src", "kernels", "tests"))
    macros = """-DRETAIN_VERSION='""' -DBUNDLED_MODEL='""'"""
    if file.name == "board.c":  # It is written for ARM and newlib.
        return None
    if file.suffix == ".c":
        return f"cc -std=c99 {ours} -isystem {build} {macros}"
    if file.suffix == ".cu":
        nvcc = re.search(r"RETAIN_NVCC_WORKS:\w+=([^;]+)", (build / "CMakeCache.txt").read_text())
        return nvcc and (
            f"{CLANG} -std=c++17 {ours} -x cuda --cuda-device-only --cuda-gpu-arch=sm_80 "
            f"--cuda-path={Path(nvcc[1]).resolve().parents[1]} -Wno-unknown-cuda-version"
        )
    if re.search(r"#include <(ggml|llama|cute|onnxruntime)", file.read_text()):
        return None
    nanobind = Path(sysconfig.get_path("purelib"), "nanobind/include")
    theirs = ("/usr/include/eigen3", sysconfig.get_path("include"), nanobind)
    return f"c++ -std=c++20 {ours} {macros} " + " ".join(f"-isystem {path}" for path in theirs)


def compilations(build: Path) -> tuple[list[Compilation], list[str]]:
    """Those to check, and the names of the files that have none."""
    found = [
        compilation
        for entry in json.loads((build / "compile_commands.json").read_text())
        for compilation in compilations_in(entry)
        if not Path(compilation.file).is_relative_to(build)
        and "-DRETAIN_ISA=sse4" not in compilation.command  # The same code as for avx2.
    ]
    built, skipped = {compilation.file for compilation in found}, []
    listing = subprocess.check_output(["git", "ls-files", "*.c", "*.cpp", "*.cu"], cwd=ROOT)
    for name in listing.decode().splitlines():
        if (file := str(ROOT / name)) in built:
            continue
        if command := command_outside_build(ROOT / name, build):
            group = folder_of(file) if name.startswith("src/bindings/") else None
            found.append(Compilation(str(build), file, tuple(shlex.split(command)), group))
        else:
            skipped.append(name)
    return found, skipped


def find_inputs(ours: list[Compilation]) -> None:
    clang = shutil.which("clang-22")  # The scanner finds Clang's own headers from here.
    entries = [
        {
            "directory": each.directory,
            "file": each.file,
            "arguments": [clang, *each.command[1:], "-w", "-c", each.file, "-MD", f"-MT{i}"],
        }
        for i, each in enumerate(ours)
    ]
    with tempfile.NamedTemporaryFile("w") as database:
        json.dump(entries, database)
        database.flush()
        rules = subprocess.check_output(
            [SCANNER, "-compilation-database", database.name], text=True
        )
    for rule in rules.replace("\\\n", " ").splitlines():
        target, *names = shlex.split(rule)
        each = ours[int(target.removesuffix(":"))]
        each.inputs = [Path(each.directory, name) for name in names]
    if unread := [each.file for each in ours if not each.inputs]:
        sys.exit(f"{SCANNER} said nothing of {unread}")


def batches(stale: list[Compilation]) -> list[list[Compilation]]:
    """Joined, files take half the time, since most of it goes on their common headers.

    But alone, a missing #include cannot hide, and the analyser starts from more functions.
    """
    found: dict[object, list[Compilation]] = {}
    for each in stale:
        is_joined = each.group and len(stale) > FEW
        found.setdefault((each.group, each.command) if is_joined else each, []).append(each)
    return sorted(found.values(), key=len, reverse=True)


def costly_headers(batch: list[Compilation]) -> tuple[str, ...]:
    return tuple(name for name in COSTLY_HEADERS if any(name in c.costly_headers for c in batch))


def precompile(alike: list[list[Compilation]], folder: Path) -> list[str]:
    """The options that give these batches their headers, parsed once, if that saves time."""
    first, headers = alike[0][0], costly_headers(alike[0])
    if len(alike) < 3 or not headers:
        return []
    header = Path(tempfile.mkdtemp(dir=folder), "costly.hpp")
    header.write_text("".join(f"#include <{name}>\n" for name in headers))
    # clang-tidy defines this macro, and refuses a header that was parsed without it.
    options = ["-w", "-Xclang", "-setup-static-analyzer", "-fpch-instantiate-templates"]
    command = [CLANG, *first.command[1:], *options, str(header), "-o", f"{header}.pch"]
    subprocess.run(command, cwd=first.directory, check=True)
    return ["-include-pch", f"{header}.pch"]


def run_tidy(batch: list[Compilation], options: list[str]) -> subprocess.CompletedProcess[str]:
    first = batch[0]
    with tempfile.TemporaryDirectory() as folder:
        if len(batch) > 1:
            # Joined as text, since some checks pass over an included file. In the reverse of the
            # build's order, so that a file cannot lean on the one before it.
            joined = Path(folder, "joined.cpp")
            joined.write_bytes(b"".join(Path(each.file).read_bytes() for each in reversed(batch)))
            options = [*options, "-Xclang", "-remap-file", "-Xclang", f"{first.file};{joined}"]
        # A database of one entry, since a kernel file has one for each instruction set.
        arguments = [*first.command, *options, "-Wno-deprecated-declarations", "-c", first.file]
        entry = {"directory": first.directory, "file": first.file, "arguments": arguments}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        command = [TIDY, "--quiet", "-p", folder, first.file]
        return subprocess.run(command, capture_output=True, text=True)


def clean_part(batch: list[Compilation], options: list[str]) -> list[Compilation]:
    """Prints the findings in the rest, one file at a time so that their lines are right."""
    result = run_tidy(batch, options)
    if result.returncode == 0:
        return batch
    if len(batch) > 1:
        print(f"The files beside {batch[0].file} fail when joined, so they are checked alone.")
        return [each for each in batch if clean_part([each], options)]
    print(result.stdout + result.stderr, flush=True)
    return []


def count_failures(ours: list[Compilation], settings: bytes, passed: Path) -> int:
    def check(batch: list[Compilation], options: list[str]) -> int:
        clean = clean_part(batch, options)
        for each in clean:
            stamps[each].touch()
        return len(batch) - len(clean)

    find_inputs(ours)
    stamps = {each: passed / each.fingerprint(settings) for each in ours}
    with ThreadPoolExecutor(os.cpu_count()) as pool, tempfile.TemporaryDirectory() as folder:
        groups: dict[object, list[list[Compilation]]] = {}
        for batch in batches([each for each in ours if not stamps[each].exists()]):
            groups.setdefault((batch[0].command, costly_headers(batch)), []).append(batch)
        shared = pool.map(lambda group: precompile(group, Path(folder)), groups.values())
        checks = [
            pool.submit(check, batch, options)
            for group, options in zip(groups.values(), shared, strict=True)
            for batch in group
        ]
        return sum(each.result() for each in checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("cache", type=Path, help="the folder that remembers what has passed")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"  # Clang is quicker on huge pages.
    version = subprocess.check_output([TIDY, "--version"])
    settings = version + b"".join(f.read_bytes() for f in sorted(ROOT.glob("**/.clang-tidy")))
    ours, skipped = compilations(args.build.resolve())
    failures = count_failures(ours, settings, args.cache)
    print(f"clang-tidy: {len(ours) - failures} of {len(ours)} compilations are clean")
    print("Skipped, for lack of their headers:", *skipped)
    sys.exit(0 if ours and not failures else 1)


if __name__ == "__main__":
    main()
