"""Makes again what is generated: `python docs/refresh.py reference`, or `notebooks`."""

import inspect
import re
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

import mdajax
from mdajax.inference.prediction import Prediction
from mdajax.inference.saved_model import SavedModel

ROOT = Path(__file__).parents[1]
LAYERS = "Mode", "Conv", "BatchNorm", "Block", "Classifier"
METHODS = "predict", "features", "explain"
HEADING = """# Reference

Every public name, from its docstring. [Library](library.md) shows them in use.
"""


def reference():
    augment, teach = mdajax.augment, mdajax.augment.teach
    owners = {
        "mdajax": (mdajax, mdajax.__all__),
        "mdajax.augment": (augment, augment.__all__),
        "mdajax.augment.teach": (teach, teach.__all__),
        "mdajax.layers": (mdajax.layers, LAYERS),
        "SavedModel": (SavedModel, METHODS),
        "Prediction": (Prediction, ()),
    }
    parts = [HEADING]
    for title, (owner, names) in owners.items():
        parts += [f"## {title}\n\n{prose(owner)}\n"]
        members = {name: getattr(owner, name) for name in names}
        parts += [entry(k, v, owner) for k, v in members.items() if not inspect.ismodule(v)]
    return "\n".join(parts)


def entry(name, value, owner):
    if not callable(value):  # A constant, which a `#:` comment documents.
        source = inspect.getsource(owner.magnitudes)
        comment = re.search(rf"((?:#:.*\n)+){name}\b", source)[1]
        return f"### `{name}`\n\n{comment.replace('#: ', '')}"
    if value.__name__ != name:
        return f"### `{name}`\n\nAnother name for `{value.__name__}`.\n"
    return f"### `{name}{parameters(value)}`\n\n{prose(value)}\n"


def parameters(value):
    """Without types, or defaults that are not plain values."""
    if value is mdajax.UserError:
        return ""
    shown = [
        own.replace(annotation=own.empty, default=own.default if is_plain(own) else ...)
        for own in inspect.signature(value).parameters.values()
        if own.name != "self" and not (inspect.isclass(value) and own.name in ("parent", "name"))
    ]
    return str(inspect.Signature(shown)).replace("Ellipsis", "...").replace(str(1 / 3), "1/3")


def is_plain(parameter):
    default = parameter.default
    return default in (parameter.empty, None, ()) or isinstance(default, str | int | float)


def prose(value):
    """A docstring as Markdown, with its sections as lists, less what its module says for all."""
    text = inspect.getdoc(value).partition("\nExample:")[0].strip()
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^Returns:\n {4}", "Returns: ", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}(key|images): .*(random key|floats in \[0, 1\])\.\n", "", text, flags=re.M)
    text = re.sub(r"^ {4}(\w+(?:, \w+)*):", r"- `\1`:", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}", "", text, flags=re.MULTILINE)


def run_notebook(path):
    """Keeps its outputs, but for progress bars, which go to standard error."""
    with tempfile.TemporaryDirectory() as folder:
        book = nbformat.read(path, 4)
        nbclient.execute(book, folder, timeout=900, record_timing=False, coalesce_streams=True)
    for cell in book.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(book, path)


if __name__ == "__main__":
    if "reference" in sys.argv:
        (ROOT / "docs/reference.md").write_text(reference())
    if "notebooks" in sys.argv:
        for notebook in sorted(ROOT.glob("notebooks/*.ipynb")):
            run_notebook(notebook)
