"""Times mdajax's training command beside PyTorch doing the same work, and prints the ratios.

    python benchmarks/training.py --data-dir=DIR

Every measurement is a process of its own. The contenders take turns, so that a busy machine slows
them alike, and the median of the rounds is shown.
"""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WARM_UP = 3


def measure(command, read_speed):
    """Runs a Python command until `read_speed(output)` answers. Returns that and the peak GiB."""
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen([sys.executable, *command], stdout=log, stderr=log)
        while not (speed := read_speed(Path(log.name).read_text())):
            if os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                speed = read_speed(Path(log.name).read_text())
                if not speed:
                    sys.exit(Path(log.name).read_text())
            time.sleep(0.5)
    os.kill(process.pid, signal.SIGKILL)  # What follows the timed steps is not measured.
    return speed, os.wait4(process.pid, 0)[2].ru_maxrss / 2**20


def time_mdajax(args, model, batch_size, steps, more_settings=()):
    last = WARM_UP + steps
    settings = {
        "data.name": args.data,
        "data.dir": args.data_dir,
        "model.name": model,
        "batch_size": batch_size,
        "log_every_steps": 1,
        "checkpoint_every_seconds": 0,
        "optimizer.learning_rate": 0.001,  # Small enough for any model and batch.
        **dict(more_settings),
    }

    def read_speed(_):
        path = Path(folder, "metrics.jsonl")
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        # Each row has the mean speed up to its step; this takes the warm-up back out.
        rows = [row for row in map(json.loads, lines) if "loss" in row]
        spent = {row["step"]: row["step"] / row["views_per_second"] for row in rows}
        return last in spent and steps / (spent[last] - spent[WARM_UP])

    with tempfile.TemporaryDirectory() as folder:
        overrides = [f"--config.{name}={value}" for name, value in settings.items()]
        command = ["-m", "mdajax.main", "--config=cifar", f"--workdir={folder}", *overrides]
        return measure(command, read_speed)


def time_pytorch(args, model, batch_size, steps, peer):
    precision, _, compiled = peer.partition("+")
    command = [
        Path(__file__).with_name("torch_peer.py"),
        f"--data={args.data}",
        f"--data-dir={args.data_dir}",
        f"--model={model}",
        f"--batch-size={batch_size}",
        f"--steps={steps}",
        f"--warm-up={WARM_UP}",
        f"--precision={precision}",
        *(["--compile"] if compiled else []),
    ]

    def read_speed(output):
        found = re.search(r"([\d.]+) views a second", output)
        return found and float(found[1])

    return measure(command, read_speed)


def compare(args, case):
    model, *sizes = case.split(":")
    work = args, model, *map(int, sizes)
    rounds = [
        [time_mdajax(*work), *(time_pytorch(*work, peer) for peer in args.peers)]
        for _ in range(args.rounds)
    ]
    names = ["mdajax", *(f"PyTorch {peer}" for peer in args.peers)]
    ours = statistics.median(results[0][0] for results in rounds)
    for name, results in zip(names, zip(*rounds, strict=True), strict=True):
        speeds, memory = zip(*results, strict=True)
        speed = statistics.median(speeds)
        print(
            f"| {model} | {sizes[0]} | {name} | {speed:,.0f} ({min(speeds):,.0f} to"
            f" {max(speeds):,.0f}) | {ours / speed:.2f} | {max(memory):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--data-dir", default="")
    parser.add_argument(
        "--cases",
        nargs="+",
        default=["wrn10_1:128:30", "wrn16_4:16:10", "wrn28_2:128:4"],
        metavar="MODEL:BATCH:STEPS",
    )
    parser.add_argument(
        "--peers",
        nargs="+",
        default=["float32", "bfloat16"],
        choices=["float32", "bfloat16", "float32+compile", "bfloat16+compile"],
    )
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Model | Batch | Trainer | Views a second | mdajax / this | Peak host GiB |")
    print("|---|---|---|---|---|---|")
    for case in args.cases:
        compare(args, case)
