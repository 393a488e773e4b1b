"""The files of `predict --explain`."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mdajax.errors import UserError
from mdajax.files import write_atomically
from mdajax.inference.prediction import Prediction
from mdajax.inference.saved_model import SavedModel
from mdajax.outputs import Paths, check_place, check_replaceable
from mdajax.reporting.grids import is_png_of, png_of


def heat_map_paths(files: Sequence[str], folder: Path, data: Paths, force: bool) -> dict[str, Path]:
    """A safe place for each file's map, laid out as the files are below their common folder."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --explain a folder.")
    check_place(folder, "--explain", data)
    whole = {file: Path(os.path.abspath(file)) for file in files}  # noqa: PTH100  (keeps links)
    root = os.path.commonpath([path.parent for path in whole.values()] or [Path()])
    paths = {file: folder / f"{path.relative_to(root)}.png" for file, path in whole.items()}
    for parent in {path.parent for path in paths.values()}:
        check_place(parent, "--explain", data)
    for path in paths.values():
        check_replaceable(path, partial(is_png_of, "predict"), force=force)
    return paths


def write_heat_map(model: SavedModel, prediction: Prediction, path: Path) -> None:
    picture = model.explain(prediction.path, prediction.classes[0])
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, png_of("predict", picture))
