"""Runs the benchmarks, each beside its peer, and keeps every line as it comes.

    python benchmarks/run.py --data-dir=CIFAR_DIR --photos=PHOTOS [--only training prediction]
    python benchmarks/run.py --data-dir=CIFAR_DIR --gpu

`--gpu` is the whole accelerator measurement, most important part first, and stops within nine
minutes. Each part is also a script of its own, with more options.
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


def cpu_parts(args):
    data, photos = [f"--data-dir={args.data_dir}"], [args.photos]
    return {
        "training": ["training.py", *data],
        "backbones": ["backbones.py", *data],
        "teachaugment": ["teachaugment.py", *data],
        "functions": ["functions.py"],
        "loader": ["loader.py", *photos],
        "prediction": ["prediction.py", *photos],
        "sources": ["sources.py", *photos, *data],
        "overheads": ["overheads.py", *data],
    }


def gpu_parts(args):
    model, batch, steps = ("wrn10_1", 8, 2) if args.rehearse else ("wrn28_2", 128, 300)
    work = [f"--data-dir={args.data_dir}", f"--case={model}:{batch}:{steps}"]
    return {
        "agreement": ["accelerator.py", "agreement", *work],
        "training": ["training.py", *work, "--rounds=1", "--peers", "bfloat16", "bfloat16+compile"],
        "variants": ["accelerator.py", "variants", *work],
    }


def run_part(script, *arguments, seconds, record):
    command = [sys.executable, "-u", Path(__file__).with_name(script), *arguments]
    # In a session of its own, so that the processes that it starts can be stopped with it.
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    timer = threading.Timer(seconds, os.killpg, (process.pid, signal.SIGKILL))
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
    parts = {name: parts[name] for name in args.only or parts}
    if any("" in command for command in parts.values()):
        parser.error("loader, prediction and sources need --photos")
    deadline, failed = time.monotonic() + (GPU_SECONDS if args.gpu else 10**6), False
    with args.output.open("a", buffering=1) as output:

        def record(line):
            print(line, flush=True)
            print(line, file=output)

        for name, command in parts.items():
            record(f"\n## {name}\n")
            if code := run_part(*command, seconds=deadline - time.monotonic(), record=record):
                record("Out of time." if time.monotonic() > deadline else f"Failed with {code}.")
                failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
