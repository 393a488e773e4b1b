"""Everything that knows about devices and hosts.

An array on the devices has one leading row for each of this host's devices.

A CPU's lanes count as one device here: all get the same batch and draw the same views.
"""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from mdajax import lanes
from mdajax.errors import UserError
from mdajax.lanes import AXIS

Tree = TypeVar("Tree")


def count() -> int:
    """How many devices share a batch."""
    return jax.device_count() // lanes.count()


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return jax.default_backend()


def describe() -> str:
    """Such as `8 x TPU v3`."""
    hosts = f" on {host_count()} hosts" if host_count() > 1 else ""
    return f"{count()} x {jax.devices()[0].device_kind}{hosts}"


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
    return jax.random.fold_in(key, jax.lax.axis_index(AXIS) // lanes.count())


def replicate(tree: Any) -> Any:
    """Puts a copy of every array on each device."""
    copies = jax.local_device_count()
    return _place(jax.tree.map(lambda x: np.broadcast_to(x, (copies, *np.shape(x))), tree))


def shard(tree: Any) -> Any:
    """Deals every array's rows out among this host's devices or lanes, in consecutive runs."""
    shares = jax.local_device_count()
    return _place(jax.tree.map(lambda x: x.reshape(shares, -1, *x.shape[1:]), tree))


def deal(tree: Any) -> Any:
    """A training batch: a share for each device, and all of that for each of its lanes."""
    return replicate(tree) if lanes.count() > 1 else shard(tree)


def unreplicate(tree: Any) -> Any:
    """The first device's copy of every array, as NumPy arrays that own their memory."""
    first = jax.device_get(jax.tree.map(lambda x: x.addressable_data(0), tree))
    return jax.tree.map(lambda x: np.array(x[0]), first)


def _place(tree: Any) -> Any:
    # The axis has pmap's own name: under any other, a step fed its own output compiles again.
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P(AXIS)))


def host_count() -> int:
    """How many processes run together, each with devices of its own."""
    return jax.process_count()


def is_primary() -> bool:
    """Whether this is the one host that prints and writes."""
    return jax.process_index() == 0


def host_share(batch_size: int) -> range:
    """The rows of a batch that this host reads."""
    size = batch_size // host_count()
    return range(jax.process_index() * size, (jax.process_index() + 1) * size)


def host_maximum(values: Sequence[int]) -> list[int]:
    """The largest of each value over all hosts, which must all call this together."""
    if host_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()


def on_primary(action: Callable[[], Tree]) -> Tree:
    """Acts on the primary host alone, and gives every host the value or the user's error."""
    if host_count() == 1:
        return action()
    outcome: Any = None
    if is_primary():
        try:
            outcome = action()
        except (UserError, OSError) as error:
            outcome = error
    content = pickle.dumps(outcome)
    (words,) = host_maximum([len(content) // 4 + 1])
    padded = np.frombuffer(content.ljust(4 * words), np.uint32)
    outcome = pickle.loads(multihost_utils.broadcast_one_to_all(padded).tobytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
