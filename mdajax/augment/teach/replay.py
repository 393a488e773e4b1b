"""Experience replay: the target also trains on what earlier augmenters would have made."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mdajax.augment.batches import map_rows
from mdajax.shards import Shards

CHUNK = 8


class Replay(NamedTuple):
    """A ring of snapshots along each parameter's first axis, and how many were ever stored."""

    snapshots: Any
    stored: jax.Array

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.snapshots)[0])


def empty_replay(params: Any, size: int) -> Replay:
    """Room for `size` snapshots of such parameters."""
    snapshots = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), params)
    return Replay(snapshots, jnp.zeros((), jnp.int32))


def remember(replay: Replay, params: Any, is_due: jax.Array) -> Replay:
    """Stores a snapshot if `is_due`, in place of the oldest once the ring is full."""
    slot = replay.stored % replay.size

    def store(ring: jax.Array, live: jax.Array) -> jax.Array:
        return ring.at[slot].set(jnp.where(is_due, live, ring[slot]))

    return Replay(jax.tree.map(store, replay.snapshots, params), replay.stored + is_due)


def priorities(replay: Replay, decay: float) -> jax.Array:
    """The chance of the live parameters, then of the newest snapshot, and so on back."""
    ages = jnp.arange(replay.size + 1)
    weights = jnp.where(ages <= replay.stored, decay**ages, 0)
    return weights / weights.sum()


def apply_replayed(
    augment: Callable[[Any, jax.Array, jax.Array, jax.Array, Shards], jax.Array],
    live: Any,
    replay: Replay,
    decay: float,
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    shards: Shards = Shards(),
) -> jax.Array:
    """Gives each chunk of 8 images to `augment(params, key, images, labels, shards)`.

    Each draws its own parameters. While nothing is stored, the live ones take the whole batch.
    """
    images, labels = jnp.asarray(images), jnp.asarray(labels)
    count, chunk = len(images), min(CHUNK, len(images))
    # A short last chunk is filled up from the start, for the sake of its batch statistics.
    rows = (jnp.arange(count + -count % chunk) % count).reshape(-1, chunk)

    def augment_chunk(arguments: tuple[jax.Array, jax.Array]) -> jax.Array:
        (age_key, key), rows = jax.random.split(arguments[0]), arguments[1]
        age = jax.random.categorical(age_key, jnp.log(priorities(replay, decay)))
        slot = (replay.stored - age) % replay.size
        params = jax.tree.map(lambda x, ring: jnp.where(age, ring[slot], x), live, replay.snapshots)
        return augment(params, key, images[rows], labels[rows], Shards())

    def in_chunks() -> jax.Array:
        chunks = shards.apply(
            partial(map_rows, augment_chunk), (jax.random.split(key, len(rows)), rows)
        )
        return chunks.reshape(-1, *images.shape[1:])[:count]

    return jax.lax.cond(
        replay.stored > 0, in_chunks, lambda: augment(live, key, images, labels, shards)
    )
