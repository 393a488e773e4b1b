import json
import signal

import chex
import jax
import pytest
from PIL import Image

from mdajax import UserError, load_model, train_and_evaluate
from mdajax.inference.model_files import save_model
from mdajax.runs.build import build_experiment
from mdajax.training.state import initial_state
from tests.cli.test_train import stop_midway
from tests.support import random_model, run_python, small_config, small_flags

ALONE = {"augmentations": "teachaugment", "teachaugment.replay_size": 2}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("teacher"), tuple(f"class {i}" for i in range(10))
    save_model(random_model("wrn10_1", names, (32, 32)), folder / "model")
    return str(folder / "model")


@pytest.mark.slow
def test_a_run_under_a_pretrained_teacher_logs_its_terms_and_draws(cifar_dir, teacher, tmp_path):
    settings = ALONE | {"teachaugment.teacher": teacher, "steps": 10, "eval_every_steps": 5}
    config = small_config(cifar_dir, settings)
    state = initial_state(build_experiment(config).recipe, 0, (32, 32))
    chex.assert_trees_all_equal(state.augmenters[0][-1][0].teacher, load_model(teacher).variables)

    train_and_evaluate(config, tmp_path)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-2])
    assert all(last[f"view0/{term}_loss"] > 0 for term in ("adversarial", "teacher", "colour"))
    assert len(set(last["view0/geometry_probability_by_class"])) > 1
    early, late = map(Image.open, sorted((tmp_path / "augmenter").iterdir()))
    assert early.height == 5 * 98
    assert early.tobytes() != late.tobytes()


def test_a_teacher_of_other_classes_is_refused(cifar_dir, teacher):
    settings = ALONE | {"teachaugment.teacher": teacher, "data.name": "fashion_mini"}
    with pytest.raises(UserError, match=r"class 0.*T-shirt"):
        build_experiment(small_config(cifar_dir, settings))


def test_as_a_fourth_view_its_teacher_starts_as_its_own_head(cifar_dir):
    config = small_config(cifar_dir, {"augmentations": "randaugment,mixup,cutmix,teachaugment"})
    state = jax.device_get(initial_state(build_experiment(config).recipe, 0, (32, 32)))
    own_head = state.params["trunk"] | state.params["head3"]
    chex.assert_trees_all_equal(state.augmenters[3][-1][0].teacher, own_head)


@pytest.mark.slow
def test_four_views_killed_and_resumed_end_with_the_same_weights(cifar_dir, tmp_path):
    settings = {"augmentations": "randaugment,mixup,cutmix,teachaugment", "steps": 40}
    settings |= {"teachaugment.replay_size": 3, "checkpoint_every_steps": 7}
    command = "-m", "mdajax.main", *small_flags(cifar_dir, settings)
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    stop_midway((*command, f"--workdir={broken}"), broken, signal.SIGKILL, devices=2)
    assert "Resuming" in run_python(*command, f"--workdir={broken}", devices=2).stdout
    assert run_python(*command, f"--workdir={whole}", devices=2).returncode == 0
    for name in "model/weights.safetensors", "augmenter/view3_step0000040.png":
        assert (broken / name).read_bytes() == (whole / name).read_bytes()
