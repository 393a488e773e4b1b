"""Everything that knows about devices and hosts. A CPU's cores are devices like any other.

An array on the devices has one leading row for each of this host's devices.
"""

import pickle
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from mdajax.cpu.process import instructions
from mdajax.errors import UserError
from mdajax.shards import Shards

#: The axis that `pmap` maps over. No axis of a user's own should share its name.
AXIS = "mdajax"


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return jax.default_backend()


def has_bfloat16() -> bool:
    """Whether that is the fast precision. NVIDIA's GPUs before Ampere, such as the T4, lack it."""
    if platform() == "cpu":
        return "avx512_bf16" in instructions()  # From AMD's Zen 4 and Intel's Cooper Lake.
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return not re.fullmatch(r"[0-7]\.\d+", capability)


def describe() -> str:
    """Such as `8 x TPU v3`."""
    hosts = f" on {host_count()} hosts" if host_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{hosts}"


def shards() -> Shards:
    """All devices of all hosts."""
    return Shards((AXIS,), jax.device_count())


def copies_for(shards: Shards) -> int:
    """How many of this host's devices run a step. Several hosts must all use all of theirs."""
    return jax.local_device_count() if shards.axes or host_count() > 1 else 1


def pmap_step(step: Callable[..., Any], *, donate_first: bool = False) -> Any:
    """Compiles a function to run on every device at once."""
    return jax.pmap(jax.jit(step), AXIS, donate_argnums=(0,) if donate_first else ())


def replicate(tree: Any, copies: int = 0) -> Any:
    """Puts a copy of every array on that many of this host's devices, by default all."""
    copies = copies or jax.local_device_count()
    return _place(jax.tree.map(lambda x: np.broadcast_to(x, (copies, *np.shape(x))), tree), copies)


def shard_batch(tree: Any) -> Any:
    """Splits every array's rows among this host's devices, in consecutive runs."""
    count = jax.local_device_count()
    return _place(jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), tree), count)


def gather_batch(tree: Any, copies: int) -> Any:
    """From this host's `host_rows` of a batch: the rows of all hosts, on each device."""
    if host_count() == 1 and (copies == 1 or platform() == "cpu"):
        return replicate(tree, copies)
    return _all_gather(shard_batch(tree))  # Devices copy from each other faster than from a host.


_all_gather = pmap_step(lambda tree: jax.lax.all_gather(tree, AXIS, tiled=True))


def unreplicate(tree: Any) -> Any:
    """The first device's copy of every array, as NumPy arrays that own their memory."""
    first = jax.device_get(jax.tree.map(lambda x: x.addressable_data(0), tree))
    return jax.tree.map(lambda x: np.array(x[0]), first)


def _place(tree: Any, count: int) -> Any:
    # The axis has pmap's own name: under any other, a step fed its own output compiles again.
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()[:count]), (AXIS,))
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P(AXIS)))


def host_count() -> int:
    """How many processes run together, each with devices of its own."""
    return jax.process_count()


def is_primary() -> bool:
    """Whether this is the one host that prints and writes."""
    return jax.process_index() == 0


def host_rows(batch_size: int) -> np.ndarray:
    """The rows of a batch that this host reads, padded so that its devices get as many each."""
    size = -(-batch_size // jax.device_count()) * jax.local_device_count()
    return (jax.process_index() * size + np.arange(size)) % batch_size


def host_maximum(values: Sequence[int]) -> list[int]:
    """The largest of each value over all hosts, which must all call this together."""
    if host_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()


def on_primary[Tree](action: Callable[[], Tree]) -> Tree:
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
