"""A digest of mdajax's own code, so that editing it never brings back an old result."""

import ast
import contextlib
import functools
import hashlib
import re
from pathlib import Path
from typing import Any

from mdajax import caches
from mdajax.files import write_atomically

_PACKAGE = Path(__file__).parent
# These decide what is run and how it is shown, but not what a run computes.
_PRESENTATION = "__init__", "cli", "console", "errors", "notebook", "reporting", "sweeps"


def source_digest(package: str = "") -> str:
    """Of the code that can change a result. Comments, docstrings and layout do not count.

    A file that was edited after this process began counts in both forms, since either may be the
    one that is running.
    """
    files = [(k, _AT_START.get(k, v), v) for k, v in _read().items() if k.startswith(package)]
    return _digest(tuple(files))


@functools.cache
def _digest(files: tuple[tuple[str, bytes, bytes], ...]) -> str:
    """Parsing takes up to half a second, so the answer is kept under a digest of the very bytes."""
    exact = hashlib.sha256(b"\0".join(b"\0".join([k.encode(), *own]) for k, *own in files))
    note = caches.program_folder() / f"source-{exact.hexdigest()}"
    with contextlib.suppress(OSError, ValueError):
        if re.fullmatch(r"[0-9a-f]{16}", known := note.read_text()):
            return known
    forms = (" ".join([name, *dict.fromkeys(map(_form, own))]) for name, *own in files)
    digest = hashlib.sha256("".join(forms).encode()).hexdigest()[:16]
    with contextlib.suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(note, digest.encode())
    return digest


def _read() -> dict[str, bytes]:
    files = {path.relative_to(_PACKAGE).as_posix(): path for path in _PACKAGE.rglob("[!.]*.py")}
    names = [n for n in sorted(files) if n.split("/")[0].removesuffix(".py") not in _PRESENTATION]
    return {name: files[name].read_bytes() for name in names if not name.startswith("configs/")}


@functools.cache
def _form(content: bytes) -> str:
    try:
        return repr(_tree(ast.parse(content)))
    except SyntaxError:
        return repr(content)


def _tree(node: Any) -> Any:
    """Not `ast.dump`, whose text depends on the version of Python."""
    if isinstance(node, list):
        return [_tree(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.AST):
        fields = [(k, _tree(v)) for k, v in ast.iter_fields(node) if v is not None and v != []]
        return type(node).__name__, fields
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


_AT_START = _read()
