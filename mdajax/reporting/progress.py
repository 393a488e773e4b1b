"""A run's progress bars."""

from typing import Any

from tqdm import tqdm

from mdajax.console import progress_bar
from mdajax.training import devices

_FORMAT = "Training {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {remaining} left"


class Progress:
    """Shows loss, beta, speed and time left. It appears with the first step, after compilation."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._bar: tqdm[Any] | None = None
        self._accuracy: list[str] = []

    def show_step(self, step: int, metrics: dict[str, Any], views_per_second: float) -> None:
        beta = "/".join(f"{value:.2f}" for value in metrics["beta"])
        parts = [f"loss {metrics['loss']:.2f}", *([f"beta {beta}"] * (len(metrics["beta"]) > 1))]
        text = ", ".join([*parts, *self._accuracy, f"{views_per_second:,.0f} images/s"])
        if self._bar is None:
            self._bar = progress_bar(
                initial=step,
                total=self._steps,
                postfix=text,
                bar_format=_FORMAT,
                smoothing=0,
            )
        self._bar.set_postfix_str(text, refresh=False)
        self._bar.update(step - self._bar.n)

    def show_accuracy(self, accuracy: float) -> None:
        self._accuracy = [f"accuracy {accuracy:.1%}"]

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def image_bar(label: str, total: int) -> "tqdm[Any]":
    """For a pass over images, once that has taken a moment."""
    is_hidden = not devices.is_primary()
    return progress_bar(None, label, total, leave=False, unit=" images", delay=1, disable=is_hidden)
