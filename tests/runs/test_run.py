import json
import shutil

import numpy as np
import pytest

from mdajax import UserError, export_model, load_model, notebook, train_and_evaluate
from mdajax.data.sources import load_dataset
from mdajax.runs import folder as run_folder
from mdajax.runs import identity
from mdajax.runs.build import build_experiment
from mdajax.training import memory
from tests.support import DEVICES, folder_state, need_nnx, small_config

SETTINGS = {"selection.head": 1, "eval_every_steps": 20, "steps": 60}
CALLED = []


@pytest.fixture(scope="module")
def finished(cifar_dir, tmp_path_factory):
    folder, callbacks = tmp_path_factory.mktemp("run"), [lambda *row: CALLED.append(row)]
    return folder, train_and_evaluate(
        small_config(cifar_dir, SETTINGS), folder, callbacks=callbacks
    )


def description(cifar_dir, changes=()):
    return identity.describe(build_experiment(small_config(cifar_dir, changes)))


def test_a_run_learns_and_writes_its_folder(finished):
    folder, result = finished
    assert json.loads((folder / "result.json").read_text()) == result
    assert min(result["head_accuracies"]) > 0.4
    assert result["accuracy"] == result["head_accuracies"][1]
    assert (result["head"], result["split"], result["examples_evaluated"]) == (1, "test", 103)
    assert (result["steps"], result["parameters"]) == (60, 77_850)
    assert all(0 < beta < 1 for beta in result["beta"])
    assert result["views_per_second"] == pytest.approx(60 * 24 / result["training_seconds"])
    config = json.loads((folder / "config.json").read_text())
    assert (config["model"]["name"], config["devices"]) == ("wrn10_1", f"{DEVICES} x cpu")
    assert "jax" in config["versions"]
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows if "loss" in row] == [1, *range(5, 61, 5)]
    assert [row["step"] for row in rows if "head_accuracies" in row] == [20, 40, 60]
    for (step, metrics), row in zip(CALLED, rows, strict=True):
        assert {"step": step, **metrics}.items() >= row.items()
        assert metrics["loss"] > 0


def test_the_saved_model_scores_what_the_result_says(finished, cifar_dir):
    folder, result = finished
    test = load_dataset("cifar10", str(cifar_dir)).splits["test"]
    logits = load_model(folder / "model")(test.images / 255)
    assert np.mean(np.argmax(logits, 1) == test.labels) == result["accuracy"]


def test_repeating_a_finished_run_only_reports_it(finished, cifar_dir, tmp_path, capsys):
    folder, result = finished
    before, moved = folder_state(folder), shutil.copytree(cifar_dir, tmp_path / "moved")
    config = small_config(moved, SETTINGS | {"log_every_steps": 7, "checkpoint_every_steps": 3})
    assert train_and_evaluate(config, folder) == result
    assert f"{result['accuracy']:.2%}" in capsys.readouterr().out
    assert folder_state(folder) == before


def test_a_run_killed_just_before_its_result_finishes_without_training(
    finished, cifar_dir, tmp_path
):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    (folder / "result.json").unlink()
    assert train_and_evaluate(small_config(cifar_dir, SETTINGS), folder) == finished[1]
    assert (folder / "metrics.jsonl").read_text() == (finished[0] / "metrics.jsonl").read_text()


def test_another_experiment_is_refused_and_the_folder_untouched(finished, cifar_dir):
    folder, _ = finished
    before = folder_state(folder)
    with pytest.raises(UserError, match=r"different experiment \(seed is 0, not 1\)"):
        train_and_evaluate(small_config(cifar_dir, SETTINGS | {"seed": 1}), folder)
    assert folder_state(folder) == before


def test_test_labels_decide_nothing_but_do_make_other_data(finished, cifar_dir, tmp_path):
    folder, _ = finished
    other = shutil.copytree(cifar_dir, tmp_path / "data")
    records = np.fromfile(other / "test_batch.bin", np.uint8).reshape(103, -1)
    records[:, 0] = np.roll(records[:, 0], 1)
    records.tofile(other / "test_batch.bin")
    with pytest.raises(UserError, match="its images"):
        train_and_evaluate(small_config(other, SETTINGS), folder)
    assert train_and_evaluate(small_config(other, SETTINGS), tmp_path / "run")["accuracy"] < 0.3
    weights = "model/weights.safetensors"
    assert (tmp_path / "run" / weights).read_bytes() == (folder / weights).read_bytes()


def test_a_folder_in_use_is_refused_and_untouched(cifar_dir, tmp_path):
    with run_folder.Claim(tmp_path, description(cifar_dir)).held():
        before = folder_state(tmp_path)
        with pytest.raises(UserError, match="still going"):
            train_and_evaluate(small_config(cifar_dir), tmp_path)
        assert folder_state(tmp_path) == before


