"""The README's chart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from timing import Row

PATH = Path(__file__).parents[1] / "docs/speed.svg"


def draw(panels: Mapping[str, Sequence[Row]]) -> None:
    """Panels of the same models, side by side, by title. The first sorts the models, with its worst last."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "webnn", "font.size": 8})
    models = [row.work for row in sorted(next(iter(panels.values())), key=lambda row: row.quartiles[1])]
    figure = Figure(figsize=(9, 0.2 * len(models) + 0.8), layout="constrained")
    subplots = figure.subplots(ncols=len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, rows) in zip(subplots, panels.items(), strict=True):
        quartiles = {row.work: row.quartiles for row in rows}
        low, ratios, high = zip(*(quartiles[model] for model in models), strict=True)
        axes.barh(models, ratios, color="#2f7fc1", height=0.7)
        axes.hlines(range(len(models)), low, high, color="black", linewidth=1)
        for index, ratio in enumerate(ratios):
            axes.text(0.02, index, f"{ratio:.2f}", color="white", va="center")
        axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
        axes.set(title=title, xlabel="our time over the peer's (median and quartiles)", ylim=(len(models) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PATH, metadata={"Date": None})
