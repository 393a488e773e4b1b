"""An experiment as a value: a resolved config, and the objects that were built from it."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Dataset, Examples
from mdajax.data.order import Order
from mdajax.inference.saved_model import SavedModel
from mdajax.training.recipe import Recipe

#: Of a run's folder, which also fixes how its data is split.
RUN_FORMAT = 2
CROSS_VALIDATION = "cross-validation"


@dataclasses.dataclass(frozen=True)
class Experiment:
    """`recipe` is for one device. `crop` frames training images, and `eval_crop` all others.

    `start` is the pretrained model, if any. A run of no steps is a probe of that alone.
    `is_pristine` says that the process runs no code but mdajax's, so that the config decides all.
    """

    config: ConfigDict
    dataset: Dataset
    crop: CropSpec
    eval_crop: CropSpec
    recipe: Recipe
    head_names: tuple[str, ...]
    format_version: int = RUN_FORMAT
    start: SavedModel | None = None
    is_pristine: bool = False

    @property
    def views_per_step(self) -> int:
        return self.config.batch_size * len(self.head_names)

    @property
    def order(self) -> Order:
        config, labels = self.config, self.dataset.train.labels
        sources = [k * (config.sources == "distinct") for k in range(len(self.head_names))]
        alternates = config.crop.flip and config.crop.alternate_flip
        return Order(
            labels, config.batch_size, config.seed, sources, config.data.balance, alternates
        )

    @property
    def watched_split(self) -> str:
        """The split evaluated during training."""
        return next(
            (s for s in ("validation", "test") if s in self.dataset.splits), CROSS_VALIDATION
        )

    @property
    def keeps_outputs(self) -> bool:
        """Whether held-out logits and features are needed, for calibration or the audit."""
        return "validation" in self.dataset.splits or self.config.data.name == "folder"

    def is_known(self, examples: Examples) -> np.ndarray:
        """Whether the model that it starts from was trained on each example."""
        return self.start.knows(examples) if self.start else np.zeros(len(examples), bool)
