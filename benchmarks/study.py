"""Does multi-DA beat one head where data is scarce? A study on 2,000 images of CIFAR-100.

    python benchmarks/study.py --data=DIR --workdir=runs/study

Each run takes one core, and the same command resumes. Validation images choose every setting; the
seeds that are reported took no part in that. `study_report.py` makes the table and the figure.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

CLASSES = range(60, 80)
TRAIN, VALIDATION = 100, 150  # Images a class. Its other 350 are the test set.
EPOCHS, VIEWS_PER_STEP, WIDTHS = 150, 192, (32, 64, 64)
RATES, TUNING_SEEDS, SEEDS = (0.06, 0.12, 0.24), (0, 1), (2, 3, 4, 5, 6)
LEAST_GAIN = 0.003  # Of validation accuracy, for a lever to be kept.

BASE = {
    "data.name": "scarce",
    "model.name": "fastnet" + "_".join(map(str, WIDTHS)),
    "model.shared_blocks": 2,
    "method": "multi_da",
    "augmentations": "randaugment,mixup,cutmix",
    "crop.padding": 4,
    "crop.alternate_flip": False,
    "label_smoothing": 0.0,
    "epochs": EPOCHS,
}
SINGLES = "randaugment", "mixup", "cutmix"
METHODS = {
    "none": {"augmentations": "none", "label_smoothing": 0.2},
    **{name: {"augmentations": name} for name in SINGLES},
    "baseline1": {"method": "baseline1"},
    "multi_da": {},
    "no_mutual_loss": {"beta.schedule": "fixed", "beta.value": 0.0},
}
FOR_BOTH = {
    "five_views": {"augmentations": "randaugment,mixup,cutmix,trivial_augment,cutout"},
    "stronger": {"randaugment.num_ops": 2, "randaugment.magnitude": 9.0},
    "averaged": {"average.decay": 0.99},
    "smoothing": {"label_smoothing": 0.2},
    "half_batch": {"batch_size": VIEWS_PER_STEP // 2},
}
LEVERS = {
    "baseline1": FOR_BOTH,
    "multi_da": {
        **FOR_BOTH,
        "distinct_sources": {"sources": "distinct"},
        "earlier_branch": {"model.shared_blocks": 1},
        "later_branch": {"model.shared_blocks": 3},
        "ensemble_teacher": {"loss.teacher": "ensemble"},
        "temperature": {"loss.temperature": 3.0},
    },
}


def heads(settings):
    return len(settings["augmentations"].split(",")) if settings["method"] == "multi_da" else 1


def cost(settings):
    """Multiply-adds for one view, which goes through the trunk once and through every head."""
    stages, side, channels = [16 * 16 * 12 * 24], 16, 24
    for width in WIDTHS:
        stages.append(9 * width * (side**2 * channels + (side // 2) ** 2 * width))
        side, channels = side // 2, width
    stages.append(channels * len(CLASSES))
    trunk = settings["model.shared_blocks"] + 1
    return sum(stages[:trunk]) + heads(settings) * sum(stages[trunk:])


def at_equal_compute(settings):
    """With as many epochs as cost what multi-DA's do."""
    return settings | {"epochs": round(EPOCHS * cost(BASE) / cost(settings), 1)}


def scarce_data(directory):
    import mdajax

    splits = mdajax.load_dataset("cifar100", directory).splits
    images = np.concatenate([splits[name].images for name in ("train", "test")])
    labels = np.concatenate([splits[name].labels for name in ("train", "test")])
    # The files' order differs between copies of the data set, and the split must not.
    rows = [sorted(np.flatnonzero(labels == c), key=lambda i: images[i].tobytes()) for c in CLASSES]
    rows = np.random.default_rng(0).permuted(rows, axis=1)
    parts = np.split(rows, [TRAIN, TRAIN + VALIDATION], axis=1)
    return {
        name: (images[part.ravel()], labels[part.ravel()] - CLASSES[0])
        for name, part in zip(("train", "validation", "test"), parts, strict=True)
    }


def start_worker(cores, directory, workdir):
    os.sched_setaffinity(0, {cores.get()})
    import jax

    import mdajax

    jax.config.update("jax_compilation_cache_dir", str(workdir / "compiled"))
    mdajax.register_data("scarce", **scarce_data(directory))


