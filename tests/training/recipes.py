"""A tiny recipe, and ways to step it."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mdajax import adaptive_beta, augment
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Examples
from mdajax.data.order import Order
from mdajax.shards import Shards
from mdajax.training import devices, optimizers
from mdajax.training.feed import training_batches
from mdajax.training.recipe import Recipe
from mdajax.training.steps import Batch, train_step
from tests.support import DEVICES, coloured_images, tiny_model

SIZE = 8, 12
EXAMPLES = Examples(*coloured_images(33, 4, seed=0, size=SIZE))


def unchanged(key, images, labels):
    return images, labels


def recipe_of(*augments, **changes):
    optimizer = optimizers.sgd(optimizers.cosine(0.1, 10, 0), 0.9, 0.01, None, 0)
    augmenters = tuple(map(augment.lift, augments))
    recipe = Recipe(tiny_model(len(augments)), augmenters, optimizer, adaptive_beta(), 4)
    return dataclasses.replace(recipe, **changes)


def adversarial_tint(period):
    """A learned augmenter: it shifts the colours so as to raise its head's loss."""

    def update(state, key, images, labels, target):
        def loss(tint):
            logits = target.logits(target.params, images + tint * images**2)
            return optax.softmax_cross_entropy(logits, labels).mean()

        value, gradient = jax.value_and_grad(loss)(state["tint"])
        tint = state["tint"] + target.device_mean(gradient)
        return {"tint": tint, "updates": state["updates"] + 1}, {"loss": value}

    return augment.Augmenter(
        init=lambda key, images, labels, target: {"tint": jnp.zeros(3), "updates": jnp.int32(0)},
        apply=lambda state, key, images, labels: (images + state["tint"] * images**2, labels),
        update=update,
        period=period,
    )


def on_devices(recipe, count=DEVICES):
    return dataclasses.replace(recipe, shards=Shards((devices.AXIS,), count))


def stepper(recipe, count, step=train_step, size=16):
    """Runs a step on the first `count` devices, on the first `size` examples."""
    compiled = devices.pmap_step(partial(step, on_devices(recipe, count)))
    rows = np.arange(size)[:, None].repeat(len(recipe.augmenters), -1)
    batch = Batch(EXAMPLES.images, EXAMPLES.labels, rows)
    return lambda state: jax.device_get(compiled(*devices.replicate((state, batch), count)))


def batches_for(recipe, start=0, resident=False):
    order = Order(EXAMPLES.labels, 8, 0, [0] * len(recipe.augmenters))
    return training_batches(EXAMPLES, CropSpec(SIZE), order, range(start, 99), DEVICES, resident)


def first(tree):
    return jax.tree.map(lambda x: x[0], tree)
