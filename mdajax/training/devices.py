"""Everything that knows about devices. Arrays on them have one leading row for each device."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

AXIS = "devices"

Tree = TypeVar("Tree")


def count() -> int:
    """How many devices share a batch."""
    return jax.device_count()


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return jax.default_backend()


def describe() -> str:
    """Such as `8 x TPU v3`."""
    return f"{count()} x {jax.devices()[0].device_kind}"


def spread(function: Callable[..., Any], *, donate_first: bool = False) -> Any:
    """Compiles a per-device function to run on every device at once."""
    return jax.pmap(jax.jit(function), AXIS, donate_argnums=(0,) if donate_first else ())


def mean(tree: Tree) -> Tree:
    """Inside a spread function: the mean over devices."""
    return jax.lax.pmean(tree, AXIS)


def gather(array: jax.Array) -> jax.Array:
    """Inside a spread function: every device's rows, in the order that `shard` dealt them."""
    return jax.lax.all_gather(array, AXIS, tiled=True)


def own_key(key: jax.Array) -> jax.Array:
    """Inside a spread function: a key that differs on each device."""
    return jax.random.fold_in(key, jax.lax.axis_index(AXIS))


def replicate(tree: Any) -> Any:
    """Puts a copy of every array on each device."""
    copies = jax.local_device_count()
    return _place(jax.tree.map(lambda x: np.broadcast_to(x, (copies, *np.shape(x))), tree))


def shard(tree: Any) -> Any:
    """Deals every array's rows out among the devices, in equal consecutive runs."""
    shares = jax.local_device_count()
    return _place(jax.tree.map(lambda x: x.reshape(shares, -1, *x.shape[1:]), tree))


def unreplicate(tree: Any) -> Any:
    """The first device's copy of every array, as NumPy arrays that own their memory."""
    first = jax.device_get(jax.tree.map(lambda x: x.addressable_data(0), tree))
    return jax.tree.map(lambda x: np.array(x[0]), first)


def _place(tree: Any) -> Any:
    # The axis has pmap's own name: under any other, a step fed its own output compiles again.
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P(AXIS)))
