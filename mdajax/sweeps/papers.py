"""The tables of Hu, Sun and Qin (2022) as settings, with the figures that they publish."""

from collections.abc import Callable, Mapping
from typing import Any

from mdajax.evaluation.corruptions import PAPERS_13
from mdajax.sweeps.plans import THREE, Cell, Outcome, Plan, methods

# Columns as in `methods`; a figure is the mean and, after ±, the standard deviation.
_TABLE1 = {
    "cifar10/resnet32": "5.6±0.1 4.6±0.0 5.6±0.0 4.8±0.2 4.5±0.1 4.8±0.1 4.4±0.1",
    "cifar10/wrn28_2": "4.6±0.1 3.4±0.1 4.3±0.1 3.8±0.1 3.3±0.0 3.3±0.1 3.1±0.1",
    "cifar10/wrn40_2": "4.6±0.0 3.0±0.1 3.9±0.2 3.4±0.1 2.9±0.1 3.1±0.1 2.7±0.1",
    "cifar10/densenet40": "5.5±0.0 4.3±0.1 5.3±0.2 4.8±0.1 4.5±0.1 4.7±0.1 4.1±0.1",
    "cifar10/resnext29_2x32d": "4.4±0.2 3.4±0.1 3.8±0.0 3.6±0.1 3.1±0.1 3.2±0.1 3.0±0.1",
    "cifar100/resnet32": "28.5±0.0 24.9±0.3 26.0±0.1 26.1±0.3 25.0±0.1 26.4±0.1 23.6±0.1",
    "cifar100/wrn28_2": "24.2±0.2 20.5±0.2 22.1±0.2 20.7±0.2 19.8±0.3 20.2±0.3 18.4±0.2",
    "cifar100/wrn40_2": "22.6±0.2 19.8±0.3 20.7±0.1 19.9±0.1 18.4±0.1 18.9±0.2 17.2±0.1",
    "cifar100/densenet40": "27.1±0.1 24.3±0.3 25.5±0.1 24.9±0.2 24.0±0.2 25.7±0.2 22.8±0.2",
    "cifar100/resnext29_2x32d": "21.2±0.1 18.6±0.3 20.0±0.2 19.4±0.3 17.8±0.3 18.0±0.3 16.8±0.2",
    "tiny_imagenet/preact_resnet18": (
        "37.0±0.2 34.6±0.2 35.1±0.5 33.5±0.3 32.1±0.5 31.7±0.2 29.6±0.2"
    ),
}
_TABLE1_RECIPES: dict[str, dict[str, Any]] = {
    "densenet40": {"epochs": 400},
    "resnext29_2x32d": {"epochs": 400},
    "preact_resnet18": {"epochs": 200, "optimizer.weight_decay": 1e-4},
}
_TABLE2 = {
    "160": "76.39 78.68 78.76 78.37 79.69 79.24 80.33",
    "224": "78.64 80.45 80.40 79.71 81.19 80.45 81.64",
}
# mCE, then the corruptions of `PAPERS_13`.
_TABLE3 = {
    "randaugment": "67.1 65.6 65.6 63.7 75.5 91.0 74.4 75.6 62.9 67.0 41.9 78.2 48.3 62.8",
    "mixup": "64.0 59.1 65.5 59.8 76.6 89.2 73.8 70.1 57.5 48.2 36.5 80.5 48.2 67.3",
    "cutmix": "76.1 76.2 77.7 81.8 81.1 92.5 84.6 77.3 75.3 74.8 54.4 85.3 53.9 74.3",
    "baseline1": "64.3 58.1 60.4 57.4 73.1 90.8 74.0 70.2 59.1 60.2 40.4 79.3 49.4 63.0",
    "baseline2": "66.5 62.4 63.2 63.2 78.4 93.1 73.8 74.1 56.9 59.7 39.3 83.6 53.1 63.9",
    "multi_da": "63.0 58.2 59.8 56.9 73.2 89.9 70.2 68.9 58.8 57.3 37.7 79.0 47.9 61.4",
}
_TABLE5 = {0.0: "19.7", 0.2: "19.0", 0.4: "18.9", 0.6: "18.6", 0.8: "18.9", 1.0: "19.9"}
_TABLE6 = {
    THREE: "19.8±0.3 18.4±0.2",
    ("randaugment", "mixup"): "20.4±0.4 19.4±0.2",
    ("randaugment", "cutmix"): "20.1±0.3 19.4±0.0",
    ("mixup", "cutmix"): "20.6±0.2 20.1±0.1",
}


