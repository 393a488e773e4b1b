"""Losses, beta rules, optimisers and schedules by name.

A part's keyword-only arguments with a default become the config fields `NAME.OPTION`. Its other
parameters are filled in by name: each gets the field of that name in its group, or `steps`.
"""

from collections.abc import Callable
from typing import Any

import jax

from mdajax import beta
from mdajax.backbones import BACKBONES
from mdajax.config.augmentations import AUGMENTATIONS
from mdajax.errors import UserError
from mdajax.losses import multi_da_loss
from mdajax.registry import Registry, Setting, default_of, parameters
from mdajax.training import optimizers

LOSSES, BETAS = Registry("loss.name"), Registry("beta.schedule")
OPTIMIZERS, SCHEDULES = Registry("optimizer.name"), Registry("optimizer.schedule")
METHOD_PARTS = LOSSES, BETAS, OPTIMIZERS, SCHEDULES
REGISTRIES = AUGMENTATIONS, BACKBONES, *METHOD_PARTS


def register_loss(name: str, loss: Callable[..., Any]) -> None:
    """Makes `name` a choice for `loss.name`.

    Args:
        loss: `(logits, labels, beta, *, options) -> [N, B]`, as `multi_da_loss`. It may return
            `losses, metrics` instead, with a dict of scalars or [N] arrays to log.
    """
    LOSSES.add(name, loss)


def register_beta(name: str, rule: Callable[..., Any] | beta.BetaSchedule) -> None:
    """Makes `name` a choice for `beta.schedule`.

    Args:
        rule: `(*, options) -> BetaSchedule`, as `adaptive_beta`. It may also take `steps`,
            `momentum` or `value`.
    """
    BETAS.add(name, rule)


def register_optimizer(name: str, optimizer: Callable[..., Any]) -> None:
    """Makes `name` a choice for `optimizer.name`.

    Args:
        optimizer: `(learning_rate, *, options) -> optax.GradientTransformation`, where the rate is
            a schedule. It may also take `momentum`, `weight_decay`, `decay_mask` or `steps`. A
            dict in a field of its state named `metrics` is logged.
    """
    if "learning_rate" not in parameters(optimizer):
        raise UserError(f"The optimiser {name!r} must be a function with a `learning_rate`.")
    OPTIMIZERS.add(name, optimizer)


def register_schedule(name: str, schedule: Callable[..., Any]) -> None:
    """Makes `name` a choice for `optimizer.schedule`.

    Args:
        schedule: `(learning_rate, steps, *, options) -> optax.Schedule`. It may also take
            `warmup_share`.
    """
    SCHEDULES.add(name, schedule)


def _multi_da(*views: jax.Array, mutual_weight: float, temperature: float, teacher: str) -> Any:
    options: Any = {"mutual_weight": mutual_weight, "temperature": temperature}
    return multi_da_loss(*views, **options, ensemble_teacher=teacher == "ensemble")


LOSSES.add("multi_da", _multi_da, is_shipped=True)
BETAS.add("adaptive", beta.adaptive_beta, is_shipped=True)
BETAS.add("fixed", beta.fixed_beta, is_shipped=True)
BETAS.add("linear", beta.linear_beta, is_shipped=True)
OPTIMIZERS.add("sgd", optimizers.sgd, is_shipped=True)
OPTIMIZERS.add("adamw", optimizers.adamw, is_shipped=True)
SCHEDULES.add("cosine", optimizers.cosine, is_shipped=True)
SCHEDULES.add("linear", optimizers.linear, is_shipped=True)
_MUON_OPTIONS = {
    "adam_factor": Setting(default_of(optimizers.muon, "adam_factor"), "AdamW's rate over Muon's."),
    "iterations": Setting(default_of(optimizers.muon, "iterations"), "Newton-Schulz steps.", 1, 20),
}
OPTIMIZERS.add("muon", optimizers.muon, _MUON_OPTIONS, is_shipped=True)
