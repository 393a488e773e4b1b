import jax
import jax.numpy as jnp
import numpy as np

from mdajax.augment import random_crop, random_flip

IMAGE = np.random.RandomState(0).rand(5, 7, 3).astype(np.float32)
BATCH = jax.random.key(0), IMAGE[None].repeat(400, 0), jnp.ones((400, 1))


def test_crops_are_exactly_the_windows_of_the_padded_image():
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0)))
    windows = {padded[y : y + 5, x : x + 7].tobytes() for y in range(5) for x in range(5)}
    assert {crop.tobytes() for crop in np.asarray(random_crop(*BATCH, padding=2)[0])} == windows


def test_about_half_are_mirrored_and_the_rest_untouched():
    images, _ = random_flip(*BATCH)
    mirrored, same = (np.all(images == image, (1, 2, 3)) for image in (IMAGE[:, ::-1], IMAGE))
    assert np.all(mirrored ^ same)
    assert 0.4 < mirrored.mean() < 0.6
