"""Keeping users' text as text in the tables that we write."""

import re
from collections.abc import Iterable


def csv_row(cells: Iterable[object]) -> str:
    """One line that no spreadsheet splits anew or runs as a formula. None is an empty cell."""
    return ",".join(_csv_cell("" if cell is None else str(cell)) for cell in cells) + "\n"


def is_formula(cell: str) -> bool:
    return bool(re.match(r"\s*[=+@-]|[\t\r]", cell) and not re.fullmatch(r"[+-][\d.]*", cell))


def _csv_cell(text: str) -> str:
    text = "'" + text if is_formula(text) else text
    # The csv module would not quote for semicolons and tabs, at which spreadsheets also split.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def markdown_text(text: str) -> str:
    """For a paragraph or a table's cell."""
    return re.sub(r"[\\`*<>\[\]|&~$]|(?<![^\W_])_", r"\\\g<0>", " ".join(text.splitlines()))


def markdown_code(text: str) -> str:
    """As inline code, fenced by more backticks than it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{fence}{space}{' '.join(text.splitlines())}{space}{fence}"


def markdown_block(text: str) -> str:
    """As an indented block of code."""
    return "\n".join("    " + line for line in text.splitlines())
