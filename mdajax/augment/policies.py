"""Policies that draw pixel operations for each image.

The operations work on 8 bits, as Pillow's do, so results have 256 levels and carry no gradient.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.augment import magnitudes
from mdajax.augment.batches import on_bytes_or_floats, on_whole_batch
from mdajax.augment.geometry import random_pixels
from mdajax.augment.learned_policies import POLICIES
from mdajax.augment.magnitudes import TABLES, Magnitudes, Span
from mdajax.augment.operations import OPERATIONS, SKIP, Choice, apply_in_turn
from mdajax.augment.protocol import Labelled
from mdajax.checks import check_range, checked_amount
from mdajax.errors import unknown_name

_AUGMIX_DEPTH = 3


@on_bytes_or_floats
def randaugment(
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    *,
    num_ops: int = 2,
    magnitude: ArrayLike = 5,
    table: Magnitudes | str = "increasing",
) -> Labelled:
    """RandAugment (Cubuk et al. 2020), drawn afresh for each image.

    Args:
        key: a random key.
        images: [B, H, W, 3] or grey, as uint8 or floats in [0, 1].
        labels: [B, C] class probabilities, returned as they are.
        num_ops: how many operations to apply in turn, drawn uniformly with replacement. Static.
        magnitude: their strength, from 0 to 10. May be traced.
        table: the operations to draw from, and what the magnitude means for each: `increasing`,
            `efficientnet`, or a `Span` for each operation's name. Static.
    """
    check_range("num_ops", num_ops, 0)
    magnitude = checked_amount("magnitude", magnitude, 0, 10)
    if isinstance(table, str):
        if table not in TABLES:
            raise unknown_name("table", table, TABLES)
        table = TABLES[table]
    for name in table:
        if name not in OPERATIONS:
            raise unknown_name("operation", name, OPERATIONS)
    if not table:
        raise ValueError("table must name at least one operation.")
    return _randaugment(key, images, magnitude, num_ops, tuple(table.items())), labels


@on_bytes_or_floats
def trivial_augment(key: jax.Array, images: jax.Array, labels: jax.Array) -> Labelled:
    """TrivialAugment (Müller and Hutter 2021): one operation at any of 31 wide-ranging strengths.

    The labels are returned as they are.
    """
    return _trivial_augment(key, images), labels


@on_bytes_or_floats
def autoaugment(
    key: jax.Array, images: jax.Array, labels: jax.Array, *, policy: str = "imagenet"
) -> Labelled:
    """AutoAugment (Cubuk et al. 2019): each image gets one of a policy's 25 pairs of operations.

    Args:
        key: a random key.
        images: [B, H, W, 3] or grey, as uint8 or floats in [0, 1].
        labels: [B, C] class probabilities, returned as they are.
        policy: `cifar10` or `imagenet`, after the data that it was found on. Static.
    """
    if policy not in POLICIES:
        raise unknown_name("policy", policy, POLICIES)
    return _autoaugment(key, images, policy), labels


@on_whole_batch
def augmix(
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    *,
    severity: ArrayLike = 3.0,
    width: int = 3,
) -> Labelled:
    """AugMix's mixing (Hendrycks et al. 2020): blends each image with chains of operations on it.

    That paper's consistency loss is not part of this.

    Args:
        key: a random key.
        images: [B, H, W, 3] or grey, as uint8 or floats in [0, 1].
        labels: [B, C] class probabilities, returned as they are.
        severity: the greatest strength of an operation, from 0.1 to 10. May be traced.
        width: how many chains, each of one to three operations. Static.
    """
    check_range("width", width, 1)
    return _augmix(key, images, checked_amount("severity", severity, 0.1, 10), width), labels


@on_bytes_or_floats
def color_jitter(
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    *,
    brightness: ArrayLike = 0.4,
    contrast: ArrayLike = 0.4,
    saturation: ArrayLike = 0.4,
    hue: ArrayLike = 0.1,
) -> Labelled:
    """Changes four qualities of each image's colours by uniform amounts, in a random order.

    Args:
        key: a random key.
        images: [B, H, W, 3] or grey, as uint8 or floats in [0, 1].
        labels: [B, C] class probabilities, returned as they are.
        brightness, contrast, saturation: each factor lies within this of 1. May be traced.
        hue: the greatest shift, in turns of the colour wheel, up to 0.5. May be traced.
    """
    factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
    reaches = [checked_amount(name, reach, 0, 1) for name, reach in factors.items()]
    return _color_jitter(key, images, [*reaches, checked_amount("hue", hue, 0, 0.5)]), labels


@partial(jax.jit, static_argnames=("num_ops", "spans"))
def _randaugment(
    key: jax.Array,
    images: jax.Array,
    magnitude: ArrayLike,
    num_ops: int,
    spans: tuple[tuple[str, Span], ...],
) -> jax.Array:
    table = dict(spans)
    draw = partial(_draw, shape=images.shape, table=table, magnitude=jnp.clip(magnitude, 0, 10))
    shears = [span for name, span in spans if name.startswith("shear")]
    slope = max((abs(start) + abs(end - start) for start, end, _ in shears), default=0)
    choices = jax.vmap(draw)(jax.random.split(key, num_ops))
    return apply_in_turn(images, choices, tuple(table), max(slope, 1))


@jax.jit
def _trivial_augment(key: jax.Array, images: jax.Array) -> jax.Array:
    level_key, key = jax.random.split(key)
    table = magnitudes.trivial_table(*images.shape[1:3])
    magnitude = jax.random.randint(level_key, (len(images),), 0, 31) / 3
    draw = partial(_draw, shape=images.shape, table=table, magnitude=magnitude)
    return apply_in_turn(images, jax.vmap(draw)(key[None]), tuple(table))


@partial(jax.jit, static_argnames="policy")
def _autoaugment(key: jax.Array, images: jax.Array, policy: str) -> jax.Array:
    pair_key, chance_key, key = jax.random.split(key, 3)
    steps = [step for pair in POLICIES[policy] for step in pair]
    table = {name: magnitudes.AUTOAUGMENT[name] for name, _, _ in steps}
    numbers = jnp.array([(list(table).index(name), *rest) for name, *rest in steps], jnp.float32)
    pairs = jax.random.randint(pair_key, (len(images),), 0, len(POLICIES[policy]))
    rows, chances, levels = numbers.reshape(-1, 2, 3)[pairs].T

    def draw(key: jax.Array, row: jax.Array, level: jax.Array) -> Choice:
        return _draw(key, images.shape, table, level * 10 / 9, row.astype(jnp.int32))

    choices = jax.vmap(draw)(jax.random.split(key), rows, levels)
    return apply_in_turn(
        images, _only(jax.random.bernoulli(chance_key, chances), choices), tuple(table)
    )


@partial(jax.jit, static_argnames="width")
def _augmix(key: jax.Array, images: jax.Array, severity: ArrayLike, width: int) -> jax.Array:
    level_key, depth_key, weight_key, share_key, key = jax.random.split(key, 5)
    chains, table = jnp.concatenate([images] * width), magnitudes.AUGMIX
    levels = jax.random.uniform(level_key, (_AUGMIX_DEPTH, len(chains)), jnp.float32, 0.1, severity)
    keys = jax.random.split(key, _AUGMIX_DEPTH)
    choices = jax.vmap(lambda key, level: _draw(key, chains.shape, table, level))(keys, levels)
    depths = jax.random.randint(depth_key, (len(chains),), 1, _AUGMIX_DEPTH + 1)
    is_used = jnp.arange(_AUGMIX_DEPTH)[:, None] < depths
    chains = apply_in_turn(chains, _only(is_used, choices), tuple(table)).reshape(
        width, *images.shape
    )
    # Exponentials over their sum are Dirichlet(1, ..., 1).
    weights = jax.random.exponential(weight_key, (width, len(images), 1, 1, 1)) + 1e-12
    mixed = sum(weights / weights.sum(0) * chains)  # `.sum(0)` is ten times slower on a CPU.
    share = jax.random.uniform(share_key, (len(images), 1, 1, 1))
    return (images + share * (mixed - images)).clip(0, 1).astype(images.dtype)


@jax.jit
def _color_jitter(key: jax.Array, images: jax.Array, reaches: list[ArrayLike]) -> jax.Array:
    names, shape = ("brightness", "contrast", "color", "hue"), (4, len(images))
    order_key, amount_key = jax.random.split(key)
    order = jax.random.uniform(order_key, shape).argsort(0)
    offsets = jnp.array(reaches)[order] * jax.random.uniform(amount_key, shape, minval=-1)
    amounts = jnp.array([1, 1, 1, 0])[order] + offsets
    return apply_in_turn(
        images, Choice(_numbers(names)[order], amounts, jnp.zeros((*shape, 2))), names
    )


def _draw(
    key: jax.Array,
    shape: tuple[int, ...],
    table: Magnitudes,
    magnitude: ArrayLike,
    row: jax.Array | None = None,
) -> Choice:
    """A choice for each image, of the table's given `row` or else of a random one."""
    count, height, width, _ = shape
    row_key, sign_key, centre_key = jax.random.split(key, 3)
    row = jax.random.randint(row_key, (count,), 0, len(table)) if row is None else row
    start, end, mirrored = jnp.array(list(table.values()), jnp.float32)[row].T
    sign = jnp.where((mirrored > 0) & jax.random.bernoulli(sign_key, shape=(count,)), -1, 1)
    return Choice(
        operation=_numbers(tuple(table))[row],
        amount=start + sign * (end - start) * magnitude / 10,
        centre=random_pixels(centre_key, count, (height, width)),
    )


def _only(is_used: jax.Array, choices: Choice) -> Choice:
    return choices._replace(operation=jnp.where(is_used, choices.operation, SKIP))


def _numbers(names: Sequence[str]) -> jax.Array:
    return jnp.array([OPERATIONS.index(name) for name in names])
