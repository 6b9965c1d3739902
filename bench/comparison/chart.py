"""Draws the time to the first token against the size of the prompt."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from comparison.timing import Json

LINES: dict[str, tuple[str, Json]] = {
    "default": ("memshift", {"color": "#d1495b", "linewidth": 2.5}),
    "exact": ("memshift, exact mode", {"color": "#d1495b", "linestyle": ":"}),
    "llama.cpp": ("llama.cpp", {"color": "#00798c"}),
    "llama.cpp --cache-reuse": ("llama.cpp --cache-reuse", {"color": "#00798c", "linestyle": "--"}),
    "vLLM": ("vLLM", {"color": "#edae49"}),
    "transformers": ("transformers", {"color": "#555555"}),
}


def draw(results: Sequence[Json], file: Path) -> None:
    """A panel for each result. Bars span the rounds."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 9})
    figure = Figure(figsize=(4.4 * len(results), 3.2), layout="constrained")
    (panels,) = figure.subplots(1, len(results), squeeze=False, sharey=True)
    for panel, result in zip(panels, results, strict=True):
        points = result["first_token"]
        sizes = [point["tokens"] for point in points]
        for side, (label, style) in LINES.items():
            if side not in points[0]["ms"]:
                continue
            middle, least, most = (
                [point["ms"][side][name] / 1000 for point in points]
                for name in ("median", "least", "most")
            )
            panel.loglog(sizes, middle, marker=".", label=label, **style)
            panel.vlines(sizes, least, most, color=style["color"], linewidth=1)
        panel.set_xticks(sizes, [f"{point['tokens']:,}\n({point['notes']})" for point in points])
        panel.set_title(f"{Path(result['model']).name}, on {result['threads']} CPU cores")
        panel.set(xlabel="Prompt tokens (notes)", xlim=(min(sizes) / 1.2, max(sizes) * 1.2))
        panel.yaxis.set_major_formatter("{x:g} s")
        panel.minorticks_off()
        panel.grid(color="#e4e4e4")
    panels[0].set_ylabel("Time to the first token")
    panels[0].legend(frameon=False, fontsize=8)
    figure.savefig(file, metadata={"Date": None, "Creator": None})
