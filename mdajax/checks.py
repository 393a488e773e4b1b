"""Argument checks shared by the library's pure functions. They cost nothing once compiled."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


def check_range(name: str, value: ArrayLike, low: float, high: float = math.inf) -> None:
    """Rejects a value outside [low, high]. A traced value cannot be inspected, so it passes."""
    if isinstance(value, jax.core.Tracer):
        return
    number = np.asarray(value)
    if not np.all(np.isfinite(number) & (low <= number) & (number <= high)):
        limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {limits}, got {value}.")


def checked_amount(name: str, value: ArrayLike, low: float, high: float = math.inf) -> ArrayLike:
    """The value in float32, so that passing 5 and then 5.5 compiles nothing anew."""
    check_range(name, value, low, high)
    return value.astype(jnp.float32) if isinstance(value, jax.Array) else np.asarray(value, "f4")


def check_labels(labels: jax.Array, axes: str) -> None:
    """Requires class probabilities with the comma-separated `axes`."""
    if not jnp.issubdtype(labels.dtype, jnp.floating) or labels.ndim != len(axes.split(",")):
        raise ValueError(
            f"labels must be [{axes}] class probabilities, got {labels.dtype}{list(labels.shape)}."
            " Convert class indices with jax.nn.one_hot(labels, num_classes)."
        )


def check_images(images: jax.Array) -> None:
    """Requires [B, H, W, 3] floats."""
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(
            f"images must be floats in [0, 1], got {images.dtype}. Convert them with images / 255."
        )
    _check_rgb(images)


def _check_rgb(images: jax.Array, others: str = "") -> None:
    if images.ndim != 4 or images.shape[-1] != 3:
        raise ValueError(
            f"images must be [B, H, W, 3]{others}, got {list(images.shape)}. Use images[None] for"
            " one image, and images.transpose(0, 2, 3, 1) for channels-first ones."
        )


def check_batch(images: jax.Array, labels: jax.Array) -> None:
    """Requires uint8 or float images, RGB or grey, and their [B, C] class probabilities."""
    if images.dtype != jnp.uint8 and not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(
            f"images must be uint8, or floats in [0, 1], got {images.dtype}. Convert them with"
            " images / 255."
        )
    # [H, W, 3] is likelier one colour image than a batch of grey ones that are 3 pixels wide.
    is_grey = images.shape[3:] == (1,) or (images.ndim == 3 and images.shape[-1] not in (1, 3))
    if not is_grey:
        _check_rgb(images, ", or grey as [B, H, W, 1] or [B, H, W]")
    check_labels(labels, "B, C")
    if len(images) != len(labels):
        raise ValueError(f"Got {len(images)} images but {len(labels)} labels.")
