"""How to train: everything about a run that never changes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax

from mdajax.augment.protocol import Augmenter
from mdajax.beta import BetaSchedule
from mdajax.losses import multi_da_loss
from mdajax.models.networks import MultiHead, Variables
from mdajax.shards import Shards


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The model has one head for each augmenter.

    Attributes:
        loss: from logits, labels and beta to [N, B] losses, or to those and a dict of metrics.
        learning_rate: the optimiser's schedule, for the log.
        bfloat16: whether products are in that. On a CPU the model's arrays are float32 even so.
        pool_views: whether BatchNorm's statistics are of all views together, or of each.
        pretrained: a plain network's variables, or some of them, to start from.
        measured: gives more of them, which follow from the data.
        frozen: the names of the stages that training leaves as they are.
        average_decay: of the moving average of the variables; 0 keeps none.
        shards: the devices that share each batch.
        can_split: whether the backbone gives the same on a batch that is split by view or device.
        map_heads: run the heads under `vmap`, which only the CPU's kernels do at full speed.
    """

    model: MultiHead
    augmenters: tuple[Augmenter, ...]
    optimizer: optax.GradientTransformation
    beta: BetaSchedule
    num_classes: int
    loss: Callable[[jax.Array, jax.Array, jax.Array], Any] = multi_da_loss
    learning_rate: optax.Schedule | None = None
    bfloat16: bool = False
    pool_views: bool = True
    label_smoothing: float = 0.0
    dropout: float = 0.0
    micro_batches: int = 1
    pretrained: Variables = dataclasses.field(default_factory=dict, repr=False)
    measured: Callable[[], Variables] = dict
    frozen: tuple[str, ...] = ()
    average_decay: float = 0.0
    shards: Shards = dataclasses.field(default_factory=Shards)
    can_split: bool = True
    map_heads: bool = False

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    def trained(self, params: Any) -> Any:
        """The parameters without those of the frozen stages."""
        return {
            part: {name: own for name, own in stages.items() if name not in self.frozen}
            for part, stages in params.items()
        }
