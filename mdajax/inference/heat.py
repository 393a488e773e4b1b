"""Heat maps: how strongly the classifier would give its answer from each place alone.

For average pooling and a linear layer, that is the class activation map of Zhou et al. (2016).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.errors import UserError
from mdajax.models.networks import Network, Variables, run_stages

_BLUR = (1.0, 2.0, 1.0), (2.0, 4.0, 2.0), (1.0, 2.0, 1.0)
_GLOW, _SHADE = np.array([255, 80, 0]), 0.7


def heat_mapper(network: Network, patch: int) -> Callable[[Variables, jax.Array, int], jax.Array]:
    """From a uint8 [H, W, 3] image and a class to a small map in [0, 1].

    `patch` is the side of a token's patch, for a backbone that gives tokens.
    """
    last = len(network.stages) - 1

    @jax.jit
    def heat(variables: Variables, image: jax.Array, label: int) -> jax.Array:
        inputs = network.normalization(image[None] / 255, jnp.float32)
        x = with_fast_convolutions(lambda: run_stages(network.stages, variables, inputs, 0, last))
        if x.ndim == 4:
            shape, places = x.shape[1:3], x.reshape(-1, 1, 1, x.shape[-1])
        elif x.ndim == 3 and x.shape[1] >= np.prod(shape := np.array(image.shape[:2]) // patch):
            others = x.shape[1] - np.prod(shape)  # The class token and registers come first.
            places = x[0, others:, None].repeat(others + 1, 1)
        else:
            raise UserError("This backbone's classifier reads no map, so it has no heat map.")
        logits = run_stages(network.stages, variables, places, last)
        evidence = (logits[:, label] - logits.mean(1)).reshape(*shape)
        if x.ndim == 3:  # Tokens are noisier than a convolution's map.
            padded = jnp.pad(evidence, 1, "edge")
            evidence = jax.scipy.signal.convolve2d(padded, jnp.array(_BLUR), "valid")
        evidence = jnp.maximum(evidence - jnp.median(evidence), 0)
        return evidence / jnp.maximum(evidence.max(), 1e-12)

    return heat


def overlaid(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """The picture, in grey, and glowing where the map is hot."""
    resized = Image.fromarray(np.asarray(heat, np.float32)).resize(
        picture.size, Image.Resampling.BICUBIC
    )
    level = np.asarray(resized).clip(0, 1)[..., None]
    shaded = _SHADE * np.asarray(picture.convert("L"))[..., None]
    return Image.fromarray(np.uint8(shaded + 0.7 * level * (_GLOW - shaded)))
