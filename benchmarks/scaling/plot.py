"""Draws the ratios beside their goals, and each job's growth."""

from pathlib import Path

import matplotlib.pyplot as plt

from scaling.run import Figure

_PANELS = {
    "ratio": ("Ratios: shorter is better", 1),
    "growth": ("Time for ten times the size: 10 is linear", 10),
}
_MET, _MISSED, _NO_GOAL = "#2a7ab0", "#d9622b", "#9aa5ad"


def _colour(figure: Figure) -> str:
    if figure["most"] is None:
        return _NO_GOAL
    return _MET if figure["value"] <= figure["most"] else _MISSED


def draw(figures: list[Figure], path: Path) -> None:
    panels = {kind: [each for each in figures if each["kind"] == kind] for kind in _PANELS}
    if not (panels := {kind: bars for kind, bars in panels.items() if bars}):
        return
    plt.switch_backend("svg")
    plt.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "obit"})
    heights = [len(bars) + 3 for bars in panels.values()]
    sheet = plt.figure(figsize=(8.5, 0.23 * sum(heights) + 0.3), layout="constrained")
    grid = sheet.subplots(len(panels), squeeze=False, height_ratios=heights)
    for (axes,), (kind, bars) in zip(grid, panels.items(), strict=True):
        title, even = _PANELS[kind]
        values = [bar["value"] for bar in bars]
        axes.barh([bar["what"] for bar in bars], values, color=list(map(_colour, bars)))
        for at, bar in enumerate(bars):
            edge = axes.get_yaxis_transform()
            axes.text(1.01, at, bar["text"].split()[0], transform=edge, va="center")
            if bar["most"]:
                axes.vlines(bar["most"], at - 0.45, at + 0.45, color="black")
        axes.axvline(even, color="black", linewidth=0.6, linestyle=":")
        axes.set_xlim(0, min(1.05 * max(*values, 1.5 * even), 4 * even))  # the number is beside it
        axes.set_ylim(len(bars) - 0.4, -0.6)
        axes.set_title(title, loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
    sheet.supxlabel("A black mark is a goal. Blue meets it, and orange misses it.", fontsize=9)
    sheet.savefig(path, metadata={"Date": None, "Creator": None})
