"""The study's results as a table and as a plot."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

PERPLEXITY_AT = (1, 2, 4, 16)  # Times the training length.
RESOLUTION_AT = (1, 2)

# A name and a colour for each preset.
STYLES = {
    "alibi": ("ALiBi", "#009e73"),
    "rope": ("RoPE", "#0072b2"),
    "xpos": ("xPos", "#d55e00"),
    "retnet": ("Retention, ζ = 1", "#555555"),
    "xpos-retention": ("xPos retention", "#cc79a7"),
}


@dataclass(frozen=True)
class Row:
    preset: str
    seed: int
    mask: str | None  # Retention has none.
    perplexity: list[float]  # At each of PERPLEXITY_AT.
    resolution: list[float]  # At each of RESOLUTION_AT.

    @property
    def label(self) -> str:
        return STYLES[self.preset][0] + (", second seed" if self.seed else "")


def markdown_table(rows: list[Row]) -> str:
    header = ["Model", "Mask"]
    header += [f"{times}×" for times in PERPLEXITY_AT]
    header += [f"R at {times}×" for times in RESOLUTION_AT]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        figures = [f"{x:.2f}" for x in row.perplexity] + [f"{x:z.4f}" for x in row.resolution]
        lines.append([row.label, row.mask or "", *figures])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def draw_panel(axes: Axes, title: str, rows: list[Row]) -> None:
    for row in rows:
        colour, dashes = STYLES[row.preset][1], ":" if row.seed else "-"
        axes.plot(PERPLEXITY_AT, row.perplexity, f"o{dashes}", c=colour, ms=4, label=row.label)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xscale("log")
    axes.set_xticks(PERPLEXITY_AT, [f"{times}×" for times in PERPLEXITY_AT])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("length / training length")
    axes.set_ylabel("perplexity")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    axes.legend(frameon=False, fontsize="small")


def write_plot(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="tight")
    titles = {"causal": "Causal attention", "blockwise": "Blockwise attention", None: "Retention"}
    panels = figure.subplots(1, len(titles))
    panels[2].sharey(panels[1])
    for axes, (mask, title) in zip(panels, titles.items(), strict=True):
        draw_panel(axes, title, [row for row in rows if row.mask == mask])
    panels[0].set_yscale("log")
    panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    panels[0].yaxis.set_major_formatter("{x:g}")
    panels[0].yaxis.set_minor_locator(NullLocator())
    panels[0].set_ylabel("perplexity, logarithmic")
    # So that the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "retain"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