def _table1() -> Plan:
    cells = []
    for row, figures in _TABLE1.items():
        data, model = row.split("/")
        recipe = {"data.name": data, "model.name": model, **_TABLE1_RECIPES.get(model, {})}
        for (column, method), figure in zip(methods().items(), figures.split(), strict=True):
            cells.append(Cell(row, column, recipe | method, figure))
    return Plan("Table I: methods on CIFAR and tiny-ImageNet", "Error", cells, best_single=min)


def _table2() -> Plan:
    def accuracy_at(size: str) -> Callable[[Outcome], float | None]:
        return lambda outcome: outcome["accuracy_by_size"].get(size)

    cells = [
        Cell(size, column, method, figure, accuracy_at(size))
        for size, figures in _TABLE2.items()
        for (column, method), figure in zip(methods().items(), figures.split(), strict=True)
    ]
    title = "Table II: ImageNet, by test size in pixels"
    return Plan(title, "Accuracy", cells, "imagenet", seeds=(0,), best_single=max)


def _table3() -> Plan:
    def score(row: str) -> Callable[[Outcome], float | None]:
        def measure(outcome: Outcome) -> float | None:
            scores = outcome.get("corruptions", {})
            return scores.get(row, scores.get("normalised_errors", {}).get(row))

        return measure

    cells = [
        Cell(row, column, methods()[column], figures.split()[i], score(row))
        for i, row in enumerate(["mce_13", *PAPERS_13])
        for column, figures in _TABLE3.items()
    ]
    quantity = "Error over AlexNet's"
    return Plan("Table III: ImageNet-C", quantity, cells, "imagenet", (0,), needs_corruptions=True)


def _variant(row: str, published: str, settings: Mapping[str, Any]) -> Cell:
    return Cell(row, "error", {**methods()["multi_da"], **settings}, published)


def _scheduled(name: str, published: str) -> Cell:
    return _variant(name, published, {"beta.schedule": name})


def _fixed(value: float) -> Cell:
    settings = {"beta.schedule": "fixed", "beta.value": value}
    return _variant(f"beta={value:g}", _TABLE5[value], settings)


def _table4() -> Plan:
    # Named by beta: the paper's words for these two rows contradict its Eq. 4.
    cells = [_scheduled("adaptive", "18.4"), _fixed(0.0), _fixed(1.0)]
    cells.append(_variant("self_only", "21.9", {"mutual_weight": 0.0}))
    return Plan("Table IV: the mutual loss", "Error", cells)


def _table5() -> Plan:
    cells = [*map(_fixed, _TABLE5), _scheduled("linear", "18.8"), _scheduled("adaptive", "18.4")]
    return Plan("Table V: schedules for beta", "Error", cells)


def _table6() -> Plan:
    cells = [
        Cell("+".join(names), column, methods(names)[column], figure)
        for names, figures in _TABLE6.items()
        for column, figure in zip(("baseline1", "multi_da"), figures.split(), strict=True)
    ]
    return Plan("Table VI: subsets of the augmentations", "Error", cells)


def _figure3() -> Plan:
    # The paper gives these as a plot only.
    cells = [_variant(str(n), "", {"model.shared_blocks": n}) for n in range(-1, 4)]
    return Plan("Fig. 3: the number of shared blocks", "Error", cells)


def _teachaugment() -> Plan:
    ablations: dict[str, dict[str, Any]] = {
        "teachaugment": {},
        "no_teacher": {"teachaugment.teacher_weight": 0.0},
        "no_colour_term": {"teachaugment.colour_weight": 0.0},
        "no_smoothing": {"teachaugment.smoothing": 0.0},
        "no_replay": {"teachaugment.snapshot_share": 0.0},
        "plain_objective": {"teachaugment.non_saturating": False},
    }
    learned = {"augmentations": "teachaugment"}
    cells = [Cell(name, "error", {"augmentations": name}) for name in ("none", "cutout")]
    cells += [Cell(row, "error", learned | settings) for row, settings in ablations.items()]
    return Plan("TeachAugment and its ablations", "Error", cells, "teachaugment")


PAPER_PLANS = {
    "table1": _table1(),
    "table2": _table2(),
    "table3": _table3(),
    "table4": _table4(),
    "table5": _table5(),
    "table6": _table6(),
    "figure3": _figure3(),
    "teachaugment": _teachaugment(),
}
