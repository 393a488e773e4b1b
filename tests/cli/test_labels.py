"""Tables of labels and .zip files, through the commands."""

import shutil
from pathlib import Path

import pytest

from mdajax.cli import commands
from mdajax.evaluation.saved import find_labelled
from mdajax.inference.model_files import save_model
from tests.support import random_model, write_photos

TABLE = "file;class;group;split\nx_0;a;1;train\nx_1;b;2;train\nx_2;c;3;test\nx_3;b;3;test\n"


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("photos", "zip", write_photos(Path("photos"), {"x": 4}))
    Path("labels.csv").write_text(TABLE)


@pytest.fixture(scope="module")
def model():
    return random_model("wrn10_1")


@pytest.mark.parametrize(
    ("data", "labels"), [("labels.csv", ""), ("photos", "labels.csv"), ("photos.zip", "labels.csv")]
)
def test_evaluate_takes_a_tables_test_rows_in_their_groups(model, data, labels):
    found = find_labelled(model, data, labels=labels)
    assert (found.split, found.examples.labels.tolist()) == ("test", [1, 2])
    assert len(set(found.examples.things)) == 1


def test_evaluate_takes_a_zip_of_class_folders(model):
    shutil.make_archive("new", "zip", write_photos(Path("new"), {"a": 1, "c": 2}))
    assert find_labelled(model, "new.zip").examples.labels.tolist() == [0, 2, 2]


@pytest.mark.parametrize(
    "command",
    [
        "evaluate --model=model --data=photos --labels=labels.csv --output=labels.csv",
        "preview --config=folder --config.data.labels=labels.csv --output=labels.csv",
        "sweep --config=folder --config.data.labels=labels.csv --vary=epochs=1,2"
        " --workdir=photos/x/out",
    ],
)
def test_not_even_force_writes_over_a_table_or_among_its_files(model, command, capsys):
    save_model(model, Path("model"))
    Path("labels.csv").write_text(table := TABLE.replace(";c;", ";a;"))
    assert commands.main([*command.split(), "--force"]) == 2
    assert "inside the data" in capsys.readouterr().err
    assert Path("labels.csv").read_text() == table
