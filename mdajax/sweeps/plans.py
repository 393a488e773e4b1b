"""What a plan is: the cells of a table, each with its settings."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

#: A run's `result.json`, with the output of `evaluate --corruptions` under `corruptions`.
Outcome = Mapping[str, Any]

THREE = "randaugment", "mixup", "cutmix"


def _error(outcome: Outcome) -> float | None:
    accuracy = outcome.get("balanced_accuracy", outcome["accuracy"])
    return None if accuracy is None else 1 - accuracy


@dataclasses.dataclass(frozen=True)
class Cell:
    """What to change in the config, what share to read from each run, and the paper's figure.

    `budget` is the share of the config's epochs that it trains for.
    """

    row: str
    column: str
    settings: Mapping[str, Any]
    published: str = ""
    measure: Callable[[Outcome], float | None] = _error
    budget: float = 1.0


@dataclasses.dataclass(frozen=True)
class Plan:
    """A table.

    Attributes:
        config: the recipe that it is meant for; empty if it is for any.
        best_single: picks the best of the three single augmentations' means.
        chooses: whether it is there to choose among its rows, and so reads only validation data.
    """

    title: str
    quantity: str
    cells: Sequence[Cell]
    config: str = "cifar"
    seeds: tuple[int, ...] = (0, 1, 2)
    best_single: Callable[..., Any] | None = None
    needs_corruptions: bool = False
    chooses: bool = False


def methods(names: Sequence[str] = THREE) -> dict[str, dict[str, Any]]:
    """The settings for no DA, each single DA, both baselines and multi-DA."""
    singles = {name: {"method": "multi_da", "augmentations": name} for name in ("none", *names)}
    combined = "baseline1", "baseline2", "multi_da"
    return singles | {m: {"method": m, "augmentations": ",".join(names)} for m in combined}
