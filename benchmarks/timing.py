"""What the benchmarks share: timing a call or a process, and printing a table."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import jax


def seconds_per_call(function, least_seconds=0.3):
    """The median of at least three calls, after one that may compile."""
    jax.block_until_ready(function())
    times = []
    while len(times) < 3 or sum(times) < least_seconds:
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_process(*command, python=sys.executable, **environment):
    """The seconds and peak GiB of a Python command, from its start to its end."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [python, *command], stdout=log, stderr=log, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def heading(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
