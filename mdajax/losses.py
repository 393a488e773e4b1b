"""The multi-DA loss and fit of Hu, Sun and Qin (2022), arXiv:2205.14606, section III."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.checks import check_labels, check_range

# Far beyond any real logit, yet sums of such values cannot overflow float32.
_LOGIT_LIMIT = 1e30
MIN_TEMPERATURE, MAX_TEMPERATURE = 0.1, 100


def multi_da_loss(
    logits: jax.Array,
    labels: jax.Array,
    beta: ArrayLike,
    *,
    mutual_weight: ArrayLike = 1.0,
    temperature: ArrayLike = 1.0,
    ensemble_teacher: bool = False,
) -> jax.Array:
    """Each head's self loss plus its mutual loss (Hu et al. 2022, Eqs. 2 to 4).

    Head k learns view k from its labels. Every other head learns that view from a blend of the
    labels and head k's prediction, through which no gradient flows.

    Args:
        logits: [N, N, B, C]; `logits[i, k]` is head i's output on view k. `-inf` masks a class.
        labels: [N, B, C] class probabilities of each view.
        beta: [N] share of head k's prediction in that blend, from 0 to 1.
        mutual_weight: factor on the mutual loss; 0 leaves only the self loss.
        temperature: softens both sides of the distilled term, which is scaled by its square.
            The paper has none.
        ensemble_teacher: distil the mean prediction of all heads on view k in place of head k's,
            which the paper does not. Static.

    Returns:
        [N, B] losses by head, in at least float32. Eq. 5 is `.sum(0).mean()`.

    Example:
        >>> logits, labels = jnp.zeros((3, 3, 8, 10)), jnp.full((3, 8, 10), 0.1)
        >>> multi_da_loss(logits, labels, jnp.zeros(3)).shape
        (3, 8)
    """
    _check_views(logits, labels)
    check_range("mutual_weight", mutual_weight, 0)
    check_range("temperature", temperature, MIN_TEMPERATURE, MAX_TEMPERATURE)
    beta = jnp.asarray(beta)
    chex.assert_shape(beta, (len(labels),), custom_message="beta needs one value for each view.")

    logits = _finite(logits)
    softened = jax.lax.stop_gradient(logits) / temperature
    teachers = (
        jax.nn.softmax(softened).mean(0)
        if ensemble_teacher
        else jax.nn.softmax(_own_views(softened))
    )
    is_own, beta = jnp.eye(len(labels), dtype=bool)[:, :, None, None], beta[:, None, None]
    labelled = jnp.where(is_own, 1, mutual_weight * (1 - beta)) * labels.astype(logits.dtype)
    distilled = jnp.where(is_own, 0, mutual_weight * beta) * teachers
    if isinstance(temperature, int | float) and temperature == 1:  # It is linear in its targets.
        return _cross_entropy(labelled + distilled, logits).sum(1)
    softly = jnp.square(temperature) * _cross_entropy(distilled, logits / temperature)
    return (_cross_entropy(labelled, logits) + softly).sum(1)


def view_fit(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """How well each head fits its own view, from 0 to 1 (Hu et al. 2022, Eq. 6).

    Args:
        logits: [N, N, B, C]; `logits[i, k]` is head i's output on view k.
        labels: [N, B, C] class probabilities of each view.

    Returns:
        [N, B] fits.
    """
    _check_views(logits, labels)
    predictions = jax.nn.softmax(_finite(_own_views(logits)))
    return jnp.maximum(0, 1 - jnp.abs(labels - predictions).sum(-1) / 2)


def _check_views(logits: jax.Array, labels: jax.Array) -> None:
    check_labels(labels, "N, B, C")
    chex.assert_shape(
        logits,
        (len(labels), *labels.shape),
        custom_message="logits must be [N heads, N views, B, C] for labels of [N, B, C].",
    )


def _cross_entropy(targets: jax.Array, logits: jax.Array) -> jax.Array:
    """Without `log_softmax`, whose full-sized result makes this far slower with many classes."""
    shifted = logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True))
    return targets.sum(-1) * jnp.log(jnp.exp(shifted).sum(-1)) - (targets * shifted).sum(-1)


def _own_views(logits: jax.Array) -> jax.Array:
    return jnp.stack([logits[k, k] for k in range(len(logits))])


def _finite(logits: jax.Array) -> jax.Array:
    """Widens logits and bounds infinite ones. NaN stays, so that divergence shows."""
    wide = jnp.asarray(logits, jnp.promote_types(logits.dtype, jnp.float32))
    return jnp.clip(wide, -_LOGIT_LIMIT, _LOGIT_LIMIT)
