"""From a folder of photos to predictions, with the shipped recipe."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import mdajax
from mdajax.cli.commands import main
from mdajax.reporting.grids import is_png_of
from mdajax.runs.build import build_experiment
from tests.support import folder_state, landscape, write_photos


def untrained_config(photos, **changes):
    config = mdajax.load_config("folder")
    config.data.dir, config.model.pretrained = str(photos), ""
    config.update_from_flattened_dict(changes)
    return config


def test_validation_data_is_held_out_only_where_there_is_none(tmp_path):
    write_photos(tmp_path / "train", {"a": 20, "b": 20})
    assert len(build_experiment(untrained_config(tmp_path)).dataset.train) < 40
    write_photos(tmp_path / "test", {"a": 2}, seed=1)
    write_photos(tmp_path / "val", {"b": 3}, seed=2)
    splits = build_experiment(untrained_config(tmp_path)).dataset.splits
    assert {name: len(s) for name, s in splits.items()} == {"train": 40, "validation": 3, "test": 2}


@pytest.mark.parametrize(
    ("changes", "batch_size", "steps"),
    [
        ({}, 14, 60),
        ({"view_budget": 140}, 14, 10),
        ({"epochs": 1, "augmentations": "none,none,none"}, 4, 1),
    ],
)
def test_the_batch_and_the_epochs_fit_the_data(tmp_path, changes, batch_size, steps):
    write_photos(tmp_path / "train", {"a": 7, "b": 7})
    write_photos(tmp_path / "val", {"a": 1}, seed=1)
    config = build_experiment(untrained_config(tmp_path, **changes))
    assert (config.config.batch_size, config.config.steps) == (batch_size, steps)


def test_the_default_folder_never_lands_among_the_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(write_photos(tmp_path, {"a": 9, "b": 9}))
    with pytest.raises(mdajax.UserError, match="--workdir outside"):
        mdajax.train_and_evaluate(untrained_config("."))
    assert not (tmp_path / "runs").exists()


def test_preview_draws_each_view_and_writes_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(write_photos(tmp_path / "photos", {"a": 9, "b": 9}).parent)
    settings = ["data.dir=photos", "method=multi_da", "augmentations=none,mixup"]
    flags = ["--config=folder", "--output=p.png", "--images=4"]
    assert main(["preview", *flags, *(f"--config.{setting}" for setting in settings)]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "p.png"}
    assert is_png_of("preview", (tmp_path / "p.png").read_bytes())
    cells = np.asarray(Image.open("p.png"))[:, -4 * 162 :].reshape(3, 162, 4, 162, 3)
    original, plain, mixed = cells.mean((1, 3))
    assert np.abs(plain - original).max() < 10 < np.abs(mixed - original).max()


@pytest.mark.slow
def test_a_rare_class_is_learned_and_measured_and_evaluate_repeats_the_figure(tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", {"cat": 45, "dog": 4, "eel": 1}, size=(8, 8))
    settings = ["data.name=folder", f"data.dir={photos}", "augmentations=none,none", "steps=40"]
    flags = [f"--config.{s}" for s in [*settings, "batch_size=8", "data.validation_share=0.1"]]
    assert main(["train", "--config=quickstart", *flags, f"--workdir={tmp_path / 'out'}"]) == 0
    printed = capsys.readouterr().out
    assert "3: cat, dog, eel" in printed
    assert "held-out images: eel" in printed
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert (result["balanced_accuracy"], result["classes_unmeasured"]) == (1, ["eel"])
    assert result["head_chosen_by"] == "config"  # Not by the images that give the figure.

    model = shutil.copytree(tmp_path / "out/model", tmp_path / "copied")
    evaluate = ["evaluate", f"--model={model}", f"--data={photos}"]
    assert main([*evaluate, f"--output={tmp_path / 'out/result.json'}", "--force"]) == 2
    assert main([*evaluate, f"--output={tmp_path / 'out/scores.json'}"]) == 0
    scores = json.loads((tmp_path / "out/scores.json").read_text())
    # The run gave each half of its images the temperature of the other.
    shared = scores.keys() & result.keys() - {"split", "calibration_error"}
    assert all(scores[key] == result[key] for key in shared)
    assert (scores["split"], scores["examples_evaluated"]) == ("held-out", 5)


def test_preview_never_replaces_a_photo(tmp_path):
    write_photos(tmp_path / "photos", {"a": 9, "b": 9})
    landscape(0).save(tmp_path / "mine.png")
    before = folder_state(tmp_path)
    flags = ["preview", "--config=folder", f"--config.data.dir={tmp_path / 'photos'}"]
    assert main([*flags, f"--output={tmp_path / 'photos/a/a_0.JPEG'}", "--force"]) == 2
    assert main([*flags, f"--output={tmp_path / 'mine.png'}"]) == 2
    assert folder_state(tmp_path) == before
