"""What every augmentation function does with the batch that it is given."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from mdajax.augment.protocol import Labelled
from mdajax.checks import check_batch

Augmentation = TypeVar("Augmentation", bound=Callable[..., Labelled])


def on_whole_batch(augment: Augmentation) -> Augmentation:
    """Checks the batch, and hands it back sharded as it came.

    Under explicit sharding JAX wants to be told how to lay out each gather. This leaves that to
    the compiler, so that a sharded batch gets the result of an unsharded one.
    """

    @functools.wraps(augment)
    def checked(key: jax.Array, images: jax.Array, labels: jax.Array, **options: Any) -> Labelled:
        check_batch(images, labels)
        run, mesh = functools.partial(augment, **options), jax.typeof(images).sharding.mesh
        if not mesh.explicit_axes:
            return run(key, images, labels)
        layouts = tuple(
            jax.NamedSharding(mesh, jax.typeof(x).sharding.spec) for x in (images, labels)
        )
        return jax.sharding.auto_axes(run, out_sharding=layouts)(key, images, labels)

    return cast(Augmentation, checked)


def map_rows(function: Callable[[Any], jax.Array], inputs: Any) -> jax.Array:
    """`vmap`, but a loop on a CPU, which then takes only each row's own branches, in its cache."""
    one_by_one = functools.partial(jax.lax.map, function)
    return jax.lax.platform_dependent(inputs, cpu=one_by_one, default=jax.vmap(function))
