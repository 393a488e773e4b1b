"""Times the choices that may suit an accelerator differently from a CPU.

    python benchmarks/accelerator.py --data-dir=DIR

Without an accelerator it runs on the CPU, which only rehearses it.
"""

import argparse
import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from timing import heading, row, seconds_per_call

import mdajax
from mdajax.runs.build import build_experiment
from mdajax.runs.placement import placed_recipe
from mdajax.training import devices
from mdajax.training.feed import training_batches
from mdajax.training.state import initial_state
from mdajax.training.steps import draw_views, train_step

VIEWS_IN_THE_PAPERS_RUN = 600 * 390 * 128
# A step is many small kernels, so launching them may cost as much as running them.
GRAPHS = {"xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION"}
SIDE_BY_SIDE = GRAPHS | {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}


def variants(args):
    config = mdajax.load_config("cifar")
    config.update(model={"name": args.model}, data={"dir": args.data_dir}, batch_size=args.batch)
    experiment = build_experiment(config)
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

    def with_changes(**changes):
        return partial(time_step, dataclasses.replace(recipe, **changes))

    ways = {
        "One step a call": partial(time_step, recipe),
        "Augmentation alone": partial(time_step, recipe, only_views),
        "Ten steps a call": partial(time_step, recipe, per_call=10),
        "Convolutions in CUDA graphs": partial(time_step, recipe, flags=GRAPHS),
        "The same, side by side": partial(time_step, recipe, flags=SIDE_BY_SIDE),
        "Heads under vmap": with_changes(map_heads=True),
        "float32": with_changes(model=model.clone(dtype=jnp.float32), bfloat16=False),
    }
    heading(devices.describe(), "Step, ms", "Of the first", "Minutes for the paper's 30M views")
    times = []
    for name, measure in ways.items():
        times.append(measure())
        minutes = times[-1] * VIEWS_IN_THE_PAPERS_RUN / experiment.views_per_step / 60
        row(name, f"{1e3 * times[-1]:.2f}", f"{times[-1] / times[0]:.0%}", f"{minutes:,.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--case", default="wrn28_2:128:300", metavar="MODEL:BATCH:STEPS")
    args = parser.parse_args()
    args.model, *sizes = args.case.split(":")
    args.batch, args.steps = map(int, sizes)
    variants(args)
