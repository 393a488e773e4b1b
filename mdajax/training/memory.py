"""Refusing a run that cannot fit, before its memory is taken."""

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend
import psutil

from mdajax.errors import UserError
from mdajax.models.layers import Mode
from mdajax.training import devices
from mdajax.training.recipe import Recipe

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_STATE_COPIES = 3  # The weights, their gradients and their momentum, in float32.
_KEPT_FACTOR = 1.25  # The least, in measured steps, of all scratch memory over the products.
_SMALLER_BATCH = "Raise micro_batches, lower batch_size or data.image_size, or use a smaller model."


def check_shapes(recipe: Recipe, batch_size: int, image_size: tuple[int, int]) -> None:
    """Adds up the least that a step needs, stage by stage, and stops as soon as it is too much."""
    available, views = available_bytes(), batch_size * len(recipe.augmenters)
    copies = _sharing(jax.local_device_count())
    weights, others = 0.0, 3.0 * 4 * math.prod(image_size) * views * copies
    at_once = views * copies / jax.device_count() / recipe.micro_batches
    for parameter_bytes, product_bytes in _stage_bytes(recipe, image_size):
        weights += _STATE_COPIES * copies * parameter_bytes
        others += _KEPT_FACTOR * at_once * product_bytes
        advice = "Use a smaller model.name." if weights > available / 2 else _SMALLER_BATCH
        _require(weights + others, available, advice)


def check_compiled(step: Any, copies: int) -> None:
    """The exact check, of a step that is compiled but has not run."""
    if analysis := step.memory_analysis():
        _require(analysis.temp_size_in_bytes * _sharing(copies), available_bytes(), _SMALLER_BATCH)


def _sharing(copies: int) -> int:
    """How many devices draw on the same memory."""
    return copies if devices.platform() == "cpu" else 1


def _require(needed: float, available: float, advice: str) -> None:
    if needed > available:
        raise UserError(
            f"This run needs over {needed / 2**30:,.1f} GiB of memory, and"
            f" {available / 2**30:,.1f} GiB is at hand. {advice}"
        )


def available_bytes() -> float:
    """On one accelerator, or else on the host within this container's and process's limits."""
    if devices.platform() != "cpu":
        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()) - process.memory_info().rss)
    if sys.platform == "linux" and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(addresses - process.memory_info().vms)
    return min(limits)


def _stage_bytes(recipe: Recipe, image_size: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Each stage's parameters, and what it keeps of one view for the gradient, over all heads."""
    model, key = recipe.model, jax.eval_shape(jax.random.key, 0)
    x: Any = jax.ShapeDtypeStruct((1, *image_size, 3), model.dtype)
    for i, stage in enumerate(model.stages):
        run = jax.make_jaxpr(stage().init_with_output, static_argnums=2, return_shape=True)
        traced, (x, variables) = run(key, x, Mode())
        heads = 1 if i <= model.shared_blocks else model.num_heads
        kept = 0 if i < len(recipe.frozen) else _product_bytes(traced.jaxpr)
        yield heads * sum(4 * leaf.size for leaf in jax.tree.leaves(variables)), heads * kept


def _product_bytes(jaxpr: Any) -> int:
    """The results of convolutions and matrix products, which the backward pass needs."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("conv_general_dilated", "dot_general"):
            total += sum(v.aval.size * v.aval.dtype.itemsize for v in equation.outvars)
        else:
            total += sum(map(_product_bytes, jax.extend.core.jaxprs_in_params(equation.params)))
    return total
