"""Checks an accelerator against the CPU, and times the choices that may suit it differently.

    python benchmarks/accelerator.py agreement --data-dir=DIR
    python benchmarks/accelerator.py variants --data-dir=DIR

Without an accelerator it runs on the CPU, which only rehearses it.
"""

import argparse
import dataclasses
import sys
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from timing import heading, row, seconds_per_call

import mdajax
from mdajax.models.networks import MultiHead, _Stages
from mdajax.runs.build import build_experiment
from mdajax.runs.placement import placed_recipe
from mdajax.training import devices
from mdajax.training.feed import training_batches
from mdajax.training.state import initial_state
from mdajax.training.steps import Batch, draw_views, train_step

VIEWS_IN_THE_PAPERS_RUN = 600 * 390 * 128


class MappedHeads(MultiHead):
    """All heads as one module under `vmap`, whose convolutions XLA then groups."""

    @nn.compact
    def __call__(self, images, mode=mdajax.layers.Mode()):  # noqa: B008
        split, axes = self.shared_blocks + 1, {"params": 0, "batch_stats": 0}
        trunk = _Stages(self.stages, stop=split, name="trunk")
        heads = nn.vmap(_Stages, axes, {"params": True}, None, axis_size=self.num_heads)
        features = trunk(self.normalization(images, self.dtype), mode)
        return heads(self.stages, split, name="heads")(features, mode)


def experiment_for(args, **changes):
    config = mdajax.load_config("cifar")
    config.update(model={"name": args.model}, data={"dir": args.data_dir}, batch_size=args.batch)
    config.update(changes)
    return build_experiment(config)


def agreement(args):
    """One step from the same state on both, which must draw the same views and update alike."""
    experiment = experiment_for(args, precision="float32")
    recipe, examples = experiment.recipe, experiment.dataset.train[np.arange(16)]
    batch = Batch(examples.images, examples.labels, np.arange(16)[:, None].repeat(3, 1))
    state = jax.device_get(initial_state(recipe, 0, experiment.crop.size))

    def on(device, recipe):
        def step(state, batch):
            new, metrics = train_step(recipe, state, batch)
            change = ravel_pytree(new.params)[0] - ravel_pytree(state.params)[0]
            return draw_views(recipe, state, batch, jax.random.key(0))[0], metrics["loss"], change

        inputs = jax.tree.map(lambda x: x[None], (state, batch))
        return jax.device_get(jax.pmap(step, devices.AXIS, devices=[device])(*inputs))

    heading("Against the CPU, relative error", "Views", "Loss", "Update", "Within its limit")
    narrow = dataclasses.replace(recipe, model=recipe.model.clone(dtype=jnp.bfloat16))
    agrees = True
    with jax.default_matmul_precision("highest"):
        expected = on(jax.devices("cpu")[0], recipe)
        for name, own, limits in ("float32", recipe, 0.02), ("bfloat16", narrow, [0.02, 0.02, 0.5]):
            pairs = zip(on(jax.devices()[0], own), expected, strict=True)
            errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]
            agrees &= (is_close := np.less(errors, limits).all())
            row(f"{devices.describe()}, {name}", *(f"{e:.1e}" for e in errors), is_close)
    sys.exit(not agrees)


def variants(args):
    experiment = experiment_for(args)
    recipe, model = placed_recipe(experiment), experiment.recipe.model
    train, framing = experiment.dataset.train, experiment.crop
    batch = next(
        training_batches(train, framing, experiment.order, range(1), jax.local_device_count())
    )

    def time_step(recipe, step=train_step, per_call=1, flags=None):
        def call(state, batch):
            if per_call == 1:
                return step(recipe, state, batch)
            return jax.lax.scan(lambda own, _: step(recipe, own, batch), state, length=per_call)

        state = devices.replicate(initial_state(recipe, 0, framing.size))
        compiled = devices.pmap_step(call, donate_first=True).lower(state, batch).compile(flags)

        def run():
            nonlocal state
            for _ in range(calls):
                state, outputs = compiled(state, batch)
            return state, outputs

        calls = max(1, args.steps // 10 // per_call)
        return seconds_per_call(run) / calls / per_call

    def only_views(recipe, state, batch):
        return state, draw_views(recipe, state, batch, jax.random.key(state.step))

    def with_model(model):
        return partial(time_step, dataclasses.replace(recipe, model=model))

    mapped = MappedHeads(model.stages, model.normalization, 3, model.shared_blocks, model.dtype)
    ways = {
        "As shipped": partial(time_step, recipe),
        "Augmentation alone": partial(time_step, recipe, only_views),
        "Ten steps a call": partial(time_step, recipe, per_call=10),
        "Heads under vmap": with_model(mapped),
        "float32": with_model(model.clone(dtype=jnp.float32)),
        "Channels first": partial(time_step, recipe, flags={"xla_gpu_force_conv_nchw": True}),
    }
    heading(devices.describe(), "Step, ms", "Of the shipped", "Minutes for the paper's 30M views")
    times = []
    for name, measure in ways.items():
        times.append(measure())
        minutes = times[-1] * VIEWS_IN_THE_PAPERS_RUN / experiment.views_per_step / 60
        row(name, f"{1e3 * times[-1]:.2f}", f"{times[-1] / times[0]:.0%}", f"{minutes:,.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["agreement", "variants"])
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--case", default="wrn28_2:128:300", metavar="MODEL:BATCH:STEPS")
    args = parser.parse_args()
    args.model, *sizes = args.case.split(":")
    args.batch, args.steps = map(int, sizes)
    {"agreement": agreement, "variants": variants}[args.part](args)
