"""A sweep's figures, and their Markdown and CSV tables."""

import dataclasses
import shlex
import statistics
from collections.abc import Collection, Iterator, Sequence

from mdajax.sweeps.jobs import Job, Sweep, config_flags
from mdajax.sweeps.plans import THREE, Cell
from mdajax.text import csv_row, markdown_block, markdown_code, markdown_text

BEST_SINGLE = "Best Single DA*"

_CSV_HEADER = "row,column,mean,std,runs,failed,paper_mean,paper_std,split,views,shortened,note\n"
_SEEDS_NOTE = "Mean ± sample standard deviation over these seeds"


@dataclasses.dataclass(frozen=True)
class Entry:
    """One cell: a percentage from each finished run, beside the paper's figure if it has one."""

    row: str
    column: str
    values: Sequence[float]
    planned: int
    failed: int
    published: str
    split: str
    views: int | None

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def std(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    @property
    def paper(self) -> tuple[float | None, float | None]:
        mean, _, std = self.published.partition("±")
        return float(mean) if mean else None, float(std) if std else None


def collect(sweep: Sweep, failed: Collection[Job] = ()) -> list[Entry]:
    """Reads the runs that have finished, whichever process made them."""
    entries = []
    for cell, jobs in sweep.cells:
        entry = _entry(cell, jobs, failed)
        entries.append(
            dataclasses.replace(entry, split="validation") if sweep.plan.chooses else entry
        )
        singles = [entry for entry in entries[-3:] if entry.row == cell.row]
        if (best := sweep.plan.best_single) and tuple(e.column for e in singles) == THREE:
            is_complete = all(entry.values for entry in singles)
            ours = best(singles, key=lambda e: e.mean) if is_complete else singles[0]
            entries.append(
                dataclasses.replace(
                    ours,
                    column=BEST_SINGLE,
                    values=ours.values if is_complete else [],
                    published=best(singles, key=lambda entry: entry.paper).published,
                )
            )
    return entries


def _entry(cell: Cell, jobs: Sequence[Job], failed: Collection[Job]) -> Entry:
    outcomes = [outcome for job in jobs if job not in failed and (outcome := job.outcome())]
    shares = [share for share in map(cell.measure, outcomes) if share is not None]
    first = outcomes[0] if outcomes else {}
    return Entry(
        cell.row,
        cell.column,
        values=[100 * share for share in shares],
        planned=len(jobs),
        failed=sum(job in failed for job in jobs),
        published=cell.published,
        split=first.get("split", ""),
        views=first.get("views"),
    )


def title(sweep: Sweep) -> str:
    if sweep.is_shortened:
        return f"{sweep.plan.title} (shortened)"
    return sweep.plan.title + (
        " (changed recipe)" if sweep.departures and sweep.plan.config else ""
    )


def to_markdown(sweep: Sweep, entries: Sequence[Entry]) -> str:
    columns = list(dict.fromkeys(entry.column for entry in entries))
    lines = [
        f"# {markdown_text(title(sweep))}",
        "",
        _line(["", *map(markdown_text, columns)]),
        _line(["---"] * (len(columns) + 1)),
    ]
    for row in dict.fromkeys(entry.row for entry in entries):
        lines.append(_line([markdown_text(row), *(_text(e) for e in entries if e.row == row)]))
    return "\n\n".join(["\n".join(lines), *_notes(sweep, entries)]) + "\n"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(entry: Entry) -> str:
    if entry.mean is None:
        text = "failed" if entry.failed else "not run"
    else:
        text = f"{entry.mean:.2f}" + ("" if entry.std is None else f" ± {entry.std:.2f}")
        if len(entry.values) < entry.planned:
            text += f" [{len(entry.values)} of {entry.planned} runs]"
    return text + (f" (paper: {entry.published.replace('±', ' ± ')})" if entry.published else "")


def _notes(sweep: Sweep, entries: Sequence[Entry]) -> Iterator[str]:
    seeds = ", ".join(str(job.fields["seed"]) for job in sweep.cells[0][1])
    split = " and ".join(sorted({entry.split for entry in entries} - {""})) or "held-out"
    split, head = ("validation", "first") if sweep.plan.chooses else (split, "exported")
    yield (
        f"{sweep.plan.quantity} in percent on {split} data, of the {head} head after the last"
        f" step, with classes weighted equally. {_SEEDS_NOTE}: {seeds}."
    )
    if any(job.fields["data.tta"] != "none" for job in sweep.jobs):
        yield "Figures include test-time augmentation where `data.tta` is set."
    if sweep.departures:
        changes = ", ".join(map(markdown_code, sweep.departures))
        has_paper = any(entry.published for entry in entries)
        caveat = " The paper's figures are for the full recipe." if has_paper else ""
        recipe = markdown_code(sweep.plan.config or sweep.config)
        yield f"Differs from {recipe} in {changes}.{caveat}"
    if sweep.plan.chooses and all(len(entry.values) == entry.planned for entry in entries):
        yield _winner(sweep, entries)
    if any(entry.column == BEST_SINGLE for entry in entries):
        yield "\\* Chosen on test error, as in the paper, so it is optimistic."


def _winner(sweep: Sweep, entries: Sequence[Entry]) -> str:
    best = min(range(len(entries)), key=lambda i: statistics.fmean(entries[i].values))
    cell, (job, *_) = sweep.cells[best]
    flags = config_flags(sweep.config, {**job.fields, "data.validation_share": 0.0})
    command = shlex.join(["mdajax", "train", *flags])
    advice = "To train it on all the data and test it"
    return f"{markdown_code(cell.row)} is best. {advice}:\n\n{markdown_block(command)}"


def to_csv(sweep: Sweep, entries: Sequence[Entry]) -> str:
    lines = [_CSV_HEADER]
    for entry in entries:
        ours = (value and round(value, 4) for value in (entry.mean, entry.std))
        counts = len(entry.values), entry.failed
        note = "chosen on test error" if entry.column == BEST_SINGLE else ""
        about = entry.split, entry.views, sweep.is_shortened, note
        lines.append(csv_row([entry.row, entry.column, *ours, *counts, *entry.paper, *about]))
    return "".join(lines)


def is_our_markdown(content: bytes) -> bool:
    return content.startswith(b"# ") and _SEEDS_NOTE.encode() in content


def is_our_csv(content: bytes) -> bool:
    return content.startswith(_CSV_HEADER.encode())
