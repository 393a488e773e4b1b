"""Turns a plan, a config and the user's filters into the runs to make."""

import dataclasses
import fnmatch
import json
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mdajax.config.augmentations import head_names
from mdajax.config.fields import all_settings, changed, from_fields, to_fields
from mdajax.config.files import load_config
from mdajax.data.dataset import Dataset
from mdajax.errors import UserError, unknown_name
from mdajax.outputs import RESULT_FILE
from mdajax.runs.build import DEFAULT_VALIDATION_SHARE, build_experiment, read_data
from mdajax.runs.folder import RUNS_FOLDER, find_folder_lazily, finished_result
from mdajax.runs.identity import describe
from mdajax.runs.plan import checked_config, is_probe_alone
from mdajax.sweeps.papers import PAPER_PLANS
from mdajax.sweeps.plans import Cell, Outcome, Plan
from mdajax.sweeps.studies import FOR_ANY_CONFIG, STUDIES, grid

CORRUPTIONS_FILE = "corruptions.json"

_BUDGETS = "epochs", "view_budget"
_BUILT_FROM = frozenset({"augmentations", "batch_size"})

Fields = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Job:
    """One run. Its folder follows from its identity, so plans that share a run make it once."""

    folder: Path
    fields: Fields = dataclasses.field(compare=False)

    def outcome(self) -> Outcome | None:
        """The result, if the run has finished."""
        result, scores = self.folder / RESULT_FILE, self.folder / CORRUPTIONS_FILE
        if not result.exists():
            return None
        extra = {"corruptions": json.loads(scores.read_bytes())} if scores.exists() else {}
        return json.loads(result.read_bytes()) | extra

    def is_trained(self) -> bool:
        return finished_result(self.folder) is not None


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The chosen cells with a job for each seed, and how they depart from the plan's recipe."""

    plan: Plan
    config: str
    cells: Sequence[tuple[Cell, Sequence[Job]]]
    departures: Sequence[str]
    is_shortened: bool

    @property
    def jobs(self) -> list[Job]:
        """Each once, a seed at a time, so that a whole table exists early."""
        by_seed = zip(*(jobs for _, jobs in self.cells), strict=True)
        return list(dict.fromkeys(job for jobs in by_seed for job in jobs))


def plan_sweep(
    name: str,
    workdir: Path,
    *,
    config: str = "",
    overrides: Fields,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    seeds: Sequence[int] = (),
    budget: float = 1.0,
    vary: Mapping[str, Sequence[Any]] = {},
) -> Sweep:
    """Checks every job's settings. Overrides beat the plan, and it the config.

    Data is read only to tell whether runs that `workdir` already holds are these jobs'.
    """
    plan = grid(vary) if vary else _find_plan(name, config, overrides)
    config = config or plan.config
    base, recipe = (to_fields(load_config(c)) for c in (config, plan.config or config))
    cells = _filter(_filter(plan.cells, "row", rows), "column", columns)
    _check_overrides(name, cells, overrides, vary)
    seeds = seeds or ([overrides["seed"]] if "seed" in overrides else plan.seeds)

    chosen, departures, is_shortened = [], set[str](), False
    settings = all_settings()
    job = partial(_job, workdir=workdir, datasets={})
    # A probe alone would be cross-validated, and so measured on other images than the rest.
    if base["probe.enabled"] and not (
        base["data.validation_share"] or overrides.get("data.validation_share")
    ):
        alone = [
            is_probe_alone(from_fields(_cell_fields(c, base, overrides, budget))) for c in cells
        ]
        overrides = {
            **overrides,
            **({} if all(alone) else {"data.validation_share": DEFAULT_VALIDATION_SHARE}),
        }
    for cell in cells:
        fields = _cell_fields(cell, base, _unbuilt(plan, cell, overrides), budget)
        full = _cell_fields(cell, recipe, {}, 1.0)
        differing = [k for k in fields if fields[k] != full[k] and not settings[k].incidental]
        departures |= {f"{k}={fields[k]}" for k in differing if k != "seed"}
        is_shortened |= "steps" in differing or any(fields[k] < full[k] for k in _BUDGETS)
        chosen.append((cell, [job(fields | {"seed": s}) for s in dict.fromkeys(seeds)]))
    if vary and len({jobs[0] for _, jobs in chosen}) < len(chosen):
        raise UserError(
            f"Some values of {', '.join(vary)} give the very same run. Is that an option of a part"
            " which the config does not choose?"
        )
    return Sweep(plan, config, chosen, sorted(departures), is_shortened)


