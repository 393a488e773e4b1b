"""An experiment as a value: a resolved config, and the objects that were built from it."""

import dataclasses

from ml_collections import ConfigDict

from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Dataset
from mdajax.data.order import Order
from mdajax.training.recipe import Recipe

#: Of a run's folder, which also fixes how its data is split.
RUN_FORMAT = 2


@dataclasses.dataclass(frozen=True)
class Experiment:
    """`recipe` is for one device. `crop` frames training images, and `eval_crop` all others."""

    config: ConfigDict
    dataset: Dataset
    crop: CropSpec
    eval_crop: CropSpec
    recipe: Recipe
    head_names: tuple[str, ...]
    format_version: int = RUN_FORMAT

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
        return "validation" if "validation" in self.dataset.splits else "test"
