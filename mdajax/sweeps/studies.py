"""Our own plans: reproducing the paper's main cell, going beyond it, and comparing methods."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from mdajax.config.augmentations import augmentation_names
from mdajax.sweeps.plans import THREE, Cell, Outcome, Plan, methods

_BUDGET_DIVISORS = 100, 30, 10, 3, 1
_MULTI_DA = methods()["multi_da"]


def _reproduce() -> Plan:
    def of_head(head: int) -> Callable[[Outcome], float]:
        return lambda outcome: 1 - outcome["head_accuracies"][head]

    cells = [Cell("multi_da", "error", _MULTI_DA, "18.4±0.2")]
    cells += [Cell(f"{n} head", "error", _MULTI_DA, "", of_head(k)) for k, n in enumerate(THREE)]
    cells += [Cell("baseline1", "error", methods()["baseline1"], "19.8±0.3")]
    return Plan("The paper's CIFAR-100 and WRN-28-2 cell", "Error", cells, seeds=(0,))


def _choice(title: str, variants: Mapping[str, Mapping[str, Any]]) -> Plan:
    def error(outcome: Outcome) -> float:
        return 1 - outcome["validation_accuracies"][0]

    held_out = {**_MULTI_DA, "data.validation_share": 0.1}
    rows = {"paper": {}, **variants}.items()
    cells = [Cell(row, "error", {**held_out, **changes}, "", error) for row, changes in rows]
    return Plan(title, "Error", cells, seeds=(0,), chooses=True)


def _several_views(config: ConfigDict) -> list[str]:
    """The config's augmentations. One alone would make all the methods alike, so it gets more."""
    names = augmentation_names(config)
    if len(set(names)) > 1:
        return names
    return list(THREE) if names[0] in ("none", *THREE) else [names[0], *THREE[1:]]


def _compare(config: ConfigDict) -> Plan:
    rows = methods(_several_views(config)).items()
    cells = [Cell(row, "error", settings) for row, settings in rows]
    return Plan("Methods at one data budget", "Error", cells, config="")


def _budgets(config: ConfigDict) -> Plan:
    names = _several_views(config)
    columns = {name: methods(names)[name] for name in ("baseline1", "multi_da")}
    columns["multi_da_short"] = columns["multi_da"] | {
        "sources": "distinct",
        "loss.reduction": "mean_over_views",
        "batch_size": round(config.batch_size / len(names)) or 1,
        "shrink_batch": True,
    }
    cells = [
        Cell(f"1/{divisor}".removesuffix("/1"), column, settings, budget=1 / divisor)
        for divisor in _BUDGET_DIVISORS
        for column, settings in columns.items()
    ]
    return Plan("Methods by share of the config's budget", "Error", cells, config="")


def grid(values: Mapping[str, Sequence[Any]]) -> Plan:
    """A column for each value of the last of several fields, and a row for all the others'."""
    cells = []
    for chosen in itertools.product(*values.values()):
        settings = dict(zip(values, chosen, strict=True))
        labels = [f"{name}={value}" for name, value in settings.items()]
        column = labels.pop() if len(labels) > 1 else "error"
        cells.append(Cell(" ".join(labels), column, settings))
    return Plan(f"Varying {', '.join(values)}", "Error", cells, config="")


STUDIES = {
    "reproduce": _reproduce(),
    "silent": _choice(
        "Points on which the paper is silent",
        {
            "mean_loss": {"loss.reduction": "mean"},
            "per_view_norm": {"model.batch_norm": "per_view"},
            "increasing_table": {"randaugment.table": "increasing"},
            "mix_per_batch": {"mixup.per_batch": True, "cutmix.per_batch": True},
        },
    ),
    "beyond": _choice(
        "Beyond the paper, at its data budget",
        {
            "four_views": {"augmentations": ",".join([*THREE, "trivial_augment"])},
            "five_views": {"augmentations": ",".join([*THREE, "trivial_augment", "teachaugment"])},
            "averaged": {"average.decay": 0.999},
            "temperature": {"loss.temperature": 3.0},
            "ensemble_teacher": {"loss.teacher": "ensemble"},
            "distinct_sources": {"sources": "distinct"},
        },
    ),
}

#: Plans that are made from a config, and so suit any.
FOR_ANY_CONFIG = {"compare": _compare, "budgets": _budgets}
