"""Measures `retain serve` through HTTP. It exits with 1 if a target is missed."""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from race import machine
from race.table import Row, heading

from .soak import Load, soak
from .speed import speed


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/serve", description=__doc__)
    parser.add_argument("--program", type=Path, help="a retain, in place of this checkout's")
    commands = parser.add_subparsers(dest="command", required=True)

    fast = commands.add_parser("speed", help="SmolLM2 at q8 on two threads, for about a minute")
    fast.add_argument("--model", type=Path, help="that model, if it is already converted")
    fast.add_argument("--no-llama", action="store_true", help="leave out llama.cpp's server")

    long = commands.add_parser("soak", help="mixed load, with every answer checked")
    long.add_argument(
        "--model", default=machine.ROOT / "tests/data/chat", help="default: a tiny one"
    )
    long.add_argument("--minutes", type=float, default=60, help="default: %(default)s")
    long.add_argument("--pace", type=float, default=3, help="visits a second; default: %(default)s")
    long.add_argument("--cache-mib", type=int, default=2, help="live requests get as much again")
    long.add_argument("--threads", type=int, default=1)
    long.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def measure(given: argparse.Namespace, folder: Path) -> Iterable[Row]:
    program = given.program or machine.retain()
    if given.command == "soak":
        load = Load(given.minutes, given.pace, given.cache_mib, given.seed)
        return soak(program, given.model, given.threads, folder, load)
    from race.model_files import llama_file, retain_file  # It imports PyTorch.

    llama = None
    if not given.no_llama:
        server = machine.install("llama", "llama") / "lib/llama-server"
        if not server.exists():  # Its build never counts as up to date.
            machine.install("llama", "llama-server")
        llama = server, llama_file("smol", "q8")
    return speed(program, given.model or retain_file("smol", "q8"), llama, folder)


def main() -> None:
    given = parse_arguments()
    has_missed = False
    with tempfile.TemporaryDirectory() as folder:
        rows = measure(given, Path(folder))
        print(heading("Work", "Measured", "Target", "Met"))
        for row in rows:
            print(row, flush=True)
            has_missed |= row.met is False
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
