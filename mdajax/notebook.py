"""What the notebooks call. The functions that show something need IPython, as notebooks have it."""

import csv
import html
import importlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from mdajax.data.download import FOLDER_VARIABLE
from mdajax.data.sources import load_dataset
from mdajax.errors import UserError
from mdajax.inference.prediction import read_picture
from mdajax.inference.saved_model import SavedModel
from mdajax.outputs import AUDIT_FILE, PICTURE_FOLDER, REPORT_FILE, RESULT_FILE
from mdajax.reporting.charts import curves
from mdajax.reporting.grids import captioned_row, encode
from mdajax.reporting.metrics import read_metrics
from mdajax.runs.build import build_experiment
from mdajax.runs.folder import find_folder
from mdajax.runs.identity import describe
from mdajax.runs.preview import preview
from mdajax.training import devices

Folder = str | os.PathLike[str]

_DRIVE, _SHOWN = "/content/drive", 6


def check_devices(*, need_accelerator: bool) -> None:
    """Says which devices JAX found, and refuses a CPU where an accelerator is needed."""
    print(f"Devices: {devices.describe()}")
    if devices.platform() != "cpu":
        return
    advice = "In Colab, choose a TPU or GPU under Runtime > Change runtime type."
    if need_accelerator:
        raise UserError(f"JAX found no TPU or GPU, and the full run needs one. {advice}")
    print(f"JAX found no TPU or GPU, so this runs on the CPU. {advice}")


def runs_folder(*, on_drive: bool = False) -> Path:
    """Where runs go. Colab wipes its own disk, so a long run there belongs on Google Drive.

    From then on, downloads are kept there too.
    """
    if on_drive and "google.colab" in sys.modules:
        importlib.import_module("google.colab.drive").mount(_DRIVE)
        folder = Path(_DRIVE, "MyDrive", "mdajax")
        os.environ.setdefault(FOLDER_VARIABLE, str(folder / "downloads"))
        return folder
    return Path("runs").absolute()


def workdir_for(config: ConfigDict, *, on_drive: bool = False) -> Path:
    """A folder named after the run, so that the same one resumes and any other starts afresh."""
    runs, experiment = runs_folder(on_drive=on_drive), build_experiment(config)
    folder = find_folder(runs, experiment.config, describe(experiment))
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


def write_class_folders(
    data_name: str,
    folder: Folder,
    *,
    data_dir: str = "",
    classes: int | None = None,
    per_class: int | None = None,
) -> Path:
    """Writes a data set's first classes and images as `folder/SPLIT/CLASS/ROW.png`."""
    dataset = load_dataset(data_name, data_dir)
    for split, examples in dataset.splits.items():
        for label, name in enumerate(dataset.class_names[:classes]):
            place = Path(folder, split, name.replace("/", " or ").lstrip("."))
            place.mkdir(parents=True, exist_ok=True)
            for row in np.flatnonzero(examples.labels == label)[:per_class].tolist():
                if not (place / f"{row}.png").exists():
                    examples.picture(row).save(place / f"{row}.png")
    return Path(folder)


def show_views(config: ConfigDict) -> None:
    """Training images above each head's view of them."""
    _show("image/png", preview(config))


def show_curves(workdir: Folder) -> None:
    """Each head's loss, accuracy and beta over a finished run."""
    result, rows = json.loads(Path(workdir, RESULT_FILE).read_bytes()), read_metrics(workdir)
    watched = "validation" if result["validation_accuracies"] else "test"
    _show("image/svg+xml", curves(rows, result["head_names"], watched).decode())


def show_augmenter(workdir: Folder) -> None:
    """TeachAugment's draws at the run's first evaluation and at its last."""
    pictures = sorted(Path(workdir, PICTURE_FOLDER).glob("*.png"))
    for picture in dict.fromkeys(pictures[:1] + pictures[-1:]):
        print(picture.stem)
        _show("image/png", picture.read_bytes())


def show_audit(workdir: Folder) -> None:
    """The photos that a run on a folder doubts most, with their labels and what it suggests."""
    with Path(workdir, AUDIT_FILE).open(encoding="utf-8", errors="surrogateescape") as file:
        rows = list(csv.DictReader(file))
    print(f"{len(rows)} to look at, in {Path(workdir, AUDIT_FILE)}")
    if rows := [row for row in rows if Path(row["path"]).is_file()][:_SHOWN]:
        doubts = [f"looks like {r['suggested']}" if r["suggested"] else r["reason"] for r in rows]
        captions = [f"in {r['class']}\n{doubt[:22]}" for r, doubt in zip(rows, doubts, strict=True)]
        _show_row([read_picture(row["path"], 160, {}) for row in rows], captions)


def show_heat_maps(model: SavedModel, photos: Sequence[Folder]) -> None:
    """Each photo with the model's answer, glowing where the model finds it."""
    found = [own for own in model.predict(photos) if not own.error][:_SHOWN]
    captions = [f"{own.classes[0]} {own.probabilities[0]:.0%}" for own in found]
    _show_row([model.explain(own.path, own.classes[0]) for own in found], captions)


def show_report(workdir: Folder) -> None:
    """The run's `report.html`, in a frame that keeps its style to itself."""
    page = html.escape(Path(workdir, REPORT_FILE).read_text(encoding="utf-8"))
    _show("text/html", f'<iframe sandbox srcdoc="{page}" width="100%" height="800"></iframe>')


def _show_row(pictures: Sequence[Image.Image], captions: Sequence[str]) -> None:
    _show("image/jpeg", encode(captioned_row(pictures, captions), "JPEG"))


def _show(kind: str, content: str | bytes) -> None:
    from IPython.display import display

    display({kind: content}, raw=True)
