import re
import runpy

import nbclient
import nbformat
import pytest

import mdajax
from mdajax import notebook
from tests.support import ROOT, need_nnx

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def execute(path, folder):
    """What the notebook prints, and the kinds of thing that it shows."""
    done = nbclient.execute(nbformat.read(path, 4), cwd=str(folder), timeout=900)
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    kinds = {kind for output in outputs for kind in output.get("data", {})}
    return "".join(output.get("text", "") for output in outputs), kinds


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_learns_and_takes_up_its_work_again(path, tmp_path):
    text, kinds = execute(path, tmp_path)
    assert "so this runs on the CPU" in text
    assert re.search(r"Accuracy (by head: \[0\.)?[6-9]\d", text)
    assert ("image/png" in kinds) == ("loop" not in path.stem)
    assert re.search("already finished|Resuming", execute(path, tmp_path)[0])


def test_the_notebooks_install_alike_and_hold_no_outputs():
    books = [nbformat.read(path, 4).cells for path in NOTEBOOKS]
    assert (len(books), len({cells[2].source for cells in books})) == (4, 1)
    assert not any(cell.get("outputs") for cells in books for cell in cells)


def test_a_full_run_refuses_the_cpu():
    with pytest.raises(mdajax.UserError, match="no TPU or GPU"):
        notebook.check_devices(need_accelerator=True)


@pytest.mark.slow
def test_the_nnx_example_learns():
    need_nnx()
    accuracies, beta = runpy.run_path(str(ROOT / "examples/nnx_loop.py"))["main"](steps=100)
    assert accuracies.min() > 0.7
    assert beta.min() > 0.3
