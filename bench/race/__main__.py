"""Races retain against its peers and this machine's limits, and prints the results as Markdown.

sections:
  operator  prefill, decoding and two threads, against PyTorch, ggml and ONNX Runtime
  gates     gates and the delta rule, against plain retention, ggml and transformers
  models    the same checkpoints in retain, llama.cpp and OpenVINO GenAI
  drafts    guessing ahead, against plain decoding
  command   the first token, 16 streams, and the bundled model
  forms     the three forms of retention
  steps     the median and the slowest step of decoding
  length    time and memory from 10³ to 10⁷ tokens, beside softmax attention

`length` draws length.svg, and `models` speed.svg if none of its models, types or rows is left out.
RETAIN_CODE_PATH chooses retain's code path. The peers and the limits always use the machine's best.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from . import command, contenders, forms, gates, length, machine, models, operators, steps
from .checkpoints import TITLES
from .table import Choice, with_heading

LISTS = {
    "models": list(TITLES),
    "types": ["q8", "q4"],
    "rows": [*models.WORKS, "bfloat16", "attention", "threads"],
    "peers": ["llama", "openvino"],
}


def models_section(choice: Choice, charts: Path) -> Iterable[str]:
    chosen = {*choice.models, *choice.types, *choice.rows}
    is_whole = chosen >= {*LISTS["models"], *LISTS["types"], *models.WORKS}
    return models.lines(choice, charts / "speed.svg" if is_whole else None)


#: Each gives lines of Markdown, and may draw into the folder.
SECTIONS: dict[str, Callable[[Choice, Path], Iterable[str]]] = {
    "operator": lambda choice, _: operators.lines(choice),
    "gates": lambda choice, _: with_heading(gates.rows(choice.turns)),
    "models": models_section,
    "drafts": lambda choice, _: command.drafts(choice),
    "command": lambda choice, _: with_heading(command.rows(choice)),
    "forms": lambda *_: forms.lines(),
    "steps": lambda *_: steps.lines(),
    "length": lambda _, charts: length.lines(charts / "length.svg"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/peers", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="default: all of them")
    for name, words in LISTS.items():
        add(f"--{name}", nargs="*", choices=words, default=words, help="default: all of them")
    add("--turns", type=int, default=6, metavar="N", help="that each contender gets (default: 6)")
    add("--build", type=Path, metavar="DIR", help="a build of retain to race as it is")
    add("--prepare", action="store_true", help="only make the files of `models`")
    docs = machine.ROOT / "docs"
    add("--charts", type=Path, default=docs, metavar="DIR", help="for the charts (default: docs/)")
    args = parser.parse_args()
    for name in args.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section {name!r}; choose from {', '.join(SECTIONS)}")
    if not args.charts.is_dir():
        parser.error(f"--charts: {args.charts} is not a folder")
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    machine.given_build = args.build and args.build.resolve()
    choice = Choice(args.models, args.types, args.rows, args.peers, args.turns)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    if args.prepare:
        models.prepare(choice)
        return
    print(f"{contenders.setting()}.")
    for name in args.sections or SECTIONS:
        print(f"\n<!-- bench/peers {name} -->", flush=True)
        for line in SECTIONS[name](choice, args.charts):
            print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except (machine.RaceError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/peers: {error}")
