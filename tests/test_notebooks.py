import os
import re
import runpy
import sys
from unittest import mock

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
    assert bool(kinds & {"image/png", "image/jpeg"}) == ("loop" not in path.stem)
    assert re.search("already finished|Resuming", execute(path, tmp_path)[0])


def test_the_notebooks_install_alike_and_can_be_read_unrun():
    books = [nbformat.read(path, 4).cells for path in NOTEBOOKS]
    assert (len(books), len({cells[2].source for cells in books})) == (4, 1)
    for path, cells in zip(NOTEBOOKS, books, strict=True):
        assert any("Accuracy" in str(cell.get("outputs")) for cell in cells)
        assert path.stat().st_size < 500_000


@pytest.mark.parametrize(
    ("variables", "has_gpu", "extra"),
    [
        ({"COLAB_TPU_1VM": ""}, False, ""),
        ({"COLAB_TPU_1VM": ""}, True, "[cuda]"),
        ({"TPU_ACCELERATOR_TYPE": "v5e-1"}, False, "[tpu]"),
    ],
)
def test_colab_gets_the_extra_for_its_runtime(variables, has_gpu, extra, monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    monkeypatch.setattr("shutil.which", lambda name: has_gpu)
    monkeypatch.setattr("subprocess.run", pip := mock.Mock(return_value=mock.Mock(returncode=0)))
    with mock.patch.dict(os.environ, variables, clear=True):
        exec(nbformat.read(NOTEBOOKS[0], 4).cells[2].source, {"SOURCE": "file:///clone"})
    assert pip.call_args.args[0][-1] == f"mdajax{extra} @ git+file:///clone"


def test_colab_keeps_runs_and_downloads_on_drive():
    colab = {"google.colab": mock.Mock(), "google.colab.drive": mock.Mock()}
    with mock.patch.dict(sys.modules, colab), mock.patch.dict(os.environ):
        runs = notebook.runs_folder(on_drive=True)
        assert runs.is_relative_to(colab["google.colab.drive"].mount.call_args.args[0])
        assert os.environ["MDAJAX_DOWNLOADS"] == str(runs / "downloads")


def test_a_full_run_refuses_the_cpu():
    with pytest.raises(mdajax.UserError, match="no TPU or GPU"):
        notebook.check_devices(need_accelerator=True)


@pytest.mark.slow
def test_the_nnx_example_learns():
    need_nnx()
    accuracies, beta = runpy.run_path(str(ROOT / "examples/nnx_loop.py"))["main"](steps=100)
    assert accuracies.min() > 0.7
    assert beta.min() > 0.3
