import csv
import io
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mdajax import UserError
from mdajax.cli.commands import main
from mdajax.data.folders import load_folder
from mdajax.data.streams import centre_crops
from mdajax.inference.model_files import save_model
from mdajax.inference.prediction import Prediction, write_csv
from tests.support import folder_state, landscape, random_model, write_photos


@pytest.fixture(scope="module")
def model():
    return random_model("wrn10_1")


@pytest.fixture
def command(model, tmp_path):
    save_model(model, tmp_path / "model")
    return ["predict", f"--model={tmp_path / 'model'}"]


def test_predictions_see_what_validation_sees(model, tmp_path):
    write_photos(tmp_path, {"a": 3, "b": 2})
    write_photos(tmp_path, {"c": 2}, size=(400, 610))
    crops = next(centre_crops(load_folder(tmp_path).train, model.framing, np.arange(7)[None]))
    expected = np.asarray(jax.nn.softmax(model(crops / np.float32(255))))
    for prediction, row in zip(model.predict(tmp_path, top_k=9), expected, strict=True):
        assert prediction.classes == tuple(model.class_names[i] for i in np.argsort(-row))
        np.testing.assert_allclose(prediction.probabilities, np.sort(row)[::-1], atol=1e-6)


def test_bad_files_are_named_and_the_rest_is_written(command, tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", {"a": 2, os.fsdecode(b"caf\xe9"): 1})
    (photos / "a/broken.jpg").write_text("<html>")
    os.mkfifo(photos / "pipe.png")
    before, output = folder_state(photos), tmp_path / "answers.csv"
    assert main([*command, str(photos), "--top-k=2", "missing.jpg", f"--output={output}"]) == 1
    errors = capsys.readouterr().err
    assert all(text in errors for text in ["broken.jpg", "pipe.png", "missing.jpg", "3 of 6"])
    rows = list(csv.DictReader(output.read_text(errors="surrogateescape").splitlines()))
    assert [list(row) for row in rows] == [["path", "class", "probability", "unfamiliar"]] * 6
    assert {row["unfamiliar"] for row in rows} == {""}  # This model cannot tell.
    assert all(os.path.lexists(row["path"]) for row in rows)
    assert folder_state(photos) == before


def test_the_table_goes_to_standard_output_by_default(command, tmp_path, capsys):
    assert main([*command, str(write_photos(tmp_path / "photos", {"a": 3}))]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model"], "no image"),
        (["a", "--top-k=0"], "at least 1"),
        (["--output", "a/a_0.JPEG", "a", "--force"], "inside the data"),
        (["--output=a/new.csv", "a"], "inside the data"),
        (["--output=model/model.json", "a", "--force"], "or a model"),
        (["--output=b/b_0.JPEG", "a"], "--force"),
        (["--output=nowhere/x.csv", "a"], "folder that exists"),
    ],
)
def test_bad_commands_change_nothing(command, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(write_photos(tmp_path, {"a": 1, "b": 1}))
    before = folder_state(tmp_path)
    assert main([*command, *arguments]) == 2
    assert message in capsys.readouterr().err
    assert folder_state(tmp_path) == before


def test_names_stay_text_in_a_spreadsheet():
    write_csv([Prediction("=1+1.jpg", ("@a", 'b,"c"\nd', "-1"), (1, 0, 0))], file := io.StringIO())
    _, *rows = csv.reader(io.StringIO(file.getvalue()))
    assert [row[:2] for row in rows] == [["./=1+1.jpg", c] for c in ("'@a", 'b,"c"\nd', "-1")]


@given(st.text('=+-@\r\n\t;, "a1', min_size=1))
def test_no_name_splits_a_row_or_starts_a_formula(name):
    write_csv([Prediction(name, (name,), (1,))], file := io.StringIO())
    _, (path, label, _, _) = csv.reader(io.StringIO(file.getvalue(), newline=""))
    assert path in (name, "./" + name)
    assert label in (name, "'" + name)
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in (path, label))


def test_only_its_own_table_is_replaced_unless_forced(command, tmp_path):
    notes = tmp_path / "labels.csv"
    notes.write_text("path,class\n")
    arguments = [*command, str(write_photos(tmp_path / "photos", {"a": 1})), f"--output={notes}"]
    assert (main(arguments), notes.read_text()) == (2, "path,class\n")
    assert (main([*arguments, "--force"]), main(arguments)) == (0, 0)


def test_every_form_of_a_picture_gives_the_same(model, tmp_path):
    (picture := landscape(0)).save(path := tmp_path / "a.png")
    (exif := Image.Exif())[0x112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(turned := tmp_path / "b.png", exif=exif)
    forms = [str(path), path.read_bytes(), picture, np.asarray(picture), Image.open(turned)]
    expected = model.features(path)
    for form in forms:
        np.testing.assert_allclose(model.features(form), expected, atol=1e-5)
    np.testing.assert_allclose(model.features(forms), expected.repeat(5, 0), atol=1e-5)
    grey = np.asarray(picture.convert("L"))
    assert (
        len(
            {p.probabilities for x in (grey, grey[..., None], grey[None]) for p in model.predict(x)}
        )
        == 1
    )
    assert model.features([]).shape == (0, expected.shape[1])

    path, classes, _, error = model.predict([b"<html>", picture])[0]
    assert (path, classes, error) == ("", (), "not an image in a known format")
    for wrong, cause in (np.zeros((8, 8, 3)), "float64"), ([None], "NoneType"), (b"", "Picture 0"):
        with pytest.raises(UserError, match=cause):
            model.features(wrong)


def test_threads_share_a_model_and_no_batch_size_compiles_anew(model, caplog):
    images = np.random.RandomState(0).randint(0, 256, (300, 34, 38, 3), np.uint8)
    expected = model.features(images)
    model.predict(images[0])
    with jax.log_compiles(), ThreadPoolExecutor(4) as pool:
        model.predict(images[:7])
        found = list(pool.map(lambda count: model.features(images[:count]), (1, 2, 5, 299)))
    assert "Compiling" not in caplog.text
    for own in found:
        np.testing.assert_allclose(own, expected[: len(own)], atol=1e-5)
