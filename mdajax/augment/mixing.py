"""Augmentations that mix two examples and their labels."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.augment.batches import on_whole_batch
from mdajax.augment.geometry import box_mask, paint_box, random_pixels
from mdajax.augment.protocol import Labelled
from mdajax.checks import checked_amount

MIN_ALPHA = 1e-6


@on_whole_batch
def mixup(
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    *,
    alpha: ArrayLike = 1.0,
    per_batch: bool = False,
) -> Labelled:
    """Mixup (Zhang et al. 2018): blends each example with another of the batch.

    Args:
        key: a random key.
        images: [B, H, W, 3] or grey, as uint8 or floats in [0, 1]. One alone is left as it is.
        labels: [B, C] class probabilities.
        alpha: the partner's share is drawn from Beta(alpha, alpha). May be traced.
        per_batch: draw one share for the whole batch, not one for each example. Static.
    """
    return _mixup(key, images, labels, checked_amount("alpha", alpha, MIN_ALPHA), per_batch)


@on_whole_batch
def cutmix(
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    *,
    alpha: ArrayLike = 1.0,
    per_batch: bool = False,
) -> Labelled:
    """CutMix (Yun et al. 2019): pastes a box from another example of the batch into each.

    Args:
        key: a random key.
        images: [B, H, W, 3] or grey, as uint8 or floats in [0, 1]. One alone is left as it is.
        labels: [B, C] class probabilities, mixed by the area that was really pasted.
        alpha: the box's share of the area, before the edges cut it, is drawn from
            Beta(alpha, alpha). May be traced.
        per_batch: draw one box for the whole batch, not one for each example. Static.
    """
    return _cutmix(key, images, labels, checked_amount("alpha", alpha, MIN_ALPHA), per_batch)


@partial(jax.jit, static_argnames="per_batch")
def _mixup(
    key: jax.Array, images: jax.Array, labels: jax.Array, alpha: ArrayLike, per_batch: bool
) -> Labelled:
    partner, share = _draw_partners(key, len(images), alpha)
    share = share[:1] if per_batch else share
    return _blend(images, partner, share), _blend(labels, partner, share)


@partial(jax.jit, static_argnames="per_batch")
def _cutmix(
    key: jax.Array, images: jax.Array, labels: jax.Array, alpha: ArrayLike, per_batch: bool
) -> Labelled:
    partner_key, centre_key = jax.random.split(key)
    count, height, width, _ = images.shape
    size = height, width
    partner, share = _draw_partners(partner_key, count, alpha)
    # The authors' box reaches equally far to each side of its centre, so its sides are even.
    extents = (jnp.sqrt(share)[:, None] * jnp.array(size)).astype(jnp.int32) // 2 * 2
    centres = random_pixels(centre_key, count, size)
    if per_batch:
        centres, extents = centres[:1].repeat(count, 0), extents[:1].repeat(count, 0)
    pasted = jax.vmap(partial(box_mask, size))(centres, extents).mean((1, 2), dtype=jnp.float32)
    mixed = jax.vmap(paint_box)(images, centres, extents, images[partner])
    return mixed, _blend(labels, partner, pasted)


def _draw_partners(key: jax.Array, count: int, alpha: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Each example's partner and the partner's share. One cycle, so that none gets itself."""
    order_key, share_key = jax.random.split(key)
    order = jax.random.permutation(order_key, count)
    # Beta(1, 1) is uniform, which spares the usual setting a rejection-sampling loop.
    share = jax.lax.cond(
        alpha == 1,
        lambda: jax.random.uniform(share_key, (count,), jnp.float32),
        lambda: jax.random.beta(share_key, alpha, alpha, (count,), jnp.float32),
    )
    return jnp.zeros_like(order).at[order].set(jnp.roll(order, 1)), share


def _blend(values: jax.Array, partner: jax.Array, share: jax.Array) -> jax.Array:
    share = jnp.expand_dims(share, range(1, values.ndim))
    wide = values.astype(jnp.promote_types(values.dtype, jnp.float32))
    return (wide + share * (wide[partner] - wide)).astype(values.dtype)
