"""TeachAugment's colour and geometric networks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mdajax.augment.teach import sliced_wasserstein
from mdajax.augment.teach.network import AugmenterNetwork, transform
from mdajax.augment.teach.transforms import recolour, relaxed_gates, triangle_wave, warp_bilinear
from mdajax.models.networks import count_parameters

KEY = jax.random.key(0)
# Exact 0s and 1s, as real pictures have. Class 3 is absent.
IMAGES = np.random.RandomState(0).uniform(-0.2, 1.2, (16, 8, 12, 3)).clip(0, 1).astype(np.float32)
LABELS = np.eye(4, dtype=np.float32)[np.arange(16) % 3]

augment = jax.jit(transform)


@pytest.fixture(scope="module")
def initial():
    return jax.jit(AugmenterNetwork().init)(KEY, IMAGES, LABELS)["params"]


def perturbed(params, scale=0.1, gate_logits=0.0):
    random = np.random.RandomState(1)
    params = jax.tree.map(
        lambda x: np.float32(np.array(x) + scale * random.randn(*x.shape)), params
    )
    for stage in params.values():
        stage["gate_logits"][:] = gate_logits
    return params


@jax.jit
def stage_outputs(params, images):
    _, seen = AugmenterNetwork().apply(
        {"params": params}, images, LABELS, rngs=KEY, capture_intermediates=True
    )
    return [seen["intermediates"][stage]["__call__"][0] for stage in ("colour", "geometry")]


@jax.jit
@jax.grad
def gradient(params):
    return jnp.sin(5 * transform(params, KEY, IMAGES, LABELS)[0]).sum()


def test_it_starts_as_the_identity(initial):
    for seed in range(3):
        augmented, recoloured = augment(initial, jax.random.key(seed), IMAGES, LABELS)
        np.testing.assert_allclose(augmented, IMAGES, atol=1e-6)
    assert sliced_wasserstein(KEY, IMAGES, recoloured) == pytest.approx(0, abs=1e-9)
    assert all(np.all(jax.nn.sigmoid(stage["gate_logits"]) == 0.5) for stage in initial.values())


def test_the_first_gradient_is_finite_and_reaches_the_output_layers_alone(initial):
    gradients = flatten_dict(gradient(initial), sep="/")
    assert all(np.isfinite(leaf).all() for leaf in gradients.values())
    assert {name for name, leaf in gradients.items() if leaf.any()} == {
        f"{branch}/output/kernel" for branch in ("colour/pixel", "colour/image", "geometry/image")
    }


def test_any_weights_stay_within_the_ranges(initial):
    params = perturbed(initial, scale=5, gate_logits=9)
    (gain, offset), change = stage_outputs(params, IMAGES)
    for values, limits in (gain, (0.6, 1.4)), (offset, (-0.5, 0.5)), (change, (-0.25, 0.25)):
        np.testing.assert_allclose([values.min(), values.max()], limits, atol=1e-6)
    assert np.linalg.det(np.eye(2) + change[:, :, :2]).min() >= 0.5 - 1e-6
    augmented, _ = augment(params, KEY, IMAGES, LABELS)
    assert 0 <= augmented.min() <= augmented.max() <= 1 + 1e-6


def test_the_triangle_wave_reflects():
    values, slopes = jax.vmap(jax.value_and_grad(triangle_wave))(
        jnp.array([-0.3, 0, 0.4, 1, 1.2, 2.3])
    )
    np.testing.assert_allclose(values, [0.3, 0, 0.4, 1, 0.8, 0.3], atol=1e-6)
    np.testing.assert_array_equal(slopes, [-1, 1, 1, -1, -1, 1])


def test_black_rows_and_columns_stay_black_but_a_lone_black_pixel_does_not():
    image = jnp.full((1, 4, 5, 3), 0.5).at[:, 0].set(0).at[:, :, 4].set(0).at[:, 2, 2].set(0)
    (result,) = recolour(image, 1.0, 0.2)
    assert result[0].max() == result[:, 4].max() == 0
    np.testing.assert_allclose(result[2, 2], 0.2)


def test_colour_is_pointwise_and_the_warp_never_sees_the_image(initial):
    params, images = perturbed(initial), IMAGES.copy()
    images[:, 1, 2] = images[:, 6, 9] = 0.3, 0.5, 0.7
    _, recoloured = augment(params, KEY, images, LABELS)
    np.testing.assert_allclose(recoloured[:, 1, 2], recoloured[:, 6, 9], atol=1e-6)
    assert np.abs(recoloured[:, 1, 2] - images[:, 1, 2]).max() > 0.05
    np.testing.assert_array_equal(*(stage_outputs(params, x)[1] for x in (images, 1 - images)))


def test_the_grid_maps_output_to_source_through_pixel_centres():
    def shifted(images, entry):
        return warp_bilinear(images, jnp.zeros((len(images), 2, 3)).at[:, 0, 2].set(entry))

    expected = np.pad(IMAGES[:, :, 1:], ((0, 0), (0, 0), (0, 1), (0, 0)))
    np.testing.assert_allclose(shifted(IMAGES, 2 / 12), expected, atol=1e-5)
    np.testing.assert_allclose(shifted(np.ones_like(IMAGES), 1 / 12)[:, :, -1], 0.5, atol=1e-5)


def test_gates_open_with_their_learned_chance_for_each_class(initial):
    even, likely = (relaxed_gates(KEY, jnp.full(50_000, logit)) for logit in (0.0, 1.0))
    assert np.mean((even > 0.01) & (even < 0.99)) == pytest.approx(0.114, abs=0.005)
    assert np.mean(likely > 0.5) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.01)
    closed, _ = augment(perturbed(initial, gate_logits=-30), KEY, IMAGES, LABELS)
    np.testing.assert_allclose(closed, IMAGES, atol=1e-6)
    for stage in gradient(perturbed(initial)).values():
        assert stage["gate_logits"][:3].any()
        assert stage["gate_logits"][3] == 0


@pytest.mark.parametrize(
    ("classes", "colour", "geometry"),
    [(10, 355_210, 337_930), (100, 412_900, 384_100), (1000, 989_800, 845_800)],
)
def test_the_networks_have_their_reference_sizes(classes, colour, geometry):
    params = jax.eval_shape(AugmenterNetwork().init, KEY, IMAGES, jnp.ones((16, classes)))["params"]
    assert [count_parameters(params[name]) for name in ("colour", "geometry")] == [colour, geometry]
