"""Runs the benchmarks, each beside its peer, and keeps every line as it comes.

    python benchmarks/run.py --data-dir=CIFAR_DIR --photos=PHOTOS [--only training prediction]
    python benchmarks/run.py --data-dir=CIFAR_DIR --gpu

`--gpu` checks and times an accelerator, most important part first, and stops within nine minutes.
Its long runs are chosen with `--only`, and go on where they stopped when the command is repeated.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

GPU_SECONDS = 530
LONG_RUNS = "paper", "baseline1", "fast", "profile", "beyond"
GPU_PEERS = "bfloat16", "bfloat16+compile", "bfloat16+graphs"
REHEARSAL = "--config.model.name=wrn10_1 --config.batch_size=8 --config.steps=12"
# The widths, resolution, epochs and test-time augmentation of airbench94 (Jordan 2024).
FAST_ON_A_GPU = """
    --config.model.name=fastnet64_256_256_full --config.epochs=10 --config.batch_size=1000
    --config.optimizer.learning_rate=0.24 --config.crop.padding=2 --config.data.tta=shifts
"""


def script(name, *arguments):
    return [Path(__file__).with_name(f"{name}.py"), *arguments]


def command(*arguments):
    return ["-m", "mdajax", *arguments]


def cpu_parts(args):
    data = f"--data-dir={args.data_dir}"
    return {
        "training": script("training", data),
        "backbones": script("backbones", data),
        "teachaugment": script("teachaugment", data),
        "functions": script("functions"),
        "loader": script("loader", args.photos),
        "prediction": script("prediction", args.photos),
        "sources": script("sources", args.photos, data),
        "overheads": script("overheads", data),
    }


def gpu_parts(args):
    small = REHEARSAL.split() if args.rehearse else []
    case = "wrn10_1:8:2" if args.rehearse else "wrn28_2:128:300"
    work = f"--data-dir={args.data_dir}", f"--case={case}"
    on_cifar = f"--config.data.dir={args.data_dir}", *small
    paper = command("train", "--config=cifar", *on_cifar)
    return {
        "check": command("check", *small),
        "quickstart": command("train", "--config=quickstart", *small),
        "training": script("training", *work, "--rounds=1", "--peers", *GPU_PEERS),
        "variants": script("accelerator", *work),
        "paper": paper,
        "baseline1": [*paper, "--config.method=baseline1"],
        "fast": command("train", "--config=fast", *FAST_ON_A_GPU.split(), *on_cifar),
        "profile": [*paper, "--config.profile", f"--config.steps={12 if small else 100}"],
        "beyond": command("sweep", "--plan=beyond", *["--rows=averaged"] * bool(small), *on_cifar),
    }


def run_part(arguments, *, seconds, record):
    # In a session of its own, so that the processes that it starts can be stopped with it.
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    timer = threading.Timer(seconds, os.killpg, (process.pid, signal.SIGTERM))  # A run then saves.
    timer.start()
    try:
        for line in process.stdout:
            record(line.rstrip())
        return process.wait()
    finally:
        timer.cancel()
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", default="", help="CIFAR-100; empty downloads it")
    parser.add_argument("--photos", default="", help="class folders of a few hundred photos")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rehearse", action="store_true", help="--gpu with a tiny network")
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--output", type=Path, default="benchmarks.md", help="is added to")
    args = parser.parse_args()
    parts = gpu_parts(args) if args.gpu else cpu_parts(args)
    if unknown := set(args.only) - set(parts):
        parser.error(f"--only takes {', '.join(parts)}, not {unknown.pop()}")
    parts = {name: parts[name] for name in args.only or parts if args.only or name not in LONG_RUNS}
    if any("" in arguments for arguments in parts.values()):
        parser.error("loader, prediction and sources need --photos")
    deadline, failed = time.monotonic() + (GPU_SECONDS if args.gpu else 10**6), False
    with args.output.open("a", buffering=1) as output:

        def record(line):
            print(line, flush=True)
            print(line, file=output)

        for name, arguments in parts.items():
            record(f"\n## {name}\n")
            if code := run_part(arguments, seconds=deadline - time.monotonic(), record=record):
                record("Out of time." if time.monotonic() > deadline else f"Failed with {code}.")
                failed = True
            if time.monotonic() > deadline:
                break
    sys.exit(failed)


if __name__ == "__main__":
    main()
