"""Accuracy on held-out data, with each example counted exactly once."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mdajax.data.dataset import Examples
from mdajax.data.pictures import Framing
from mdajax.data.streams import centre_crops
from mdajax.models.networks import Variables
from mdajax.training import devices

#: From replicated variables, examples and their framing to the accuracy of each head.
Evaluator = Callable[[Variables, Examples, Framing], list[float]]


def evaluator(model: nn.Module, batch_size: int) -> Evaluator:
    """Evaluates a `MultiHead`, or a `Network` as one head, in float32 as the saved model runs."""
    model = model.clone(dtype=jnp.float32)

    @devices.spread
    def classify(variables: Variables, images: jax.Array) -> jax.Array:
        logits = jnp.asarray(model.apply(variables, images.astype(jnp.float32) / 255))
        return devices.gather(jnp.atleast_2d(logits.argmax(-1)).T)

    def evaluate(variables: Variables, examples: Examples, framing: Framing) -> list[float]:
        # The last batch repeats the last example, so that one shape is compiled.
        padded = np.arange(len(examples) + -len(examples) % batch_size).clip(max=len(examples) - 1)
        rows = padded.reshape(-1, batch_size)[:, devices.host_share(batch_size)]
        predictions = [
            devices.unreplicate(classify(variables, devices.shard(images)))
            for images in centre_crops(examples, framing, rows)
        ]
        classes = np.concatenate(predictions)[: len(examples)]
        return (classes == examples.labels[:, None]).mean(0).tolist()

    return evaluate
