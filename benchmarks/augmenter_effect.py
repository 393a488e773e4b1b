"""Shows what the augmenters of finished TeachAugment runs do, from their last checkpoints.

    python benchmarks/augmenter_effect.py PICTURE.png LABEL=RUN_FOLDER ...

On 1,024 randomly cropped training images, it prints how far each moves the pixels, and the
target's loss and accuracy without and with it. The picture has the same images under each.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import optax
from matplotlib.figure import Figure

from mdajax.augment import random_crop
from mdajax.augment.teach.network import transform
from mdajax.config.fields import all_settings, from_fields, to_fields
from mdajax.data.streams import decode_all
from mdajax.models.layers import Mode
from mdajax.models.networks import plain_network
from mdajax.reporting.views import learned_params
from mdajax.runs.build import build_experiment
from mdajax.training import checkpoints
from mdajax.training.state import initial_state


def open_run(folder):
    saved = to_fields(json.loads((folder / "config.json").read_text()))
    experiment = build_experiment(
        from_fields({name: saved[name] for name in all_settings() if name in saved})
    )
    initial = initial_state(experiment.recipe, 0, experiment.crop.size)
    return experiment, checkpoints.restore(folder / "checkpoints", initial).state


def effect(experiment, state, params):
    network, variables = plain_network(experiment.recipe.model, state.variables, 0)

    def scores(images, labels):
        logits, _ = network.apply(variables, images, Mode(training=True), mutable="batch_stats")
        right = logits.argmax(1) == labels.argmax(1)
        return optax.softmax_cross_entropy(logits, labels).mean(), right.mean()

    @jax.jit
    def on_batch(key, images, classes):
        labels = jax.nn.one_hot(classes, experiment.dataset.num_classes)
        images, _ = random_crop(jax.random.fold_in(key, 1), images, labels)
        augmented, _ = transform(params, key, images, labels)
        return abs(augmented - images).mean(), *scores(images, labels), *scores(augmented, labels)

    train = experiment.dataset.train
    chosen = np.random.RandomState(0).permutation(len(train))[:1024].reshape(-1, 128)
    batches = (decode_all(train[rows], experiment.crop) for rows in chosen)
    results = [on_batch(jax.random.key(i), b.images / 255, b.labels) for i, b in enumerate(batches)]
    return np.mean(results, axis=0)


if __name__ == "__main__":
    output, *runs = sys.argv[1:]
    print("| Run | Mean pixel change | Target's loss | Its accuracy |\n|---|---|---|---|")
    strips = {}
    for label, _, folder in (run.partition("=") for run in runs):
        experiment, state = open_run(Path(folder))
        (params,) = learned_params(state.augmenters[0])
        change, loss, accuracy, new_loss, new_accuracy = effect(experiment, state, params)
        print(
            f"| {label} | {change:.3f} | {loss:.2f} to {new_loss:.2f} |"
            f" {accuracy:.1%} to {new_accuracy:.1%} |"
        )
        train = experiment.dataset.train
        shown = decode_all(train[np.linspace(0, len(train) - 1, 16).astype(int)], experiment.crop)
        batch = shown.images / 255, jax.nn.one_hot(shown.labels, experiment.dataset.num_classes)
        draws = [transform(params, jax.random.key(seed), *batch)[0] for seed in range(2)]
        strips |= {"Originals": [batch[0]], label: draws}
    figure = Figure(figsize=(10, 1.55 * len(strips) - 0.6), layout="constrained")
    panels = figure.subplots(len(strips), height_ratios=list(map(len, strips.values())))
    for axes, (label, strip) in zip(panels, strips.items(), strict=True):
        axes.imshow(np.vstack([np.hstack(row) for row in strip]).clip(0, 1), interpolation="none")
        axes.set_title(label, loc="left", fontsize=10)
        axes.axis("off")
    figure.savefig(output, dpi=100)
