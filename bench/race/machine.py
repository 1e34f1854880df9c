"""The programs that the race runs, each built when it is first needed, and the machine's limits."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "bench/race"
RETAIN = ROOT / "build/retain"
#: What is compiled for this machine alone.
PROGRAMS = ROOT / "build/race"


def run_json(*command: object) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in command]))


def build(target: str) -> None:
    """One of retain's own targets, as users build it."""
    script = 'set -e; source "$0"; build "$1"'
    subprocess.run(["bash", "-c", script, ROOT / "tools/setup.sh", target], check=True)


def llama_flags(target: str) -> list[str]:
    """Installs `ggml`, or `llama` with it, and gives the flags that find it."""
    prefix = subprocess.check_output([SOURCES / "install-llama", target], text=True).rstrip("\n")
    return [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]


@cache
def compile_native(source: str, *flags: str) -> Path:
    """Compiles a file of this folder for this processor. It may link with ggml or llama.cpp."""
    if "-lllama" in flags or "-lggml" in flags:
        flags = (*llama_flags("llama" if "-lllama" in flags else "ggml"), *flags)
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    program = PROGRAMS / Path(source).stem
    native = "-mcpu=native" if os.uname().machine == "aarch64" else "-march=native"
    subprocess.run(
        ["g++", "-std=c++20", "-O3", native, SOURCES / source, "-o", program, *flags], check=True
    )
    return program


def limit(name: str, threads: int) -> float:
    program = compile_native("limits.cpp", "-ffp-contract=fast", "-fopenmp")
    return float(run_json(program, name, threads))


def fma_peak(threads: int) -> float:
    """In FLOP/s, on float32."""
    return limit("fma", threads)


def read_bandwidth(threads: int) -> float:
    """In bytes/s, from main memory. One process in two reads a third less than the machine can."""
    return max(limit("read", threads) for _ in range(3))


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
