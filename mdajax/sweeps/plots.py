"""A sweep's figures as a picture."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mdajax.sweeps.jobs import Sweep
from mdajax.sweeps.tables import BEST_SINGLE, Entry, title

_PANELS_ACROSS = 3


def to_png(sweep: Sweep, entries: Sequence[Entry]) -> bytes:
    """One panel for each row, or one for all rows if the table has a single column."""
    is_list = len({entry.column for entry in entries}) == 1
    panels: dict[str, dict[str, Entry]] = {}
    for entry in entries:
        panel, label = (entry.column, entry.row) if is_list else (entry.row, entry.column)
        panels.setdefault(_plain(panel), {})[_plain(label)] = entry
    across = min(len(panels), _PANELS_ACROSS if len(panels) > 4 else 2)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(2 + 4.5 * across, 0.8 + 3.4 * down), layout="constrained")
    figure.suptitle(title(sweep))
    for i, (name, points) in enumerate(panels.items()):
        axes = figure.add_subplot(down, across, i + 1, ylabel=f"{sweep.plan.quantity} (%)")
        axes.set_title("" if name == "error" else name)
        _draw(axes, points, "mdajax, shortened" if sweep.is_shortened else "mdajax")
    if figure.axes[0].get_legend_handles_labels()[0]:
        figure.axes[0].legend()
    if any(entry.column == BEST_SINGLE for entry in entries):
        figure.supxlabel("* Chosen on test error, as in the paper.", fontsize="small")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": "mdajax sweep"})
    return picture.getvalue()


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # Matplotlib reads what lies between two as mathematics.


def _draw(axes: Axes, points: dict[str, Entry], our_label: str) -> None:
    series = [
        (our_label, [(entry.mean, entry.std) for entry in points.values()], "oC0", -0.06),
        ("paper, full recipe", [entry.paper for entry in points.values()], "sC7", 0.06),
    ]
    for label, figures, style, shift in series:
        means, stds = np.array(figures, float).T
        if np.isfinite(means).any():
            places = np.arange(len(points)) + shift
            axes.errorbar(places, means, np.nan_to_num(stds), fmt=style, capsize=3, label=label)
    axes.set_xticks(range(len(points)), list(points), rotation=30, ha="right")
    axes.set_xlim(-0.5, len(points) - 0.5)
    axes.grid(axis="y", alpha=0.3)
