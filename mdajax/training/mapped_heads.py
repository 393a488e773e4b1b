"""Running all heads as one under `vmap`, so that their layers are traced and compiled once.

This needs the CPU's kernels. XLA's own would become grouped convolutions, which are far slower.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mdajax.models.networks import MultiHead, Variables

#: Gives the model's outputs on [N, ...] inputs, and the changes in its `batch_stats`.
Run = Callable[[MultiHead, Variables, jax.Array], tuple[jax.Array, Any]]

_MIN_UNITS = 6


def pays(model: MultiHead) -> bool:
    """Whether the heads are deep. Shallow ones compile no sooner, and run a fifth slower."""
    stages = model.stages[model.shared_blocks + 1 :]
    units = sum(len(getattr(stage(), "units", ())) for stage in stages)
    return model.num_heads > 1 and units >= _MIN_UNITS


def map_heads(run: Run, model: MultiHead, variables: Variables, x: jax.Array) -> tuple[Any, Any]:
    """As `run(model, variables, x)`, with [N, heads, ...] outputs."""
    split, changes = model.shared_blocks + 1, dict[str, Any]()
    if split > model.start:
        x, changes = run(model.clone(num_heads=0), _part(variables, "trunk", "trunk"), x)
    elif stats := variables.get("batch_stats", {}).get("trunk"):
        changes = {"trunk": jax.tree.map(lambda own: jnp.zeros((len(x), *own.shape)), stats)}

    def of_head(own: Variables, x: jax.Array) -> tuple[jax.Array, Any]:
        logits, changes = run(model.clone(num_heads=1, start=split), own, x)
        return logits[:, 0], changes.get("head0")

    names = [f"head{k}" for k in range(model.num_heads)]
    # Each gets a copy of `x`. Sharing it, they would sum its gradients far more slowly.
    own = [(_part(variables, name, "head0"), x) for name in names]
    logits, stacked = jax.vmap(of_head)(*jax.tree.map(lambda *xs: jnp.stack(xs), *own))
    for k, name in enumerate(names if stacked else ()):
        changes[name] = jax.tree.map(lambda x, k=k: x[k], stacked)
    return logits.swapaxes(0, 1), changes


def _part(variables: Variables, name: str, new_name: str) -> Variables:
    return {kind: {new_name: parts[name]} for kind, parts in variables.items() if name in parts}
