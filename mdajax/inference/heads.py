"""Any head of a finished run, or the ensemble of them all, from the run's last checkpoint."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

from mdajax.backbones import Stages
from mdajax.errors import UserError, unknown_name
from mdajax.inference.model_files import read_model
from mdajax.inference.saved_model import SavedModel
from mdajax.outputs import CHECKPOINT_FOLDER, CONFIG_FILE, RESULT_FILE


def load_model(
    directory: str | os.PathLike[str],
    backbone: Stages | None = None,
    *,
    head: int | str | None = None,
) -> SavedModel:
    """Opens a run's `model` folder, or the run's own. Nothing in it is run as code.

    Args:
        backbone: needed for a backbone of your own, unless it is registered.
        head: in place of the exported head, another's number or name, or `ensemble`.
    """
    model = read_model(directory := Path(directory).expanduser(), backbone)
    if head is None:
        return model
    run = directory if (directory / RESULT_FILE).exists() else directory.absolute().parent
    if not (run / RESULT_FILE).exists():
        raise UserError(f"{directory} holds one head alone. For another, give its run's folder.")
    result, config = (json.loads((run / name).read_bytes()) for name in (RESULT_FILE, CONFIG_FILE))
    names = result["head_names"]
    numbers = {name: names.index(name) for name in names} | {str(k): k for k in range(len(names))}
    if str(head) not in (*numbers, "ensemble"):
        raise unknown_name("head", str(head), [*numbers, "ensemble"])

    if len(names) == 1 or numbers.get(str(head)) == result["head"]:
        return model
    # The temperature and the prototypes are the exported head's.
    model = dataclasses.replace(model, temperature=1.0, familiarity=None)
    arrays = _last_variables(run, result["steps"])

    def variables(*parts: str) -> dict[tuple[str, ...], Any]:
        paths = [
            (own[0], part, *own[1:]) for own in flatten_dict(model.variables) for part in parts
        ]
        return {path: arrays[".".join(path)] for path in paths if ".".join(path) in arrays}

    if head == "ensemble":
        heads = variables("trunk", *(f"head{k}" for k in range(len(names))))
        shape = len(names), config["model"]["shared_blocks"]
        return dataclasses.replace(model, variables=unflatten_dict(heads), ensemble=shape)
    own = variables("trunk", f"head{numbers[str(head)]}")
    plain = {(path[0], *path[2:]): array for path, array in own.items()}
    return dataclasses.replace(model, variables=unflatten_dict(plain))


def _last_variables(run: Path, step: int) -> dict[str, Any]:
    """By dotted name. Their moving average takes their place, if the run kept one."""
    from mdajax.training import checkpoints  # Orbax is slow to import.

    try:
        arrays, _ = checkpoints.read(run / CHECKPOINT_FOLDER / str(step))
    except checkpoints.Damaged:
        raise UserError(
            f"The other heads are in {run / CHECKPOINT_FOLDER / str(step)}, which is missing or"
            " damaged. Leave the head out to use the exported one."
        ) from None
    return arrays | {
        k.removeprefix("average."): v for k, v in arrays.items() if k.startswith("average.")
    }
