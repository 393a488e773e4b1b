"""The report's charts, as SVG files."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

_MAX_POINTS, _MAX_MARKED_POINTS, _MAX_CELLS = 200, 30, 250


def curves(rows: Sequence[Mapping[str, Any]], head_names: Sequence[str], split: str) -> bytes:
    """Each head's loss, accuracy and beta, from the rows of `metrics.jsonl`."""
    titles = {
        "head_losses": "Training loss",
        "head_accuracies": f"Accuracy on {split} data",
        "beta": "Beta",
    }
    figure = Figure((11, 3.3))
    figure.subplots_adjust(0.05, 0.23, 0.99, 0.91, wspace=0.22)
    panels = figure.subplots(1, len(titles), sharex=True)
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        points = _thinned([[row["step"], *row[name]] for row in rows if name in row], head_names)
        marker = "o" if len(points) <= _MAX_MARKED_POINTS else ""
        lines = axes.plot(points[:, 0], points[:, 1:], marker=marker, markersize=3, linewidth=1.3)
        axes.set(title=title, xlabel="Step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    panels[0].set_xlim(left=0)
    panels[1].yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    figure.legend(lines, head_names, loc="lower center", ncols=8, frameon=False)
    return _svg(figure)


def confusion_map(labels: np.ndarray, answers: np.ndarray, num_classes: int) -> bytes:
    """The share of each true class (down) that got each answer (across), pooled if need be."""
    pooled = -(-num_classes // _MAX_CELLS)
    cells = -(-num_classes // pooled)
    counts = np.zeros((cells, cells))
    np.add.at(counts, (labels // pooled, answers // pooled), 1)
    figure = Figure((7.5, 6.3), layout="constrained")
    axes, end = figure.subplots(), cells * pooled - 0.5
    image = axes.imshow(
        counts / counts.sum(1, keepdims=True).clip(1),
        "Blues",
        PowerNorm(0.4, 0, 1),  # Rare confusions would not show on a linear scale.
        interpolation="none",
        extent=(-0.5, end, end, -0.5),
    )
    title = f"{pooled} neighbouring classes to a cell" if pooled > 1 else ""
    axes.set(xlabel="Number of the answer", ylabel="Number of the true class", title=title)
    figure.colorbar(image, format=PercentFormatter(1), shrink=0.8, label="Share of the row")
    return _svg(figure)


def _thinned(points: list[list[float]], head_names: Sequence[str]) -> np.ndarray:
    """A long log as the means of equal stretches."""
    table = np.reshape(points, (-1, 1 + len(head_names)))
    if len(table) <= _MAX_POINTS:
        return table
    return np.array([stretch.mean(0) for stretch in np.array_split(table, _MAX_POINTS)])


def _svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
