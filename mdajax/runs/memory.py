"""Refusing a run that cannot fit, from its shapes, before anything is allocated or compiled."""

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend
import psutil

from mdajax.config.experiment import Experiment
from mdajax.errors import UserError
from mdajax.models.layers import Mode
from mdajax.training import devices

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_STATE_COPIES = 3  # The weights, their gradients and their momentum, in float32.


def check_memory(experiment: Experiment) -> None:
    """Adds up the least that a step needs, stage by stage, and stops as soon as it is too much."""
    config, available = experiment.config, available_bytes()
    is_shared = devices.platform() == "cpu"  # A CPU's devices all draw on the host's memory.
    copies = jax.local_device_count() if is_shared else 1
    views = experiment.views_per_step * copies / jax.device_count()
    images = 3 * 4 * math.prod(experiment.crop.size) * experiment.views_per_step * copies
    weights, activations = 0.0, 0.0
    for parameter_bytes, activation_bytes in _stage_bytes(experiment):
        weights += _STATE_COPIES * copies * parameter_bytes
        activations += views / config.micro_batches * activation_bytes
        if (needed := weights + activations + images) > available:
            advice = f"Use a smaller model.name than {config.model.name}."
            if weights < available / 2:
                advice = (
                    f"Lower batch_size ({config.batch_size}) or data.image_size"
                    f" ({experiment.crop.size[0]}), raise micro_batches, or use a smaller"
                    " model.name."
                )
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


def _stage_bytes(experiment: Experiment) -> Iterator[tuple[int, int]]:
    """Each stage's parameters, and what it keeps of one view for the gradient, over all heads."""
    model, key = experiment.recipe.model, jax.eval_shape(jax.random.key, 0)
    x: Any = jax.ShapeDtypeStruct((1, *experiment.crop.size, 3), model.dtype)
    for i, stage in enumerate(model.stages):
        run = jax.make_jaxpr(stage().init_with_output, static_argnums=2, return_shape=True)
        traced, (x, variables) = run(key, x, Mode())
        heads = 1 if i <= model.shared_blocks else model.num_heads
        kept = 0 if i < len(experiment.recipe.frozen) else _product_bytes(traced.jaxpr)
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
