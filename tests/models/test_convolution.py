import jax
import numpy as np
import pytest

from mdajax.models.convolution import Activation, convolve, convolve_for_training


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
@pytest.mark.parametrize("activated", [False, True])
def test_values_and_gradients_equal_those_of_the_plain_convolution(shape, size, stride, activated):
    random = np.random.RandomState(0)
    views, kernel = random.randn(2, *shape), random.randn(size, size, shape[-1], shape[-1] + 1)
    activation = Activation(*random.randn(2, shape[-1])) if activated else None

    def reference(x, activation, kernel, stride):
        x = jax.nn.relu(x * activation.gain + activation.offset) if activation else x
        padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, [stride] * 2, padding, None, None, layout)

    def gradients(conv):
        def objective(views, activation, kernel):
            return (jax.vmap(lambda x: conv(x, activation, kernel, stride))(views) ** 4).mean()

        return jax.jit(jax.value_and_grad(objective, (0, 1, 2)))(views, activation, kernel)

    ours, plain = (jax.tree.leaves(gradients(conv)) for conv in (convolve_for_training, reference))
    for actual, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_padding_is_symmetric_at_stride_two():
    counts = convolve(np.ones((1, 4, 4, 1)), None, np.ones((3, 3, 1, 1)), 2)
    np.testing.assert_array_equal(counts[0, :, :, 0], [[4, 6], [6, 9]])
