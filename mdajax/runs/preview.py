"""A config's views, without training."""

from ml_collections import ConfigDict

from mdajax.config.fields import changed
from mdajax.data.dataset import Dataset
from mdajax.reporting.views import COLUMNS, picture_views
from mdajax.runs.build import build_experiment
from mdajax.training.state import initial_state


def preview(config: ConfigDict, columns: int = COLUMNS, *, dataset: Dataset | None = None) -> bytes:
    """A PNG of training images above each head's view of them. Nothing is trained or written."""
    untrained = {"model.pretrained": "", "steps": 1, "batch_size": 2**20, "shrink_batch": True}
    untrained["model.name"] = config.model.name.partition(".")[0]
    experiment = build_experiment(changed(config, untrained), dataset)
    recipe, states = experiment.recipe, None
    if any(augmenter.period for augmenter in recipe.augmenters):
        states = initial_state(recipe, config.seed, experiment.crop.size).augmenters
    return picture_views(experiment, states, columns)
