"""Runs a sweep's jobs, each in a process of its own so that no failure can end the sweep."""

import contextlib
import subprocess
import sys
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import filelock

from mdajax.console import say
from mdajax.data.finding import find_files
from mdajax.data.sources import data_path, table_path
from mdajax.errors import Interrupted, UserError
from mdajax.files import write_atomically
from mdajax.outputs import MODEL_FOLDER, Kind, check_place, check_replaceable
from mdajax.reporting.grids import is_png_of
from mdajax.sweeps import plots, tables
from mdajax.sweeps.jobs import CORRUPTIONS_FILE, Job, Sweep, config_flags
from mdajax.training.signals import deferred_signals


def pending_commands(sweep: Sweep, job: Job, corruptions: str) -> list[list[str]]:
    """The `mdajax` commands that the job still needs."""
    commands = []
    if not job.is_trained():
        config, *changes = config_flags(sweep.config, job.fields)
        commands.append(["train", config, f"--workdir={job.folder}", *changes])
    scores = job.folder / CORRUPTIONS_FILE
    if sweep.plan.needs_corruptions and not scores.exists():
        model = f"--model={job.folder / MODEL_FOLDER}"
        commands.append(
            ["evaluate", model, f"--data={corruptions}", "--corruptions", f"--output={scores}"]
        )
    return commands


def check_inputs(sweep: Sweep, jobs: Sequence[Job], corruptions: str) -> None:
    """Refuses now what would otherwise fail in every job, or only after days of training."""
    unfinished = [job for job in jobs if pending_commands(sweep, job, corruptions)]
    for directory in {job.fields["data.dir"] for job in unfinished}:
        data_path(directory)
    _labelled_places(unfinished)
    is_found = corruptions and Path(corruptions).expanduser().is_dir()
    if unfinished and sweep.plan.needs_corruptions and not is_found:
        raise UserError("This plan needs --corruptions=DIR, the folder that holds ImageNet-C.")


def check_outputs(sweep: Sweep, stem: Path, *, force: bool) -> None:
    """Refuses a folder inside the data, and tables that would replace somebody's own files."""
    photos = {job.fields["data.dir"] for job in sweep.jobs if job.fields["data.name"] == "folder"}
    places = [*(photos - {""}), *{job.fields["data.labels"] for job in sweep.jobs} - {""}]
    with contextlib.suppress(UserError):  # A finished sweep needs its data no more.
        places += _labelled_places(sweep.jobs)
    check_place(stem.parent, "--workdir", places)
    kinds: dict[str, Kind] = {
        ".md": tables.is_our_markdown,
        ".csv": tables.is_our_csv,
        ".png": partial(is_png_of, "sweep"),
    }
    for suffix, kind in kinds.items():
        check_place(stem.with_suffix(suffix), "--workdir", places)
        check_replaceable(stem.with_suffix(suffix), kind, force=force)


def _labelled_places(jobs: Sequence[Job]) -> list[Path]:
    """The jobs' tables of labels, and where the files are that those list."""
    sources = {tuple(job.fields[f"data.{k}"] for k in ("name", "dir", "labels")) for job in jobs}
    return [
        place
        for name, directory, labels in sources
        if labels
        for place in find_files(data_path(directory), table_path(name, labels)).locations
    ]


def run_jobs(sweep: Sweep, jobs: Sequence[Job], corruptions: str) -> list[Job]:
    """Returns the jobs that failed."""
    failed = []
    for number, job in enumerate(jobs, 1):
        commands = pending_commands(sweep, job, corruptions)
        status = "" if commands else ", already finished"
        say(f"\nJob {number} of {len(jobs)}: {job.folder.name}{status}")
        if not all(map(_succeeds, commands)):
            failed.append(job)
    return failed


def _succeeds(command: Sequence[str]) -> bool:
    with deferred_signals() as signals:
        process = subprocess.Popen([sys.executable, "-m", "mdajax", *command])
        while process.poll() is None and not signals:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        if signals:
            # It saves a checkpoint first. Windows would kill it, but gives it the same Ctrl-C.
            if sys.platform != "win32":
                process.terminate()
            process.wait()
            raise Interrupted(signals[0], "The sweep stopped.")
    return process.returncode == 0


def write_tables(sweep: Sweep, stem: Path, failed: Collection[Job]) -> str:
    """Writes `stem` as .md, .csv and .png, and returns the Markdown."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    # Shards that end together take turns, so that the last to write has seen every result.
    with filelock.FileLock(stem.parent / ".tables.lock"):
        entries = tables.collect(sweep, failed)
        markdown = tables.to_markdown(sweep, entries)
        write_atomically(stem.with_suffix(".md"), markdown.encode(errors="backslashreplace"))
        write_atomically(
            stem.with_suffix(".csv"),
            tables.to_csv(sweep, entries).encode(errors="backslashreplace"),
        )
        write_atomically(stem.with_suffix(".png"), plots.to_png(sweep, entries))
    return markdown
