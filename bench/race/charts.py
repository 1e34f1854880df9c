"""The charts of the README and of docs/performance.md."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter

#: For each name, a figure at each length.
Curves = Mapping[str, Mapping[int, float]]
#: For each model, the tokens/s of each contender.
Panels = dict[str, dict[str, float]]

OURS, THEIRS, FAINT = "#0072b2", "#a0a6ab", "#666666"
matplotlib.rcParams.update(
    {
        # Text stays text, and the same figures give the same file.
        "svg.fonttype": "none",
        "svg.hashsalt": "retain",
        "font.sans-serif": ["DejaVu Sans"],
        "font.size": 9,
        "text.parse_math": False,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
)


def format_speed(speed: float) -> str:
    return f"{speed:,.0f}" if speed >= 100 else f"{speed:.1f}"


def save(figure: Figure, caption: str, path: Path) -> None:
    figure.supxlabel(caption, color=FAINT, fontsize=8)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw_bars(strip: SubFigure, panels: Panels) -> None:
    """Each panel is on its own scale, with retain's bar first."""
    names = list(dict.fromkeys(name for speeds in panels.values() for name in speeds))
    all_axes = strip.subplots(1, len(panels), sharey=True)
    for axes, (title, speeds) in zip(all_axes, panels.items(), strict=True):
        colours = [OURS if name == "retain" else THEIRS for name in names]
        bars = axes.barh(names, [speeds.get(name, 0) for name in names], color=colours)
        labels = [format_speed(speeds[name]) if name in speeds else "not run" for name in names]
        axes.bar_label(bars, labels, padding=3)
        axes.set(title=title, xticks=[], xlim=(0, 1.45 * max(speeds.values())))
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(left=False)
    all_axes[0].invert_yaxis()


def draw_speeds(works: Mapping[str, Panels], setting: str, path: Path) -> None:
    """A strip of panels for each kind of work."""
    figure = Figure(figsize=(10, 1.5 * len(works) + 0.3), layout="constrained")
    strips = figure.subfigures(len(works), squeeze=False, hspace=0.08)
    for strip, (title, panels) in zip(strips.flat, works.items(), strict=True):
        strip.suptitle(title, fontweight="bold")
        draw_bars(strip, panels)
    save(figure, setting, path)


def draw_curves(panels: Mapping[tuple[str, str], Curves], setting: str, path: Path) -> None:
    """A panel for each title and unit, against the length of the stream."""
    figure = Figure(figsize=(10, 3), layout="constrained")
    all_axes = figure.subplots(1, len(panels))
    for axes, ((title, unit), curves) in zip(all_axes, panels.items(), strict=True):
        for (name, curve), colour in zip(curves.items(), (OURS, "#d55e00"), strict=True):
            axes.loglog(list(curve), list(curve.values()), "o-", color=colour, label=name)
        axes.set(title=title, xlabel="Tokens so far")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_formatter(EngFormatter(unit))
        axes.minorticks_off()
        axes.grid(color="#e6e6e6")
    all_axes[0].legend(frameon=False)
    save(figure, setting, path)
