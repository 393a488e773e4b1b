"""Multi-DA training of a Flax NNX network, with only the loss, beta and the augmentations.

python examples/nnx_loop.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import mdajax
from mdajax import augment

AUGMENTATIONS = augment.trivial_augment, augment.mixup, augment.cutmix
BETA = mdajax.adaptive_beta(momentum=0.9)


class Network(nnx.Module):
    """Any network will do, once its last layers are repeated for each augmentation."""

    def __init__(self, rngs):
        self.conv1 = nnx.Conv(3, 16, (3, 3), strides=2, rngs=rngs)
        self.conv2 = nnx.Conv(16, 32, (3, 3), strides=2, rngs=rngs)
        self.heads = nnx.List([nnx.Linear(7 * 7 * 32, 10, rngs=rngs) for _ in AUGMENTATIONS])

    def __call__(self, images):
        """[..., 28, 28, 3] images to [heads, ..., 10] logits."""
        features = nnx.relu(self.conv2(nnx.relu(self.conv1(images))))
        return jnp.stack([head(features.reshape(*images.shape[:-3], -1)) for head in self.heads])


@nnx.jit
def train_step(network, optimizer, beta, key, images, labels):
    keys = jax.random.split(key, len(AUGMENTATIONS))
    views = [draw(key, images, labels) for draw, key in zip(AUGMENTATIONS, keys, strict=True)]
    images, labels = map(jnp.stack, zip(*views, strict=True))

    def objective(network):
        logits = network(images)  # [heads, views, batch, classes]
        return mdajax.multi_da_loss(logits, labels, beta.beta).sum(0).mean(), logits

    gradients, logits = nnx.grad(objective, has_aux=True)(network)
    optimizer.update(network, gradients)
    return BETA.update(mdajax.view_fit(logits, labels).mean(1), beta)


def main(steps=400):
    train, test = map(mdajax.load_dataset("fashion_mini").splits.get, ["train", "test"])
    network, beta = Network(nnx.Rngs(0)), BETA.init(len(AUGMENTATIONS))
    adam = optax.adam(optax.cosine_decay_schedule(5e-3, steps))
    optimizer = nnx.Optimizer(network, adam, wrt=nnx.Param)
    for step, rows in enumerate(np.random.default_rng(0).integers(len(train), size=(steps, 64))):
        batch = train.images[rows] / 255, jax.nn.one_hot(train.labels[rows], 10)
        beta = train_step(network, optimizer, beta, jax.random.key(step), *batch)
    accuracies = (network(test.images / 255).argmax(-1) == test.labels).mean(1)
    print(f"Test accuracy by head: {accuracies}. Beta: {beta.beta}.")
    return accuracies, beta.beta


if __name__ == "__main__":
    main()
