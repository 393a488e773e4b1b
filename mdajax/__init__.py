"""Train image classifiers with several data augmentations at once.

The loss, the beta schedules and `mdajax.augment` need only JAX. The rest loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mdajax import augment
from mdajax.beta import BetaSchedule, BetaState, adaptive_beta, fixed_beta, linear_beta
from mdajax.errors import UserError
from mdajax.losses import multi_da_loss, view_fit

if TYPE_CHECKING:
    from mdajax.experiments.config_files import load_config
    from mdajax.experiments.run import train_and_evaluate
    from mdajax.experiments.settings import default_config
    from mdajax.inference.saved_model import load_model

__version__ = "0.1.0"

__all__ = [
    "BetaSchedule",
    "BetaState",
    "UserError",
    "adaptive_beta",
    "augment",
    "default_config",
    "fixed_beta",
    "linear_beta",
    "load_config",
    "load_model",
    "multi_da_loss",
    "train_and_evaluate",
    "view_fit",
]

_LAZY = {
    "default_config": "mdajax.experiments.settings",
    "load_config": "mdajax.experiments.config_files",
    "load_model": "mdajax.inference.saved_model",
    "train_and_evaluate": "mdajax.experiments.run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'mdajax' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
