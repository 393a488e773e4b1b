"""The photo recipe from end to end, on tiny made-up weights."""

import csv
import json
import shutil

import chex
import numpy as np
import pytest
from PIL import Image

import mdajax
from mdajax.cli.commands import main
from mdajax.config.fields import changed
from mdajax.inference.model_files import save_model
from mdajax.inference.pretrained import load_pretrained
from mdajax.runs import features
from mdajax.runs.build import build_experiment
from mdajax.training import cache
from tests.support import folder_state, landscape, random_model, write_checkpoint, write_photos


def recipe(photos, weights, **changes):
    fields = {"data.dir": str(photos), "model.pretrained": str(weights), **changes}
    return changed(mdajax.load_config("folder"), fields)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One label is wrong, and one photo is there twice."""
    root = tmp_path_factory.mktemp("probed")
    photos = write_photos(root / "photos", {"<b>red": 20, "green": 20})
    (photos / "green/green_0.JPEG").rename(photos / "<b>red/stray.JPEG")
    shutil.copy(photos / "green/green_1.JPEG", photos / "green/twin.JPEG")
    before, weights = folder_state(photos), write_checkpoint(root / "weights")
    assert (
        main(
            [
                "train",
                str(photos),
                f"--config.model.pretrained={weights}",
                f"--workdir={root / 'out'}",
            ]
        )
        == 0
    )
    assert folder_state(photos) == before
    return root


def test_every_photo_is_measured_and_audited(run):
    result = json.loads((run / "out/result.json").read_text())
    assert (result["split"], result["examples_evaluated"]) == ("cross-validation", 41)
    assert (result["accuracy"], result["things_evaluated"]) == (40 / 41, 40)
    first, *others = rows_of(run / "out/audit.csv")
    assert list(first.values())[:3] == [str(run / "photos/<b>red/stray.JPEG"), "<b>red", "green"]
    assert any("twin" in row["path"] and "green_1.JPEG" in row["reason"] for row in others)
    page = (run / "out/report.html").read_text()
    assert ("<b>red" in page.replace("<b>&lt;", ""), "Its heat map" in page) == (False, True)


def test_predict_flags_other_things_and_explains(run, tmp_path):
    write_photos(new := tmp_path / "new", {"red": 3, "green": 3, "blue": 3}, seed=1)
    command = ["predict", f"--model={run / 'out'}", str(new), f"--output={tmp_path / 'a.csv'}"]
    assert main([*command, f"--explain={new / 'maps'}"]) == 2
    for _ in range(2):  # It replaces its own maps.
        assert main([*command, f"--explain={tmp_path / 'maps'}"]) == 0
    flagged = [row["path"] for row in rows_of(tmp_path / "a.csv") if row["unfamiliar"] == "true"]
    assert sum("blue" in path for path in flagged) == 3 >= len(flagged) - 1
    assert len(list(tmp_path.glob("maps/*/*.JPEG.png"))) == 9
    landscape(0).save(tmp_path / "maps/red/red_0.JPEG.png")
    assert main([*command, f"--explain={tmp_path / 'maps'}"]) == 2


def test_evaluate_gives_each_class_and_a_report(run, tmp_path, capsys):
    write_photos(tmp_path / "new", {"<b>red": 3, "green": 2}, seed=1)
    flags = [
        f"--model={run / 'out'}",
        f"--data={tmp_path / 'new'}",
        f"--report={tmp_path / 'r.html'}",
    ]
    assert main(["evaluate", *flags]) == 0
    assert "100.0%     100.0%        2  green" in capsys.readouterr().out
    assert "Reliability diagram" in (tmp_path / "r.html").read_text()


def test_ones_own_model_passes_on_its_classes_by_name(run, tmp_path):
    photos = write_photos(tmp_path / "photos", {"a new one": 6, "zed": 6, "green": 6}, seed=1)
    experiment = build_experiment(recipe(photos, run / "out/model", **{"model.name": "wrn10_1"}))
    ours, old = experiment.recipe.pretrained, mdajax.load_model(run / "out").variables
    chex.assert_trees_all_equal(ours["params"]["block2"], old["params"]["block2"])
    kernel, before = (features.known_classifier(own).kernel for own in (ours, old))
    np.testing.assert_array_equal(kernel[:, 1], before[:, 1])
    np.testing.assert_array_equal(kernel[:, 0], before.mean(1))

    shutil.copytree(run / "photos", more := tmp_path / "more")
    shutil.copytree(photos / "green", more / "blue")
    result = mdajax.train_and_evaluate(recipe(more, run / "out"), tmp_path / "out")
    assert (result["examples_evaluated"], result["by_class"][1]["recall"]) == (47, 1)


def test_own_splits_are_kept_and_a_stopped_pass_resumes(run, tmp_path, monkeypatch):
    photos = tmp_path / "photos"
    for seed, (split, count) in enumerate({"train": 5, "val": 2, "test": 3}.items()):
        write_photos(photos / split, {"a": count, "b": count}, seed)
    config, written, write = recipe(photos, run / "weights"), [], features._write

    def write_one(path, rows):
        write(path, rows)
        written.append(path.name)
        if len(written) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(features, "_ROWS_A_FILE", 4)
    monkeypatch.setattr(features, "_write", write_one)
    with pytest.raises(KeyboardInterrupt):
        mdajax.train_and_evaluate(config, tmp_path / "out")
    result = mdajax.train_and_evaluate(config, tmp_path / "out")
    assert written == ["0.npy", "4.npy", "8.npy"]
    assert (result["split"], result["examples_evaluated"], result["views"]) == ("test", 6, 10)


def test_the_weights_set_the_inputs_and_state_their_licence(tmp_path):
    photos = write_photos(tmp_path / "photos", {"a": 3, "b": 3}, size=(640, 120))
    weights = write_checkpoint(
        tmp_path / "w", "convnext_tiny", mean=[0, 0, 0], license="cc-by-nc-4.0"
    )
    experiment = build_experiment(recipe(photos, weights))
    assert (experiment.config.model.name, experiment.dataset.mean) == ("convnext", (0, 0, 0))
    assert "non-commercial" in experiment.dataset.notices[-1]
    assert experiment.eval_crop.size == (160, 32)
    (tall := Image.new("RGB", (120, 640))).paste("white", (0, 0, 120, 128))
    assert experiment.eval_crop.centre_crop(tall).mean() == pytest.approx(255 / 5, abs=1)


@pytest.mark.slow
def test_heads_train_on_a_cache_that_resumes_exactly(run, tmp_path, monkeypatch):
    fields = {"model.frozen_blocks": 2, "model.shared_blocks": 2, "model.cached_views": 2}
    fields |= {
        "augmentations": "none,mixup",
        "steps": 12,
        "batch_size": 16,
        "checkpoint_every_steps": 7,
    }
    config, counts, fill = recipe(run / "photos", run / "weights", **fields), [], cache._fill
    monkeypatch.setattr(cache, "_fill", lambda *given: counts.append(given[-1]) or fill(*given))
    out = tmp_path / "out"
    assert mdajax.train_and_evaluate(config, out)["accuracy"] > 0.8
    whole = (out / "model/weights.safetensors").read_bytes()
    shutil.rmtree(out / "checkpoints/12")
    shutil.rmtree(out / "model")
    mdajax.train_and_evaluate(config, out)
    assert (counts, (out / "model/weights.safetensors").read_bytes()) == ([4, 4], whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "views"), [("vit_tiny_patch16_224", "teachaugment"), ("convnext_tiny", "none")]
)
def test_thawed_blocks_learn_and_frozen_ones_stay(name, views, run, tmp_path):
    weights = write_checkpoint(tmp_path / "weights", name)
    fields = {"model.frozen_blocks": 1, "augmentations": views, "steps": 4, "batch_size": 8}
    result = mdajax.train_and_evaluate(recipe(run / "photos", weights, **fields), tmp_path / "out")
    model, start = mdajax.load_model(tmp_path / "out"), load_pretrained(str(weights))
    assert (result["split"], model.temperature != 1, bool(model.familiarity)) == (
        "validation",
        True,
        True,
    )
    ours, theirs = model.variables["params"], start.variables["params"]
    chex.assert_trees_all_equal(ours["block1"], theirs["block1"])
    with pytest.raises(AssertionError):
        chex.assert_trees_all_equal(ours["block2"], theirs["block2"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "convnext_atto", "resnet18"])
def test_the_heat_falls_on_a_pasted_object(name, tmp_path):
    def pasted(label, seed, corner):
        y, x = np.mgrid[-32:32, -32:32]
        shape = np.hypot(x, y) // 5 if label == "rings" else x // 8 + y // 8
        picture = landscape(seed, (160, 160)).convert("L").convert("RGB")
        picture.paste(Image.fromarray(np.uint8(shape % 2 * 255)), tuple(corner))
        return picture

    random = np.random.RandomState(0)
    for seed in range(24):
        (folder := tmp_path / "photos" / ("rings", "checks")[seed % 2]).mkdir(
            parents=True, exist_ok=True
        )
        pasted(folder.name, seed, random.randint(0, 96, 2)).save(folder / f"{seed}.png")
    fields = {"model.name": name, "data.image_size": 192 if "vit" not in name else 154}
    mdajax.train_and_evaluate(recipe(tmp_path / "photos", "auto", **fields), tmp_path / "out")
    model = mdajax.load_model(tmp_path / "out")
    for label, (left, top) in ("rings", (90, 6)), ("checks", (6, 90)):
        heat = np.asarray(model.explain(pasted(label, 99, (left, top)), side=160), float)
        glow = heat[..., 0] - heat[..., 2]
        assert glow[top : top + 64, left : left + 64].mean() > 2 * glow.mean()


def test_a_classifier_that_is_no_plain_linear_layer_is_trained_in_steps(run, tmp_path):
    save_model(random_model("fastnet4_4"), tmp_path / "model")
    config = build_experiment(recipe(run / "photos", tmp_path / "model")).config
    assert (config.probe.enabled, config.steps > 0) == (False, True)


@pytest.mark.parametrize("counts", [{"a": 2, "b": 2}, {"a": 9, "b": 1, "c": 2}])
def test_the_smallest_classes_are_learned_and_measured_where_they_can_be(counts, run, tmp_path):
    config = recipe(write_photos(tmp_path / "photos", counts), run / "weights")
    result = mdajax.train_and_evaluate(config, tmp_path / "out")
    assert result["classes_unmeasured"] == [name for name, n in counts.items() if n == 1]
    answers = mdajax.load_model(tmp_path / "out").predict(tmp_path / "photos")
    assert all(f"/{own.classes[0]}/" in own.path for own in answers)
