"""The programs that the race runs, each built when it is first needed, and the machine's limits."""

import hashlib
import json
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "bench/race"
#: What is compiled for this machine alone.
PROGRAMS = ROOT / "build/race"
#: Linux can leave two new threads on one core for a second, which halves their speed.
PINNED = {"OMP_PROC_BIND": "true"}
#: A build of retain to take as it is, in place of this checkout's.
given_build: Path | None = None


class RaceError(Exception):
    pass


def run_json(*command: object, **environment: str) -> Any:
    words = [str(word) for word in command]
    return json.loads(subprocess.check_output(words, env=os.environ | environment))


@cache
def built(target: str, file: str) -> Path:
    """One of retain's own targets, as users build it."""
    if given_build:
        if not (given_build / file).exists():
            raise RaceError(f"--build: {given_build} has no {file}; build its target {target}")
        return given_build / file
    script = 'set -e; source "$0"; build "$1"'
    subprocess.run(["bash", "-c", script, ROOT / "tools/setup.sh", target], check=True)
    return ROOT / "build" / file


def retain() -> Path:
    return built("retain", "retain")


@cache
def install(peer: str, *arguments: str) -> Path:
    """Gives the path that the peer's script prints."""
    script = SOURCES / f"install-{peer}"
    return Path(subprocess.check_output([script, *arguments], text=True).rstrip("\n"))


@cache
def compile_native(source: str, *flags: str) -> Path:
    """Compiles a file of this folder for this processor. It may link with ggml or llama.cpp."""
    if "-lllama" in flags or "-lggml" in flags:
        prefix = install("llama", "llama" if "-lllama" in flags else "ggml")
        flags = (f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", *flags)
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    texts = [file.read_text() for file in (SOURCES / source, *sorted(SOURCES.glob("*.hpp")))]
    key = hashlib.sha256(repr((texts, flags, processor())).encode()).hexdigest()[:12]
    program = PROGRAMS / f"{Path(source).stem}-{key}"
    if not program.exists():
        native = "-mcpu=native" if os.uname().machine == "aarch64" else "-march=native"
        command = ["g++", "-std=c++20", "-O3", native, str(SOURCES / source), *flags]
        subprocess.run([*command, "-o", program], check=True)
    return program


def limit(name: str, threads: int) -> float:
    program = compile_native("limits.cpp", "-ffp-contract=fast", "-fopenmp")
    return float(run_json(program, name, threads, **PINNED))


def fma_peak(threads: int) -> float:
    """In FLOP/s, on float32."""
    return limit("fma", threads)


def int8_peak(threads: int) -> float:
    """In operations/s, of its vectors and not of a matrix unit. 0 if they have no such product."""
    return limit("int8", threads)


def read_bandwidth(threads: int) -> float:
    """In bytes/s, from main memory. It moves by a third, so take the highest of several."""
    return limit("read", threads)


def cores() -> int:
    return len(os.sched_getaffinity(0))


def spare_bytes() -> int:
    """What can be allocated without swapping, and without breaking a container's limit."""
    fields = Path("/proc/meminfo").read_text().split()
    spare = int(fields[fields.index("MemAvailable:") + 1]) * 1024
    quota = Path("/sys/fs/cgroup/memory.max")
    if quota.exists() and (allowed := quota.read_text().strip()).isdigit():
        return min(spare, int(allowed))
    return spare


def processor() -> str:
    lines = subprocess.check_output(["lscpu"], text=True, env={**os.environ, "LC_ALL": "C"})
    facts = dict(line.split(":", 1) for line in lines.splitlines() if ":" in line)
    name, family, model = (
        facts.get(key, "?").strip() for key in ("Model name", "CPU family", "Model")
    )
    return f"{name} (family {family}, model {model})"
