"""Races retain against its peers and this machine's limits, and prints the results as Markdown.

sections:
  operator  prefill, decoding and two threads, against PyTorch, ggml and ONNX Runtime
  gates     gates and the delta rule, against plain retention, ggml and transformers
  models    RetNet 1.3B against llama.cpp, and the bundled model
  forms     the three forms of retention
  steps     the median and the slowest step of decoding
  length    time and memory from 10³ to 10⁷ tokens, beside softmax attention

`length` draws length.svg. `operator` and `models` together draw speed.svg.
RETAIN_CODE_PATH chooses retain's code path. The peers and the limits always use the machine's best.
"""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

from . import charts, contenders, forms, gates, length, machine, models, operators, steps
from .table import HEADING, Row


def with_heading(rows: Iterable[Row]) -> Iterator[str]:
    yield HEADING
    yield from map(str, rows)


@dataclass
class Drawing:
    """Where the charts go, and what the sections have measured for the README's."""

    folder: Path
    operator: charts.Panels = field(default_factory=dict)
    model: charts.Panels = field(default_factory=dict)


#: Each gives lines of Markdown.
SECTIONS: dict[str, Callable[[Drawing], Iterable[str]]] = {
    "operator": lambda drawing: with_heading(operators.rows(drawing.operator)),
    "gates": lambda _: with_heading(gates.rows()),
    "models": lambda drawing: with_heading(models.rows(drawing.model)),
    "forms": lambda _: forms.lines(),
    "steps": lambda _: steps.lines(),
    "length": lambda drawing: length.lines(drawing.folder / "length.svg"),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "bench/peers", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all of them")
    parser.add_argument(
        "--charts",
        type=Path,
        default=machine.ROOT / "docs",
        metavar="DIR",
        help="where speed.svg and length.svg go (default: docs/)",
    )
    args = parser.parse_args()
    for name in args.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section {name!r}; choose from {', '.join(SECTIONS)}")
    if not args.charts.is_dir():
        parser.error(f"--charts: {args.charts} is not a folder")

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    print(f"{contenders.setting()}; {contenders.versions()}.")
    drawing = Drawing(args.charts)
    for name in args.sections or SECTIONS:
        print(f"\n<!-- bench/peers {name} -->", flush=True)
        for line in SECTIONS[name](drawing):
            print(line, flush=True)
    if drawing.operator and drawing.model:
        chart = drawing.folder / "speed.svg"
        charts.draw_speeds(drawing.operator, drawing.model, contenders.setting(), chart)


if __name__ == "__main__":
    try:
        main()
    except contenders.RaceError as error:
        sys.exit(f"bench/peers: {error}")
