import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax.cpu import convolution
from mdajax.cpu.convolution import Activation, Options, convolve, convolve_for_training
from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.models.layers import Mode
from tests.support import random_model

FLOAT32, BFLOAT16 = jnp.dtype("float32"), jnp.dtype("bfloat16")


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((3, 7, 10, 3), 3, 1),
        ((3, 7, 10, 3), 3, 2),
        ((2, 8, 5, 4), 1, 2),
        ((2, 8, 5, 4), 1, 1),
        ((1, 9, 9, 3), 7, 2),
        ((3, 7, 10, 32), 3, 1),  # Winograd's form, with tiles that overhang.
        ((14, 20, 24, 32), 3, 1),  # And in several chunks.
        ((2, 7, 6, 4), 1, 2),
        ((2, 2, 2, 4), 3, 1),  # Smaller than the kernel.
        ((2, 2, 3, 4), 3, 2),
        ((3, 7, 9, 32), 3, 2),
        ((3, 8, 10, 32), 3, 2),
        ((6, 90, 80, 2), 3, 1),  # Several chunks.
    ],
)
def test_values_and_gradients_equal_those_of_the_plain_convolution(shape, size, stride):
    assert errors(shape, size, Options(stride, FLOAT32)).max() < 1e-4


@pytest.mark.parametrize(
    ("shape", "stride", "unit"),
    [((3, 7, 10, 32), 1, ""), ((3, 8, 9, 32), 2, ""), ((3, 8, 6, 64), 1, "amx_bf16")],
)
def test_bfloat16_rounds_the_factors_and_no_more(shape, stride, unit, monkeypatch):
    monkeypatch.setattr(convolution, "instructions", lambda: [unit])
    assert 1e-4 < errors(shape, 3, Options(stride, BFLOAT16)).max() < 0.03


def errors(shape, size, options):
    """Of the value and of each gradient, as shares of their largest entries."""
    random = np.random.RandomState(0)
    views, kernel = random.randn(2, *shape), random.randn(size, size, shape[-1], shape[-1] + 1)
    activation = Activation(*random.randn(2, shape[-1])) if shape[0] > 2 else None

    def reference(x, activation, kernel, options):
        stride = options.stride
        x = jax.nn.relu(x * activation.gain + activation.offset) if activation else x
        padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, [stride] * 2, padding, None, None, layout)

    def gradients(conv):
        def objective(views, activation, kernel):
            return (jax.vmap(lambda x: conv(x, activation, kernel, options))(views) ** 4).mean()

        return jax.jit(jax.value_and_grad(objective, (0, 1, 2)))(views, activation, kernel)

    ours, plain = (jax.tree.leaves(gradients(conv)) for conv in (convolve_for_training, reference))
    return np.array([abs(a - b).max() / abs(b).max() for a, b in zip(ours, plain, strict=True)])


def test_a_gradient_of_the_images_alone_takes_fewer_products():
    def total(x, kernel):
        return (convolve_for_training(x, None, kernel, Options(2, FLOAT32)) ** 2).sum()

    arrays = [np.float32(np.random.RandomState(0).randn(*s)) for s in ((2, 6, 6, 4), (3, 3, 4, 5))]
    alone, both = (
        jax.jit(jax.grad(total, which)).lower(*arrays).compile() for which in (0, (0, 1))
    )
    np.testing.assert_allclose(alone(*arrays), both(*arrays)[0], rtol=1e-5)
    assert alone.cost_analysis()["flops"] < 0.9 * both.cost_analysis()["flops"]


def test_padding_is_symmetric_at_stride_two():
    counts = convolve(np.ones((1, 4, 4, 1)), None, np.ones((3, 3, 1, 1)), Options(2, FLOAT32))
    np.testing.assert_array_equal(counts[0, :, :, 0], [[4, 6], [6, 9]])


@pytest.mark.parametrize(("name", "fused"), [("wrn10_1", 8), ("resnext29_2x32d", 20)])
def test_a_network_under_vmap_takes_the_kernels_with_its_activations(name, fused):
    def logits(views):
        def of_view(images):
            mode = Mode(True, ("views",))
            return model.network.apply(model.variables, images, mode, mutable="batch_stats")[0]

        return jax.vmap(of_view, axis_name="views")(views)

    model, views = random_model(name), np.random.RandomState(0).rand(2, 3, 8, 8, 3).astype("f4")
    fast = jax.jit(lambda views: with_fast_convolutions(lambda: logits(views), training=True))
    equations = fast.trace(views).jaxpr.eqns
    calls = [e for e in equations if e.params.get("name") == "_convolution"]
    assert not any(e.primitive.name == "conv_general_dilated" for e in equations)
    assert sum(len(call.invars) == 4 for call in calls) == fused
    if name == "wrn10_1":
        chex.assert_trees_all_close(fast(views), jax.jit(logits)(views), atol=1e-4)


def test_groups_and_flaxs_own_convolutions_keep_their_values_and_gradients():
    layers = [nn.Conv(4, (3, 3)), nn.Conv(6, (3, 3), feature_group_count=2), nn.Conv(2, (2, 3), 2)]
    network, x = nn.Sequential(layers), np.random.RandomState(0).rand(2, 6, 6, 3).astype("f4")
    variables = network.init(jax.random.key(0), x)

    def plain(variables):
        return (network.apply(variables, x) ** 2).sum()

    def fast(variables):
        return with_fast_convolutions(lambda: plain(variables), training=True)

    outcomes = (jax.jit(jax.value_and_grad(f))(variables) for f in (plain, fast))
    chex.assert_trees_all_close(*outcomes, atol=1e-4, rtol=1e-4)


def test_a_depthwise_convolution_and_its_gradients_are_xlas():
    random = np.random.RandomState(0)
    x, kernel = (np.float32(random.randn(*shape)) for shape in ((2, 5, 9, 6), (3, 3, 1, 6)))

    def plain(x, kernel):
        numbers = "NHWC", "HWIO", "NHWC"
        y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, 6)
        return (y**2).mean()

    def fast(*arrays):
        return with_fast_convolutions(lambda: plain(*arrays), training=True)

    assert "conv_general" not in str(jax.make_jaxpr(fast)(x, kernel))
    ours, theirs = (jax.jit(jax.value_and_grad(f, (0, 1)))(x, kernel) for f in (fast, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)