def config_flags(config: str, fields: Fields) -> list[str]:
    """The flags that give `fields`, starting from `config`."""
    base = to_fields(load_config(config))
    return [f"--config={config}", *(f"--config.{k}={v}" for k, v in fields.items() if v != base[k])]


def _find_plan(name: str, config: str, overrides: Fields) -> Plan:
    fixed = PAPER_PLANS | STUDIES
    if name in fixed:
        return fixed[name]
    if name not in FOR_ANY_CONFIG:
        raise unknown_name("plan", name, [*fixed, *FOR_ANY_CONFIG])
    if not config:
        raise UserError(f"--plan={name} needs --config, the recipe to compare the methods on.")
    return FOR_ANY_CONFIG[name](changed(load_config(config), overrides))


def _unbuilt(plan: Plan, cell: Cell, overrides: Fields) -> Fields:
    """The overrides but those that a plan for any config has made this cell from already."""
    built = () if plan.config else _BUILT_FROM & cell.settings.keys()
    return {name: value for name, value in overrides.items() if name not in built}


def _filter(cells: Sequence[Cell], axis: str, patterns: Sequence[str]) -> Sequence[Cell]:
    names = list(dict.fromkeys(getattr(cell, axis) for cell in cells))
    matches = [fnmatch.filter(names, pattern) for pattern in patterns or ["*"]]
    if [] in matches:
        raise unknown_name(axis, patterns[matches.index([])], names)
    return [cell for cell in cells if any(getattr(cell, axis) in found for found in matches)]


def _check_overrides(plan: str, cells: Sequence[Cell], overrides: Fields, varied: Fields) -> None:
    free = {"epochs", *_BUILT_FROM} if plan in FOR_ANY_CONFIG else {"epochs"} - {*varied}
    for name in sorted(overrides.keys() - free):
        if len({repr(cell.settings[name]) for cell in cells if name in cell.settings}) > 1:
            raise UserError(
                f"{plan} varies {name}, so --config.{name} would make its cells alike. Leave it"
                " out, or narrow the plan with --rows or --columns."
            )


def _cell_fields(cell: Cell, base: Fields, overrides: Fields, budget: float) -> dict[str, Any]:
    fields = {**base, **cell.settings, **overrides}
    if cell.published and "epochs" not in overrides:  # A shorter config shortens the paper's rows.
        fields["epochs"] = min(base["epochs"], fields["epochs"])
    heads, budget = len(head_names(from_fields(fields))), budget * cell.budget
    fields["epochs"] = round(fields["epochs"] * budget, 9)
    fields["view_budget"] = math.ceil(fields["view_budget"] * budget)
    # Here `steps` is a single-view budget too, so that every method sees as much data.
    fields["steps"] = fields["steps"] and max(1, round(fields["steps"] * budget) // heads)
    if heads == 1:
        fields |= {"selection.head": 0, "selection.runs": 0}
    return to_fields(checked_config(from_fields(fields)))


def _job(fields: Fields, workdir: Path, datasets: dict[str, Dataset]) -> Job:
    config = from_fields(fields)

    def description() -> dict[str, Any]:
        source = repr([config.data.name, config.data.dir, config.data.groups, config.data.labels])
        if source not in datasets:
            datasets.clear()  # A plan's rows come one data set after another.
            datasets[source] = read_data(config)
        return describe(build_experiment(config, datasets[source]))

    return Job(find_folder_lazily(workdir / RUNS_FOLDER, config, description), fields)
