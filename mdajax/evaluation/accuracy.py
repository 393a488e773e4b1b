"""A network's answers on held-out data, with each example counted exactly once."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy

from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Examples
from mdajax.data.streams import centre_crops, with_progress
from mdajax.evaluation.scores import balanced_accuracy
from mdajax.models.networks import Variables, with_features
from mdajax.training import devices


@dataclasses.dataclass(frozen=True)
class Predictions:
    """[M] true classes, and [M, heads + 1] top classes with their probabilities.

    The last column is the ensemble's: the mean of the heads' probabilities. Each head's
    [M, heads, C] `logits` and [M, heads, D] `features` have no values unless they were asked for.
    """

    labels: np.ndarray
    classes: np.ndarray
    confidences: np.ndarray
    logits: np.ndarray
    features: np.ndarray

    @classmethod
    def of_one_head(cls, labels: np.ndarray, logits: np.ndarray) -> "Predictions":
        top = logits.argmax(1), scipy.special.softmax(logits, axis=1).max(1)
        classes, confidences = (np.stack([column] * 2, 1) for column in top)
        return cls(labels, classes, confidences, logits[:, None], logits[:, None, :0])

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        return Predictions(*(column[rows] for column in vars(self).values()))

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


class Evaluator(Protocol):
    def __call__(
        self,
        variables: Variables,
        examples: Examples,
        crop: CropSpec,
        keep_outputs: bool = False,
        on_images: Callable[[int], object] | None = None,
    ) -> Predictions: ...


def evaluator(model: nn.Module, batch_size: int) -> Evaluator:
    """Evaluates a `MultiHead`, or a `Network` as one head, in float32 as the saved model runs."""
    model, shards = model.clone(dtype=jnp.float32), devices.shards()
    batch_size += -batch_size % shards.count

    @devices.pmap_step
    def classify(variables: Variables, images: jax.Array) -> list[jax.Array]:
        logits, features = with_fast_convolutions(
            lambda: with_features(model, variables, images / 255)
        )
        logits = logits.reshape(-1, *logits.shape[-2:]).swapaxes(0, 1)
        heads = jax.nn.softmax(logits)
        voters = jnp.concatenate([heads, heads.mean(1, keepdims=True)], 1)
        outputs = voters.argmax(-1), voters.max(-1), logits, features.swapaxes(0, 1)
        return [shards.gather(output, batch_size) for output in outputs]

    def evaluate(
        variables: Variables,
        examples: Examples,
        crop: CropSpec,
        keep_outputs: bool = False,
        on_images: Callable[[int], Any] | None = None,
    ) -> Predictions:
        # The last batch repeats the last example, so that one shape is compiled.
        padded = np.arange(len(examples) + -len(examples) % batch_size).clip(max=len(examples) - 1)
        rows = padded.reshape(-1, batch_size)[:, devices.host_rows(batch_size)]
        variables, batches = devices.replicate(variables), list[list[np.ndarray]]()
        crops, is_shown = centre_crops(examples, crop, rows), not on_images and devices.is_primary()
        shown = with_progress(crops, len(rows), "Evaluating") if is_shown else crops
        started = (classify(variables, devices.shard_batch(images)) for images in shown)
        # The devices work on the next batch while this one is fetched.
        for answers, _ in itertools.pairwise(itertools.chain(started, [None])):
            *top, logits, features = devices.unreplicate(answers)
            outputs = [x if keep_outputs else x[..., :0].copy() for x in (logits, features)]
            (on_images or int)(min(batch_size, len(examples) - batch_size * len(batches)))
            batches.append([*top, *outputs])
        columns = (np.concatenate(part)[: len(examples)] for part in zip(*batches, strict=True))
        return Predictions(examples.labels, *columns)

    return evaluate
