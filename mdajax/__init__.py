"""Train image classifiers with several data augmentations at once.

Each name loads on first use. The loss, the beta schedules and `mdajax.augment` need only JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mdajax.errors import UserError

if TYPE_CHECKING:
    from mdajax import augment
    from mdajax.backbones import register_backbone
    from mdajax.beta import BetaSchedule, BetaState, adaptive_beta, fixed_beta, linear_beta
    from mdajax.config.augmentations import register_augmentation
    from mdajax.config.fields import default_config
    from mdajax.config.files import load_config
    from mdajax.config.parts import (
        register_beta,
        register_loss,
        register_optimizer,
        register_schedule,
    )
    from mdajax.cpu.process import use_every_core
    from mdajax.data.sources import load_dataset, register_data
    from mdajax.inference.export import export_model
    from mdajax.inference.heads import load_model
    from mdajax.losses import multi_da_loss, view_fit
    from mdajax.models import layers
    from mdajax.runs.driver import train_and_evaluate
    from mdajax.runs.preview import preview

__version__ = "0.4.0"

__all__ = [
    "BetaSchedule",
    "BetaState",
    "UserError",
    "adaptive_beta",
    "augment",
    "default_config",
    "export_model",
    "fixed_beta",
    "layers",
    "linear_beta",
    "load_config",
    "load_dataset",
    "load_model",
    "multi_da_loss",
    "preview",
    "register_augmentation",
    "register_backbone",
    "register_beta",
    "register_data",
    "register_loss",
    "register_optimizer",
    "register_schedule",
    "train_and_evaluate",
    "use_every_core",
    "view_fit",
]

_MODULES = {"augment": "augment", "layers": "models.layers"}
_NAMES_BY_MODULE = {
    "beta": ("BetaSchedule", "BetaState", "adaptive_beta", "fixed_beta", "linear_beta"),
    "cpu.process": ("use_every_core",),
    "losses": ("multi_da_loss", "view_fit"),
    "data.sources": ("load_dataset", "register_data"),
    "backbones": ("register_backbone",),
    "config.augmentations": ("register_augmentation",),
    "config.fields": ("default_config",),
    "config.files": ("load_config",),
    "config.parts": ("register_beta", "register_loss", "register_optimizer", "register_schedule"),
    "runs.driver": ("train_and_evaluate",),
    "runs.preview": ("preview",),
    "inference.export": ("export_model",),
    "inference.heads": ("load_model",),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"mdajax.{_MODULES[name]}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"mdajax.{module}"), name)
    raise AttributeError(f"module 'mdajax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
