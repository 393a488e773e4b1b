"""The report's charts, as SVG files."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

_MAX_POINTS, _MAX_MARKED_POINTS, _MAX_CELLS = 200, 30, 250
_SHOWN = {"step", "loss", "head_losses", "head_accuracies", "beta", "views_per_second"}


def curves(rows: Sequence[Mapping[str, Any]], head_names: Sequence[str], split: str) -> bytes:
    """Each head's loss, accuracy and beta, from the rows of `metrics.jsonl`."""
    titles = {
        "head_losses": "Training loss",
        "head_accuracies": f"Accuracy on {split} data",
        "beta": "Beta",
    }
    if len(head_names) == 1:
        del titles["beta"]
    return _panels(rows, titles, head_names)


def other_curves(
    rows: Sequence[Mapping[str, Any]], head_names: Sequence[str]
) -> list[tuple[list[str], bytes]]:
    """Every other metric that is a number or has one for each head, three to a chart."""
    shapes = {name: np.shape(value) for row in rows for name, value in row.items()}
    names = [
        k for k, shape in shapes.items() if k not in _SHOWN and shape in ((), (len(head_names),))
    ]
    groups = [names[start : start + 3] for start in range(0, len(names), 3)]
    return [(own, _panels(rows, {name: name for name in own}, head_names)) for own in groups]


def _panels(
    rows: Sequence[Mapping[str, Any]], titles: Mapping[str, str], head_names: Sequence[str]
) -> bytes:
    figure, by_head = Figure((11, 3.3)), list[Any]()
    figure.subplots_adjust(0.06, 0.23, 0.99, 0.91, wspace=0.22)
    for place, (name, title) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(1, 3, place)
        points = _thinned([np.hstack([row["step"], row[name]]) for row in rows if name in row])
        marker = "o" if len(points) <= _MAX_MARKED_POINTS else ""
        lines = axes.plot(points[:, 0], points[:, 1:], marker=marker, markersize=3, linewidth=1.3)
        by_head = lines if len(lines) == len(head_names) else by_head
        if name == "head_accuracies":
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        axes.set_title(title, parse_math=False)
        axes.set(xlabel="Step", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    if len(head_names) > 1:
        figure.legend(
            by_head, head_names[: len(by_head)], loc="lower center", ncols=8, frameon=False
        )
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


def _thinned(points: list[np.ndarray]) -> np.ndarray:
    """A long log as the means of equal stretches."""
    table = np.array(points) if points else np.zeros((0, 2))
    if len(table) <= _MAX_POINTS:
        return table
    return np.array([stretch.mean(0) for stretch in np.array_split(table, _MAX_POINTS)])


def _svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