def train(workdir, job):
    name, settings = job
    folder = workdir / name
    if not (folder / "result.json").exists():
        import jax

        import mdajax

        config = mdajax.load_config("fast")
        batch_size = round(settings.get("batch_size", VIEWS_PER_STEP) / heads(settings))
        config.update_from_flattened_dict(settings | {"batch_size": batch_size})
        with contextlib.redirect_stdout(io.StringIO()):
            mdajax.train_and_evaluate(config, folder)
        jax.clear_caches()
    accuracy = fmean(json.loads((folder / "result.json").read_bytes())["validation_accuracies"])
    print(f"{name}: {accuracy:.2%} on validation images", flush=True)
    return accuracy


def jobs_of(stage, variants, seeds):
    return [(f"{stage}/{n}/{s}", v | {"seed": s}) for s in seeds for n, v in variants.items()]


def validate(run, stage, variants, seeds):
    """Each variant's validation accuracy, over heads and seeds."""
    means = np.reshape(list(run(jobs_of(stage, variants, seeds))), (len(seeds), -1)).mean(0)
    return dict(zip(variants, means.tolist(), strict=True))


def tune_rates(run):
    """Each method's settings at its best rate, and the best single augmentation."""
    variants = {
        f"{name}_{rate}": BASE | own | {"optimizer.learning_rate": rate}
        for name, own in METHODS.items()
        for rate in RATES
    }
    scores = validate(run, "rates", variants, TUNING_SEEDS[:1])
    best = {name: max((f"{name}_{r}" for r in RATES), key=scores.get) for name in METHODS}
    single = max(SINGLES, key=lambda name: scores[best[name]])
    return {name: variants[key] for name, key in best.items()}, single, scores


def tune_levers(run, method, settings):
    """Tries each lever alone, and then all that helped together, at equal compute.

    Only those that keep up on the first seed get the second.
    """
    levers = {"plain": {}, **LEVERS[method]}
    variants = {name: at_equal_compute(settings | own) for name, own in levers.items()}
    first = validate(run, f"levers/{method}", variants, TUNING_SEEDS[:1])
    close = {n: own for n, own in variants.items() if first[n] > first["plain"] - LEAST_GAIN}
    scores = validate(run, f"levers/{method}", close, TUNING_SEEDS)
    helpful = sorted((n for n in close if scores[n] > scores["plain"] + LEAST_GAIN), key=scores.get)
    if len(helpful) > 1:
        together = {field: value for name in helpful for field, value in levers[name].items()}
        combined = {"together": at_equal_compute(settings | together)}
        scores |= validate(run, f"levers/{method}", combined, TUNING_SEEDS)
        variants |= combined
    return variants[max(scores, key=scores.get)], {"one seed": first, "two seeds": scores}


def study(run, workdir):
    tuned, single, rates = tune_rates(run)
    rows = {name: tuned[name] for name in METHODS if name == single or name not in SINGLES}
    rows["baseline1_longer"] = at_equal_compute(tuned["baseline1"])
    rows["self_loss"] = tuned["multi_da"] | {"mutual_weight": 0.0}
    levers = {}
    for method in "multi_da", "baseline1":
        best, levers[method] = tune_levers(run, method, tuned[method])
        rows |= {} if best in rows.values() else {f"{method}_tuned": best}
    choices = {"rows": rows, "rates": rates, "levers": levers}
    (workdir / "choices.json").write_text(json.dumps(choices, indent=1))
    # TeachAugment's own network costs many times this classifier, so it gets one run.
    learned = tuned[single] | {"augmentations": "teachaugment", "seed": SEEDS[0]}
    list(run([(f"final/teachaugment/{SEEDS[0]}", learned), *jobs_of("final", rows, SEEDS)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="", help="CIFAR-100's folder; empty downloads it.")
    parser.add_argument("--workdir", type=Path, default=Path("runs/study"))
    args = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    cores, free = os.sched_getaffinity(0), context.Queue()
    for core in cores:
        free.put(core)
    start = free, args.data, args.workdir
    with ProcessPoolExecutor(len(cores), context, start_worker, start) as pool:
        study(partial(pool.map, partial(train, args.workdir)), args.workdir)


if __name__ == "__main__":
    main()
