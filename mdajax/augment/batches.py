"""What every augmentation function does with the batch that it is given."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp

from mdajax.augment.protocol import Labelled
from mdajax.checks import check_batch


def on_whole_batch[F: Callable[..., Labelled]](augment: F, takes_bytes: bool = False) -> F:
    """Checks the batch, and hands it back of the type, the channels and the sharding that it had.

    `augment` gets RGB images, as floats in [0, 1] unless it `takes_bytes` too.
    """

    def on_rgb(options: Any, key: jax.Array, images: jax.Array, labels: jax.Array) -> Labelled:
        is_converted = images.dtype == jnp.uint8 and not takes_bytes
        rgb = to_floats(images) if is_converted else images
        if is_grey := images.shape[3:] != (3,):
            rgb = jnp.broadcast_to(rgb.reshape(*images.shape[:3], 1), (*images.shape[:3], 3))
        rgb, labels = augment(key, rgb, labels, **options)
        rgb = rgb[..., 1].reshape(images.shape) if is_grey else rgb
        return to_bytes(rgb) if is_converted else rgb, labels

    @functools.wraps(augment)
    def checked(key: jax.Array, images: jax.Array, labels: jax.Array, **options: Any) -> Labelled:
        check_batch(images, labels)
        run, mesh = functools.partial(on_rgb, options), jax.typeof(images).sharding.mesh
        if not mesh.explicit_axes:
            return run(key, images, labels)
        # Under explicit sharding JAX wants to be told how to lay out each gather.
        layouts = tuple(
            jax.NamedSharding(mesh, jax.typeof(x).sharding.spec) for x in (images, labels)
        )
        return jax.sharding.auto_axes(run, out_sharding=layouts)(key, images, labels)

    return cast(F, checked)


def on_bytes_or_floats[F: Callable[..., Labelled]](augment: F) -> F:
    return on_whole_batch(augment, takes_bytes=True)


@jax.jit
def to_bytes(images: jax.Array) -> jax.Array:
    return jnp.round(images.astype(jnp.float32).clip(0, 1) * 255).astype(jnp.uint8)


@jax.jit
def to_floats(images: jax.Array) -> jax.Array:
    return images.astype(jnp.float32) / 255


def map_rows(function: Callable[[Any], jax.Array], inputs: Any) -> jax.Array:
    """`vmap`, but a loop on a CPU, which then takes only each row's own branches, in its cache."""
    one_by_one = functools.partial(jax.lax.map, function)
    return jax.lax.platform_dependent(inputs, cpu=one_by_one, default=jax.vmap(function))
