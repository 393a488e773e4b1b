"""Times mdajax's training command beside PyTorch doing the same work, and prints the ratios.

    python benchmarks/training.py --data-dir=DIR

Every measurement is a process of its own. The contenders take turns, so that a busy machine slows
them alike, and the median of the rounds is shown.
"""

import argparse
import itertools
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import heading, row

WARM_UP, LOG_INTERVAL = 2, 50
COMPILERS = {"": [], "compile": ["--compile=default"], "graphs": ["--compile=reduce-overhead"]}
PEERS = [f"{p}+{c}".rstrip("+") for p in ("float32", "bfloat16") for c in COMPILERS]


def log_interval(steps):
    """A log row ends a call to the devices, so a long case logs as seldom as a real run."""
    return 1 if steps % LOG_INTERVAL else LOG_INTERVAL


def measure(command, read_speed, python=sys.executable, **environment):
    """Runs a Python command until `read_speed(output)` answers. Returns that and the peak GiB."""
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen(
            [python, "-P", *command] if command[0] == "-m" else [python, *command],
            stdout=log,
            stderr=log,
            env=os.environ | environment,
        )
        while not (speed := read_speed(Path(log.name).read_text())):
            if os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                speed = read_speed(Path(log.name).read_text())
                if not speed:
                    sys.exit(Path(log.name).read_text())
            time.sleep(0.1)
    os.kill(process.pid, signal.SIGKILL)  # What follows the timed steps is not measured.
    return speed, os.wait4(process.pid, 0)[2].ru_maxrss / 2**20


def watch_training(args, settings, read_rows, config="cifar", **environment):
    """Runs the training command until `read_rows(its logged steps)` answers."""
    fields = {
        "data.name": args.data,
        "data.dir": args.data_dir,
        "log_every_steps": 1,
        "checkpoint_every_seconds": 0,
        "optimizer.learning_rate": 0.001,  # Small enough for any model and batch.
        **settings,
    }

    def read(_):
        path = Path(folder, "metrics.jsonl")
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return read_rows([entry for entry in map(json.loads, lines) if "loss" in entry])

    with tempfile.TemporaryDirectory() as folder:
        overrides = [f"--config.{name}={value}" for name, value in fields.items()]
        command = ["-m", "mdajax.main", f"--config={config}", f"--workdir={folder}", *overrides]
        return measure(command, read, **environment)


def time_mdajax(args, model, batch_size, steps, more_settings=(), **options):
    def read_speed(rows):
        # Each row has the mean speed up to its step; this takes the warm-up back out.
        spent = {entry["step"]: entry["step"] / entry["views_per_second"] for entry in rows}
        return first + steps in spent and steps / (spent[first + steps] - spent[first])

    first = WARM_UP * (interval := log_interval(steps))
    settings = {"model.name": model, "batch_size": batch_size, "log_every_steps": interval}
    return watch_training(args, settings | dict(more_settings), read_speed, **options)


def time_pytorch(args, model, batch_size, steps, peer):
    precision, _, compiled = peer.partition("+")
    command = [
        Path(__file__).with_name("torch_peer.py"),
        f"--data={args.data}",
        f"--data-dir={args.data_dir}",
        f"--model={model}",
        f"--batch-size={batch_size}",
        f"--steps={steps}",
        f"--warm-up={WARM_UP * log_interval(steps)}",
        f"--precision={precision}",
        *COMPILERS[compiled],
    ]

    def read_speed(output):
        found = re.search(r"([\d.]+) views a second", output)
        return found and float(found[1])

    return measure(command, read_speed)


def compare(args, case):
    """Prints each contender's row as soon as its last round is in."""
    model, *sizes = case.split(":")
    work = args, model, *map(int, sizes)
    contenders = {"mdajax": partial(time_mdajax, *work)}
    contenders |= {f"PyTorch {peer}": partial(time_pytorch, *work, peer) for peer in args.peers}
    if args.baseline:
        contenders["The baseline"] = partial(time_mdajax, *work, python=args.baseline)
    speeds = {name: [] for name in contenders}
    for _, name in itertools.product(range(args.rounds), contenders):
        speed, memory = contenders[name]()
        speeds[name].append(speed)
        if len(own := speeds[name]) == args.rounds:
            ratio = statistics.median(speeds["mdajax"]) / statistics.median(own)
            shown = f"{statistics.median(own):,.0f} ({min(own):,.0f} to {max(own):,.0f})"
            row(model, sizes[0], name, shown, f"{ratio:.2f}", f"{memory:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--data-dir", default="")
    parser.add_argument(
        "--cases",
        "--case",
        nargs="+",
        default=["wrn10_1:128:30", "wrn16_4:16:10", "wrn16_2:43:10", "wrn28_2:128:4"],
        metavar="MODEL:BATCH:STEPS",
    )
    parser.add_argument("--peers", nargs="*", default=["float32", "bfloat16"], choices=PEERS)
    parser.add_argument("--baseline", metavar="PYTHON", help="one with another mdajax installed")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    heading("Model", "Batch", "Trainer", "Views a second", "mdajax / this", "Peak host GiB")
    for case in args.cases:
        compare(args, case)
