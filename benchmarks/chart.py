"""The README's chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from timing import Row

PATH = Path(__file__).parents[1] / "docs/speed.svg"


def draw(rows: Sequence[Row]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "webnn", "font.size": 9})
    figure = Figure(figsize=(7.5, 0.27 * len(rows) + 0.7), layout="constrained")
    axes = figure.subplots()
    low, ratios, high = zip(*(row.quartiles for row in rows), strict=True)
    colours = ["#999999" if "noise" in row.work else "#2f7fc1" for row in rows]
    axes.barh([row.work.partition(" (peer")[0] for row in rows], ratios, color=colours, height=0.65)
    axes.hlines(range(len(rows)), low, high, color="black", linewidth=1)
    for index, ratio in enumerate(ratios):
        axes.text(0.02, index, f"{ratio:.2f}", color="white", va="center")
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_xlabel("time over the peer's (median and quartiles)")
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PATH, metadata={"Date": None})
