"""What every augmentation function promises."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax.augment import (
    EFFICIENTNET,
    Span,
    augmix,
    autoaugment,
    color_jitter,
    cutmix,
    cutout,
    mixup,
    randaugment,
    random_crop,
    random_erasing,
    random_flip,
    trivial_augment,
)

KEY = jax.random.key(0)
POLICIES = randaugment, trivial_augment, autoaugment, augmix, color_jitter
every_augmentation = pytest.mark.parametrize(
    "augment", [*POLICIES, mixup, cutmix, cutout, random_erasing, random_crop, random_flip]
)
# The other policies differ from RandAugment only in what they draw.
slow_policies = [pytest.param(policy, marks=pytest.mark.slow) for policy in POLICIES[1:]]
every_kind = pytest.mark.parametrize(
    "augment", [randaugment, *slow_policies, mixup, cutmix, cutout, random_erasing, random_crop]
)


def batch(count=8, dtype=jnp.float32):
    images = np.random.RandomState(0).rand(count, 9, 14, 3)
    return jnp.array(images, dtype), jnp.eye(4)[np.arange(count) % 4]


@every_augmentation
def test_a_lone_narrow_image_keeps_its_shape_type_and_range(augment):
    images, labels = batch(1, "bfloat16")
    new_images, new_labels = augment(KEY, images, labels)
    assert (new_images.shape, new_images.dtype) == (images.shape, images.dtype)
    assert 0 <= new_images.min() <= new_images.max() <= 1
    np.testing.assert_allclose(new_labels.sum(1), 1, rtol=1e-6)


@pytest.mark.parametrize("augment", [randaugment, mixup, cutout, random_crop])
def test_bytes_and_grey_images_come_back_as_they_came(augment):
    images, labels = batch()
    grey = jnp.round(255 * images[..., 0]).astype(jnp.uint8)
    expected = 255 * augment(KEY, jnp.stack([grey / 255] * 3, -1), labels)[0][..., 1]
    for given in grey, grey[..., None], jnp.stack([grey] * 3, -1):
        new, _ = augment(KEY, given, labels)
        assert (new.shape, new.dtype) == (given.shape, given.dtype)
        np.testing.assert_allclose(new.reshape(*grey.shape, -1)[..., 0], expected, atol=0.501)


def test_a_table_may_be_named():
    named, given = (randaugment(KEY, *batch(), table=t)[0] for t in ("efficientnet", EFFICIENTNET))
    np.testing.assert_array_equal(named, given)
    assert np.any(named != randaugment(KEY, *batch())[0])


@every_kind
def test_the_key_alone_decides_the_result_under_jit_and_vmap_too(augment):
    keys = jax.random.split(KEY)
    eager = np.stack([augment(key, *batch())[0] for key in keys])
    mapped, _ = jax.jit(jax.vmap(augment, (0, None, None)))(keys, *batch())
    np.testing.assert_allclose(mapped, eager, atol=1e-6)
    assert np.any(eager[0] != eager[1])
    assert 0 <= eager.min() <= eager.max() <= 1


@pytest.mark.parametrize(
    ("augment", "option"),
    [
        (randaugment, "magnitude"),
        (mixup, "alpha"),
        (cutmix, "alpha"),
        pytest.param(augmix, "severity", marks=pytest.mark.slow),
        (cutout, "side"),
    ],
)
def test_the_strength_may_be_traced_and_a_new_one_compiles_nothing(augment, option, caplog):
    arguments = jax.random.key(1), *batch()
    augment(KEY, *batch(), **{option: 2})
    with jax.log_compiles():
        augment(*arguments, **{option: 3.5})
    assert not caplog.records
    compiled = jax.jit(partial(augment, KEY, *batch()))
    for value in 1.0, 8.0:
        expected, _ = augment(KEY, *batch(), **{option: value})
        np.testing.assert_allclose(compiled(**{option: value})[0], expected, atol=1e-6)


@every_kind
def test_a_sharded_batch_gets_the_same_views_and_gradients_stay_finite(augment):
    def total(images, labels):
        views, _ = augment(KEY, images, labels)
        return views.sum(), views

    mesh = jax.make_mesh((4,), ("data",))
    sharded = jax.device_put(batch(8), jax.NamedSharding(mesh, jax.P("data")))
    with jax.set_mesh(mesh):
        gradient, views = jax.jit(jax.grad(total, has_aux=True))(*sharded)
    np.testing.assert_allclose(views, augment(KEY, *batch(8))[0], atol=1e-6)
    assert views.sharding.spec[0] == "data"
    assert np.isfinite(gradient).all()


@every_augmentation
def test_wrong_batches_say_how_to_convert(augment):
    images, labels = batch()
    for arguments, advice in [
        ((images.astype(jnp.int32), labels), "uint8"),
        ((images.transpose(0, 3, 1, 2), labels), "transpose"),
        ((images, labels.argmax(1)), "one_hot"),
        ((images, labels[:3]), "8 images but 3 labels"),
    ]:
        with pytest.raises(ValueError, match=advice):
            augment(KEY, *arguments)


@pytest.mark.parametrize(
    ("augment", "options", "message"),
    [
        (randaugment, {"magnitude": -1}, "magnitude"),
        (randaugment, {"magnitude": 11}, "magnitude"),
        (randaugment, {"num_ops": -1}, "num_ops"),
        (randaugment, {"table": {"rotat": Span()}}, "Did you mean 'rotate'"),
        (randaugment, {"table": "increasin"}, "Did you mean 'increasing'"),
        (mixup, {"alpha": -1}, "alpha"),
        (cutmix, {"alpha": float("nan")}, "alpha"),
        (autoaugment, {"policy": "cifar"}, "Did you mean 'cifar10'"),
        (color_jitter, {"hue": 0.6}, "hue"),
        (random_erasing, {"max_area": 0}, "max_area"),
        (augmix, {"width": 0}, "width"),
        (random_crop, {"padding": -1}, "padding"),
    ],
)
def test_a_wrong_option_is_named(augment, options, message):
    with pytest.raises(ValueError, match=message):
        augment(KEY, *batch(), **options)
