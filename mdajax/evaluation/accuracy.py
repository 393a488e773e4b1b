"""Accuracy on held-out data, with each example counted exactly once."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Examples
from mdajax.data.streams import centre_crops
from mdajax.evaluation.scores import balanced_accuracy
from mdajax.models.networks import Variables
from mdajax.training import devices


@dataclasses.dataclass(frozen=True)
class Predictions:
    """[M] true classes, and [M, heads + 1] top classes with their probabilities.

    The last column is the ensemble's: the mean of the heads' probabilities.
    """

    labels: np.ndarray
    classes: np.ndarray
    confidences: np.ndarray

    @property
    def head_accuracies(self) -> list[float]:
        return (self.classes[:, :-1] == self.labels[:, None]).mean(0).tolist()

    @property
    def ensemble_accuracy(self) -> float:
        return float((self.classes[:, -1] == self.labels).mean())

    @property
    def balanced_accuracies(self) -> list[float]:
        """Each head's mean over classes, and last the ensemble's."""
        return [balanced_accuracy(self.labels, own) for own in self.classes.T]


Evaluator = Callable[[Variables, Examples, CropSpec], Predictions]


def evaluator(model: nn.Module, batch_size: int) -> Evaluator:
    """Evaluates a `MultiHead`, or a `Network` as one head, in float32 as the saved model runs."""
    model, shards = model.clone(dtype=jnp.float32), devices.shards()
    batch_size += -batch_size % shards.count

    @devices.pmap_step
    def classify(variables: Variables, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = jnp.asarray(with_fast_convolutions(lambda: model.apply(variables, images / 255)))
        heads = jax.nn.softmax(logits.reshape(-1, *logits.shape[-2:]))
        voters = jnp.concatenate([heads, heads.mean(0, keepdims=True)]).swapaxes(0, 1)
        return shards.gather(voters.argmax(-1), batch_size), shards.gather(
            voters.max(-1), batch_size
        )

    def evaluate(variables: Variables, examples: Examples, crop: CropSpec) -> Predictions:
        # The last batch repeats the last example, so that one shape is compiled.
        padded = np.arange(len(examples) + -len(examples) % batch_size).clip(max=len(examples) - 1)
        rows = padded.reshape(-1, batch_size)[:, devices.host_rows(batch_size)]
        variables = devices.replicate(variables)
        batches = [
            devices.unreplicate(classify(variables, devices.shard_batch(images)))
            for images in centre_crops(examples, crop, rows)
        ]
        columns = (np.concatenate(part)[: len(examples)] for part in zip(*batches, strict=True))
        return Predictions(examples.labels, *columns)

    return evaluate
