"""`mdajax evaluate`, on a model that calls an image by its strongest colour."""

import json
import shutil

import numpy as np
import pytest

from mdajax import register_backbone
from mdajax.cli import commands
from mdajax.data.crops import CropSpec
from mdajax.evaluation.corruptions import ALEXNET_ERRORS, PAPERS_13, USUAL_15
from mdajax.inference.model_files import save_model
from mdajax.inference.saved_model import SavedModel
from mdajax.models.layers import Block, Classifier
from mdajax.models.networks import Normalization
from tests.support import write_photos

CLASSES = "red", "green", "blue"


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    stages = (lambda name: Block((), name=name)), (lambda name: Classifier(3, name=name))
    register_backbone("colours", lambda num_classes: stages)
    linear = {"kernel": np.eye(3, dtype=np.float32), "bias": np.zeros(3, np.float32)}
    variables = {"params": {"classifier": {"linear": linear}}}
    as_is = Normalization((0,) * 3, (1,) * 3)
    save_model(
        SavedModel("colours", CLASSES, CropSpec((8, 8)), as_is, variables), tmp_path / "model"
    )

    def run(*flags):
        output = tmp_path / "scores.json"
        model = f"--model={tmp_path / 'model'}"
        code = commands.main(["evaluate", model, f"--output={output}", *flags])
        printed = capsys.readouterr()
        return (printed.err, None) if code else (printed.out, json.loads(output.read_text()))

    return run


def write_level(folder, wrong):
    """Four images, of which `wrong` lie in the wrong class."""
    write_photos(folder, {"red": 4 - wrong, "blue": wrong}, size=(8, 8))


def test_classes_are_matched_by_name_and_the_test_split_is_preferred(evaluate, tmp_path):
    write_photos(tmp_path / "data/train", dict.fromkeys(CLASSES, 1))
    write_level(tmp_path / "data/test", wrong=1)
    printed, scores = evaluate(f"--data={tmp_path / 'data'}")
    assert (scores["accuracy"], scores["split"], scores["examples_evaluated"]) == (0.75, "test", 4)
    assert "75.00%" in printed
    assert evaluate(f"--data={tmp_path / 'data/train'}")[1]["accuracy"] == 1


def test_data_of_other_classes_is_refused(evaluate, cifar_dir):
    assert "not trained on the class 'class 0'" in evaluate(f"--data={cifar_dir}")[0]


@pytest.mark.slow
def test_imagenet_c_gives_both_mces_normalised_by_alexnet(evaluate, tmp_path):
    root = tmp_path / "c"
    for name in USUAL_15:
        for severity in range(1, 6):
            group = "blur" if "blur" in name else ""
            write_level(root / group / name / str(severity), 4 if name == "fog" else severity // 2)
    printed, scores = evaluate(f"--data={root}", "--corruptions")
    assert scores["errors_by_severity"]["zoom_blur"] == [0, 0.25, 0.25, 0.5, 0.5]
    relative = {name: (1 if name == "fog" else 0.3) / e for name, e in ALEXNET_ERRORS.items()}
    assert scores["mce_15"] == pytest.approx(np.mean(list(relative.values())))
    assert scores["mce_13"] == pytest.approx(np.mean([relative[name] for name in PAPERS_13]))
    assert f"{scores['mce_13']:.2%}" in printed

    shutil.rmtree(root / "contrast")
    _, partial = evaluate(f"--data={root}", "--corruptions")
    assert (partial["mce_15"], partial["mce_13"]) == (None, scores["mce_13"])
    shutil.rmtree(root / "snow/3")
    assert "snow/3 is missing" in evaluate(f"--data={root}", "--corruptions")[0]


def test_cifar_c_is_read_by_severity_and_not_normalised(evaluate, tmp_path):
    (root := tmp_path / "c").mkdir()
    labels = np.tile([0, 1], 5).astype(np.uint8)
    shown = np.where(np.arange(10) < 7, labels, 2)
    np.save(root / "labels.npy", labels)
    for name in USUAL_15:
        np.save(root / name, np.uint8(255 * np.eye(3)[shown, None, None] * np.ones((8, 8, 1))))
    _, scores = evaluate(f"--data={root}", "--corruptions")
    assert scores["errors_by_severity"]["fog"] == [0, 0, 0, 0.5, 1]
    assert scores["mean_error_15"] == pytest.approx(0.3)
    assert "mce_15" not in scores

    (root / "fog.npy").write_bytes((root / "fog.npy").read_bytes()[:-9])
    assert "fog.npy is damaged" in evaluate(f"--data={root}", "--corruptions")[0]
    np.save(root / "labels.npy", labels + 2)
    assert "not for a model of 3 classes" in evaluate(f"--data={root}", "--corruptions")[0]
