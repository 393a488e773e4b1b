"""Every head's predictions on held-out data, with each example counted exactly once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.data.dataset import Examples
from mdajax.models.networks import MultiHead, Variables
from mdajax.training import devices


def head_evaluator(
    model: MultiHead, batch_size: int
) -> Callable[[Variables, Examples], list[float]]:
    """Returns a function from replicated variables and examples to each head's accuracy.

    It computes in float32 whatever training used, as the saved model does.
    """
    model = model.clone(dtype=jnp.float32)

    @devices.spread
    def classify(variables: Variables, images: jax.Array) -> jax.Array:
        logits = jnp.asarray(model.apply(variables, images.astype(jnp.float32) / 255))
        return devices.gather(logits.argmax(-1).T)

    def evaluate(variables: Variables, examples: Examples) -> list[float]:
        predictions = []
        for start in range(0, len(examples), batch_size):
            # The last batch repeats the last example, so that one shape is compiled.
            rows = np.arange(start, start + batch_size).clip(max=len(examples) - 1)
            predictions.append(classify(variables, devices.shard(examples.images[rows])))
        classes = np.concatenate(devices.unreplicate(predictions))[: len(examples)]
        return (classes == examples.labels[:, None]).mean(0).tolist()

    return evaluate
