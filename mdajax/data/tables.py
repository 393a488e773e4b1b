"""Reading a table of files and their classes, as people and spreadsheets save it."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from mdajax.data.layouts import split_named
from mdajax.errors import UserError, some_of

MAX_BYTES = 2**29
MAX_TITLE_ROWS = 100

_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
#: How other code pages look when read as Windows-1252, and Western European words do not.
_GARBLED = r"[^\x00-\x7f\xa0]{4}|[A-Za-z][£¥³¹¾¿][a-z]"
_IMAGE = "(image|img|photo|picture|pic)"
#: The names of each column, without case or punctuation. An earlier pattern beats a later one.
_COLUMNS = {
    "file": (
        f"({_IMAGE}|rel|relative|full)?(file|path|filename|filepath|pathname)s?|fname",
        f"{_IMAGE}(s|names?)?",
        f"({_IMAGE}|file)id",
        "id|name",
    ),
    "class": (
        "(class|label|classlabel)(e?s|names?)?",
        "category|categoryname|species|breed|diagnosis|dx|target|groundtruth|annotation",
        "(class|label|category)(id|idx|index)|classification|tag|type|y",
    ),
    "group": (
        "group(s|id|name)?",
        "(patient|subject|participant|person|individual)(id)?",
        "(specimen|lesion)(id)?",
        "site(id)?",
    ),
    "split": ("(data|dataset)?splits?|splitname|traintest(split)?", "set|subset|partition|usage"),
}
#: What R, pandas, databases and spreadsheets write for an empty cell.
_NO_VALUE = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}


class Row(NamedTuple):
    """`number` is the one that a spreadsheet shows. What the table does not say is empty."""

    number: int
    file: str
    label: str
    group: str
    split: str


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".tab", ".txt", *_WORKBOOKS) and path.is_file()


def read_table(path: Path) -> tuple[list[Row], dict[str, str]]:
    """The rows below the header, and the heading of each column that was used."""
    text = _text(path)
    start, delimiter, header = _find_header(text, path)
    columns = _columns(header, f"Row {start} of {path}")
    rows = []
    for number, cells in _records(text, delimiter, path, start):
        if any(cells[len(header) :]):
            raise UserError(
                f"Row {number} of {path} has more cells than the header. Name every column, and"
                f" put quotes around a cell that holds {delimiter!r}."
            )
        named = {role: cells[i] for role, i in columns.items() if i < len(cells)}
        # Tables that were joined end to end repeat their header.
        if any(named.values()) and any(named.get(k) != header[i] for k, i in columns.items()):
            rows.append(_row(number, named, path))
    return rows, {role: header[i] for role, i in columns.items()}


def _text(path: Path) -> str:
    if path.suffix.lower() in _WORKBOOKS:
        raise UserError(f"{path} is a workbook. Save its sheet as CSV, and give that file.")
    if not path.is_file():
        raise UserError(f"{path} does not exist or is no file. Give a CSV or TSV table of labels.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a table of labels.")
    # Its ranking is made for prose, and may prefer Windows-1252 for paths in valid UTF-8.
    matches = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf
    )
    match = min(matches, key=lambda own: _ENCODINGS.index(own.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise UserError(f"{path} is not text in a known encoding. Save it as CSV UTF-8.")
    if match.encoding == "cp1252" and (garbled := re.search(_GARBLED, text)):
        raise UserError(
            f"{path} has {garbled[0]!r}, so it is in another encoding. Save it as CSV UTF-8."
        )
    return text


def _find_header(text: str, path: Path) -> tuple[int, str, list[str]]:
    """The first row that names files and classes, under whichever delimiter makes it do so."""
    lines = list(itertools.islice(io.StringIO(text, newline=""), MAX_TITLE_ROWS + 1))
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[: 2**16]], delimiter=delimiter, skipinitialspace=True))
            if _named(cells, "file") and _named(cells, "class"):
                return number, delimiter, [_trimmed(cell) for cell in cells]
    first = next((line.strip()[:80] for line in lines if line.strip()), "")
    raise UserError(
        f"{path} has no header that names a column of files and one of classes: it begins"
        f" {first!r}. Head those columns `file` and `class`."
    )


def _named(header: Sequence[str], role: str) -> list[int]:
    """The columns with the likeliest of the names for `role`."""
    keys = [re.sub(r"\(.*\)|[\W_]", "", cell.casefold()) for cell in header]
    found = ([i for i, k in enumerate(keys) if re.fullmatch(names, k)] for names in _COLUMNS[role])
    return next(filter(None, found), [])


def _columns(header: Sequence[str], where: str) -> dict[str, int]:
    found = {role: _named(header, role) for role in _COLUMNS}
    for role, places in found.items():
        if len(places) > 1:
            raise UserError(
                f"{where} has several columns that could be the {role}:"
                f" {some_of([repr(header[i]) for i in places])}. Rename all but one, as `other`."
            )
    return {role: places[0] for role, places in found.items() if places}


def _records(text: str, delimiter: str, path: Path, start: int) -> Iterator[tuple[int, list[str]]]:
    """Strict, so that a stray quote cannot swallow the rows below it."""
    lines = itertools.islice(io.StringIO(text, newline=""), start, None)
    unpadded = (re.sub(f'" +(?=[{delimiter}\r\n]|$)', '"', line) for line in lines)
    reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start
    try:
        for number, cells in enumerate(reader, start + 1):
            yield number, [_trimmed(cell) for cell in cells]
    except csv.Error as error:
        raise UserError(
            f"Row {number + 1} of {path} cannot be read ({error}). Check its quotes."
        ) from error


def _row(number: int, cells: Mapping[str, str], path: Path) -> Row:
    label, group, given = (_value(cells.get(role, "")) for role in ("class", "group", "split"))
    split = split_named(given) if given else ""
    if split is None:
        raise UserError(
            f"Row {number} of {path} has the split {given!r}. Write train, val or test, or rename"
            " the column if it is not about splits."
        )
    return Row(number, cells.get("file", ""), label, group.casefold(), split)


def _trimmed(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b").strip()


def _value(cell: str) -> str:
    """A whole number loses the `.0` that it gets in a column with empty cells."""
    if cell in _NO_VALUE:
        return ""
    return re.sub(
        r"^(-?\d+)[.,]0{1,2}$", r"\1", unicodedata.normalize("NFC", " ".join(cell.split()))
    )
