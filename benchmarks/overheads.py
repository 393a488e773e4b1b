"""Times what surrounds training: imports, start-up, evaluation and checkpoints.

python benchmarks/overheads.py --data-dir=CIFAR_DIR
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from timing import heading, row, seconds_per_call, time_process
from training import watch_training

import mdajax
from mdajax.evaluation.accuracy import evaluator
from mdajax.runs.build import build_experiment
from mdajax.training import checkpoints, devices
from mdajax.training.state import initial_state

IMPORTS = "jax", "mdajax; mdajax.multi_da_loss, mdajax.augment", "mdajax; mdajax.train_and_evaluate"


def start_up(args, cache):
    def has_stepped(rows):
        return rows and time.perf_counter() - start

    start = time.perf_counter()
    return watch_training(args, {}, has_stepped, JAX_COMPILATION_CACHE_DIR=cache)


def in_processes(args):
    for modules in IMPORTS:
        yield f"`import {modules}`", *time_process("-c", f"import {modules}")
    with tempfile.TemporaryDirectory() as cache:
        for state in "cold", "warm":
            yield (
                f"Start to the end of WRN-28-2's first step, {state} cache",
                *start_up(args, cache),
            )


def in_this_process(args):
    config = mdajax.load_config("cifar")
    config.data.dir = args.data_dir
    experiment = build_experiment(config)
    state = jax.device_get(initial_state(experiment.recipe, 0, experiment.crop.size))
    evaluate, variables = (
        evaluator(experiment.recipe.model, 128),
        devices.replicate(state.variables),
    )
    examples = experiment.dataset.splits["test"][np.arange(512)]
    seconds = seconds_per_call(lambda: evaluate(variables, examples, experiment.crop))
    yield "Evaluate three heads on 512 images", seconds
    steps = itertools.count(1)

    def save():
        numbered = state._replace(step=np.array(next(steps), np.int32))
        checkpoints.save(Path(folder), checkpoints.Snapshot(numbered))

    with tempfile.TemporaryDirectory() as folder:
        yield "Save a checkpoint", seconds_per_call(save)
        yield "Restore it", seconds_per_call(lambda: checkpoints.restore(Path(folder), state))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", default="")
    args = parser.parse_args(namespace=argparse.Namespace(data="cifar100"))
    mdajax.use_every_core()
    heading("Work", "Seconds", "Peak GiB")
    for name, seconds, memory in in_processes(args):
        row(name, f"{seconds:.1f}", f"{memory:.1f}")
    for name, seconds in in_this_process(args):
        row(name, f"{seconds:.2f}", "")