@pytest.mark.parametrize("name", ["config.json", "model", "metrics.jsonl"])
def test_somebody_elses_files_are_never_overwritten(cifar_dir, tmp_path, name):
    (tmp_path / name).write_text("{}")
    before = folder_state(tmp_path)
    with pytest.raises(UserError, match="not from an mdajax run"):
        train_and_evaluate(small_config(cifar_dir), tmp_path)
    assert folder_state(tmp_path) == before


def test_the_default_folder_changes_exactly_with_the_experiment(cifar_dir):
    def folder(changes=()):
        return notebook.workdir_for(small_config(cifar_dir, changes))

    assert folder().parent.name == "runs"
    assert folder() == folder({"data.dir": str(cifar_dir.parent), "log_every_steps": 3})
    assert folder() == folder({"augmentations": "randaugment, mixup, cutmix", "epochs": 2})
    assert folder() == folder({"augmix.width": 2})
    assert len({folder(), folder({"seed": 1}), folder({"mixup.alpha": 0.5})}) == 3


@pytest.mark.parametrize("lost", ["model/model.json", "model/weights.safetensors", "result.json"])
def test_a_lost_model_or_result_is_made_again(finished, cifar_dir, tmp_path, lost):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    (folder / lost).write_text('{"accuracy": 1')
    assert train_and_evaluate(small_config(cifar_dir, SETTINGS), folder) == finished[1]
    assert (folder / lost).read_bytes() == (finished[0] / lost).read_bytes()


def test_renamed_classes_are_refused_until_the_user_says_to_go_on(finished, cifar_dir, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    (names,) = shutil.copytree(cifar_dir, tmp_path / "data").glob("*.txt")
    names.write_text(names.read_text().replace("class 3", "cheetah"))
    config = small_config(names.parent, SETTINGS)
    assert notebook.workdir_for(config) != notebook.workdir_for(small_config(cifar_dir, SETTINGS))
    with pytest.raises(UserError, match=r"classes changed: no more class 3, now cheetah.*--force"):
        train_and_evaluate(config, folder)
    train_and_evaluate(config, folder, force=True)
    assert load_model(folder).class_names[3] == "cheetah"


def test_an_edit_of_mdajax_is_refused_but_another_release_goes_on(finished, cifar_dir, monkeypatch):
    config = small_config(cifar_dir, SETTINGS)
    before = notebook.workdir_for(config)
    monkeypatch.setattr(identity, "source_digest", lambda: "edited")
    assert notebook.workdir_for(config) != before
    with pytest.raises(UserError, match="own code was edited"):
        train_and_evaluate(config, finished[0])
    monkeypatch.setattr("mdajax.__version__", "99")
    assert train_and_evaluate(config, finished[0]) == finished[1]


def test_a_run_never_goes_inside_the_data_or_another_runs_files(finished, cifar_dir, tmp_path):
    (tmp_path / "link").symlink_to(cifar_dir)
    for folder in cifar_dir, tmp_path / "link/new/run", finished[0] / "checkpoints/7":
        with pytest.raises(UserError, match=r"inside the data|belongs to a run"):
            train_and_evaluate(small_config(cifar_dir), folder, force=True)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"model.name": "wrn100_64"}, "smaller model.name"),
        ({"batch_size": 96, "data.image_size": 512}, "batch_size or data.image_size"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_setting(
    cifar_dir, tmp_path, monkeypatch, changes, advice
):
    monkeypatch.setattr(memory, "available_bytes", lambda: 8 * 2**30)
    with pytest.raises(UserError, match=advice):
        train_and_evaluate(small_config(cifar_dir, changes), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_any_head_and_the_ensemble_score_what_the_result_says(finished, cifar_dir, tmp_path):
    (folder, result), test = finished, load_dataset("cifar10", str(cifar_dir)).splits["test"]
    logits = {h: load_model(folder, head=h)(test.images / 255) for h in (0, "cutmix", "ensemble")}
    first, _, last = result["head_accuracies"]
    accuracies = [np.mean(np.argmax(own, 1) == test.labels) for own in logits.values()]
    assert accuracies == [first, last, result["ensemble_accuracy"]]
    assert not np.allclose(logits[0], logits["cutmix"], atol=1e-3)
    with pytest.raises(UserError, match="Unknown head '3'"):
        load_model(folder, head=3)
    with pytest.raises(UserError, match="one head alone"):
        load_model(shutil.copytree(folder / "model", tmp_path / "copied"), head=0)
    need_nnx()
    assert export_model(load_model(folder, head="ensemble"), tmp_path / "m", "onnx") < 1e-3
