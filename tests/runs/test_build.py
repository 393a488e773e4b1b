import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax import UserError, default_config, load_config
from mdajax.config.files import shipped_configs
from mdajax.runs.build import build_experiment
from tests.support import small_config, write_photos

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("changes", "heads", "steps"),
    [
        ({}, ("randaugment", "mixup", "cutmix"), 28),
        ({"augmentations": " cutmix, mixup"}, ("cutmix", "mixup"), 42),
        ({"augmentations": "none"}, ("none",), 84),
        ({"method": "baseline1"}, ("baseline1",), 84),
        ({"method": "baseline2"}, ("baseline2",), 84),
        ({"epochs": 0.5}, ("randaugment", "mixup", "cutmix"), 2),
        ({"steps": 5}, ("randaugment", "mixup", "cutmix"), 5),
    ],
)
def test_every_method_gets_the_same_budget_of_views(cifar_dir, changes, heads, steps):
    experiment = build_experiment(small_config(cifar_dir, {"steps": 0, "epochs": 7} | changes))
    assert (experiment.head_names, experiment.config.steps) == (heads, steps)


@pytest.mark.parametrize(
    ("changes", "mixed_share"),
    [
        ({"method": "baseline1"}, 2 / 3),
        ({"method": "baseline2"}, 1),
        ({"method": "baseline2", "augmentations": "randaugment"}, 0),
    ],
)
def test_the_baselines_mix_as_many_examples_as_they_should(cifar_dir, changes, mixed_share):
    (augmenter,) = build_experiment(small_config(cifar_dir, changes)).recipe.augmenters
    batch = jnp.zeros((400, 32, 32, 3)), jnp.eye(400)
    _, labels = jax.jit(augmenter.apply)(augmenter.init(KEY, *batch, None), KEY, *batch)
    assert np.mean(labels.max(1) < 1) == pytest.approx(mixed_share, abs=0.06)


@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_loads_by_name_or_path(name):
    assert load_config(name) == load_config(shipped_configs()[name])


def test_a_config_built_by_hand_is_checked_too():
    config = default_config()
    with pytest.raises(AttributeError, match="epochs"):
        config.epoch = 3
    config.unlock().model.depth = 3
    with pytest.raises(UserError, match=r"model\.depth"):
        build_experiment(config)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "must define get_config"),
        ("def get_config(:", "SyntaxError.*line 1"),
        ("import mdajax\ndef get_config():\n mdajax.default_config().sead = 1", "line 3.*seed"),
        ("def get_config(): return {'seed': 'one'}", "seed must be a whole number"),
    ],
)
def test_a_faulty_config_file_is_explained(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=f"(?s){message}"):
        load_config(tmp_path / "mine.py")


@pytest.mark.parametrize(("method", "dropout"), [("multi_da", 0), ("baseline1", 0.25)])
def test_the_imagenet_recipe_drops_out_for_every_method_but_multi_da(tmp_path, method, dropout):
    for split in "train", "val":
        write_photos(tmp_path / split, {"a": 8, "b": 8})
    config = load_config("imagenet")
    config.data.dir, config.batch_size, config.method = str(tmp_path), 8, method
    experiment = build_experiment(config)
    assert (experiment.recipe.dropout, experiment.recipe.label_smoothing) == (dropout, 0.1)
    assert (experiment.crop.size, experiment.config.crop.padding) == ((160, 160), 0)
    assert experiment.watched_split == "test"


@pytest.mark.parametrize(("reduction", "terms"), [("sum", 9), ("mean_over_views", 3), ("mean", 1)])
def test_the_reduction_scales_the_loss(cifar_dir, reduction, terms):
    recipe = build_experiment(small_config(cifar_dir, {"loss.reduction": reduction})).recipe
    losses, _ = recipe.loss(np.zeros((3, 3, 1, 2), "f4"), np.full((3, 1, 2), 0.5), np.zeros(3))
    assert losses.sum() == pytest.approx(terms * np.log(2))


def test_every_augmentation_is_built_from_its_settings(cifar_dir):
    names = "trivial_augment,autoaugment,augmix,cutout,random_erasing,color_jitter"
    experiment = build_experiment(small_config(cifar_dir, {"augmentations": names}))
    batch = jax.random.key(0), np.zeros((2, 32, 32, 3), "f4"), np.eye(2, 10, dtype="f4")
    for augmenter in experiment.recipe.augmenters:
        views, _ = jax.eval_shape(augmenter.apply, augmenter.init(*batch, None), *batch)
        assert views.shape == (2, 32, 32, 3)
