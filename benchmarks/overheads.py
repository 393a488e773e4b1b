"""Times what surrounds training: start-up, the host's work, evaluation and checkpoints.

python benchmarks/overheads.py --data-dir=CIFAR_DIR [--baseline=PYTHON]
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from timing import heading, row, seconds_per_call, time_process
from training import watch_training

import mdajax
from mdajax.config.fields import changed
from mdajax.evaluation.accuracy import evaluator
from mdajax.runs.build import build_experiment
from mdajax.training import checkpoints
from mdajax.training.state import initial_state

IMPORT = "import mdajax; mdajax.multi_da_loss, mdajax.augment"


def start_up(args, cache, python):
    def has_stepped(rows):
        return rows and time.perf_counter() - start

    start = time.perf_counter()
    return watch_training(args, {}, has_stepped, python=python, XDG_CACHE_HOME=cache)


def in_processes(args):
    yield "Import the loss and the augmentations", *time_process("-c", IMPORT)
    yield "`mdajax train --help`", *time_process("-m", "mdajax", "train", "--help")
    with tempfile.TemporaryDirectory() as folder:
        quickstart = "-m", "mdajax", "train", "--config=quickstart", f"--workdir={folder}/run"
        for name in "The quickstart, cold", "The same command, once it has finished":
            yield name, *time_process(*quickstart, XDG_CACHE_HOME=f"{folder}/cache")
    for name, python in ("mdajax", sys.executable), ("The baseline", args.baseline):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "warm") if python else ():
                work = f"{name}: start to the end of WRN-28-2's first step, {state}"
                yield work, *start_up(args, cache, python)


def host_seconds(config, steps_per_call, steps):
    """A whole run's time for each step, with its state and logging but a step that only counts."""

    def count(recipe, state, batch):
        loss = batch.rows.sum() / 1e9
        return state._replace(step=state.step + 1), {"loss": loss, "beta": state.beta.beta}

    def note(step, metrics):
        times.setdefault(step, time.perf_counter())
        if step == steps:
            raise StopIteration

    times = {}
    config = changed(config, {"steps_per_call": steps_per_call, "eval_every_steps": 0})
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("mdajax.training.calls.train_step", count),
        contextlib.redirect_stdout(None),
        contextlib.suppress(StopIteration),
    ):
        mdajax.train_and_evaluate(config, folder, callbacks=[note])
    return (times[steps] - times[100]) / (steps - 100)


def in_this_process(args):
    config = mdajax.load_config("cifar")
    config.data.dir = args.data_dir
    yield "The host's work for 1,000 steps, one a call", 1000 * host_seconds(config, 1, 1100)
    yield "The same at 50 a call, as on an accelerator", 1000 * host_seconds(config, 50, 10_100)
    experiment = build_experiment(config)
    state = jax.device_get(initial_state(experiment.recipe, 0, experiment.crop.size))
    evaluate, variables = evaluator(experiment.recipe.model, 128), state.variables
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
    parser.add_argument("--baseline", metavar="PYTHON", help="one with another mdajax installed")
    args = parser.parse_args(namespace=argparse.Namespace(data="cifar100"))
    mdajax.use_every_core()
    heading("Work", "Seconds", "Peak GiB")
    for name, seconds, memory in in_processes(args):
        row(name, f"{seconds:.2f}", f"{memory:.1f}")
    for name, seconds in in_this_process(args):
        row(name, f"{seconds:.2f}", "")
