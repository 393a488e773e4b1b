import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdajax import UserError
from mdajax.data.dataset import Dataset, Examples
from mdajax.data.folders import load_folder
from mdajax.data.pictures import decode
from mdajax.data.splits import hold_out
from tests.support import folder_state, write_photos


def test_clutter_changes_nothing(tmp_path):
    clean = load_folder(write_photos(tmp_path, {"cat": 5, "dog": 6}))
    write_photos(tmp_path, {".ipynb_checkpoints": 1, "__MACOSX": 1, "cat/.thumbs": 0, "empty": 0})
    for name in "cat/._a.jpg", "cat/Thumbs.db", "dog/notes.txt", "README.md":
        (tmp_path / name).write_text("x")
    (tmp_path / "dog/loop").symlink_to(tmp_path / "dog")
    before, cluttered = folder_state(tmp_path), load_folder(tmp_path)
    assert (cluttered.class_names, cluttered.notices) == (("cat", "dog"), ())
    assert cluttered.fingerprint() == clean.fingerprint()
    assert folder_state(tmp_path) == before


def test_unreadable_files_are_named_and_left_out(tmp_path):
    write_photos(tmp_path, {"cat": 5, "dog": 6})
    (tmp_path / "cat/page.jpg").write_text("<html>")
    (tmp_path / "dog/gone.png").symlink_to("nowhere")
    dataset = load_folder(tmp_path)
    assert dataset.train.labels.tolist() == [0] * 5 + [1] * 6
    page, gone, total = dataset.notices
    assert "page.jpg" in page
    assert "gone.png" in gone
    assert "2 of 13" in total


def test_splits_share_one_class_map_whatever_their_spelling(tmp_path):
    write_photos(tmp_path / "Training", {"caf\u00e9": 2, "dog": 2, "ant": 2})
    write_photos(tmp_path / "valid", {"dog": 1, "cafe\u0301": 1})
    shutil.copytree(tmp_path / "valid/dog", tmp_path / "test")
    dataset = load_folder(tmp_path)
    assert dataset.splits["validation"].labels.tolist() == [1, 2]
    assert "test" not in dataset.splits
    assert "no class folders" in dataset.notices[0]
    write_photos(tmp_path / "valid", {"eel": 1})
    with pytest.raises(UserError, match="'eel'"):
        load_folder(tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    assert load_folder(write_photos(tmp_path, {"bus": 1, "train": 1})).num_classes == 2


@pytest.mark.parametrize(("size", "expected"), [((20, 30), (20, 30)), ((200, 200), None)])
def test_only_small_images_of_one_size_are_trained_on_whole(tmp_path, size, expected):
    assert load_folder(write_photos(tmp_path, {"a": 2, "b": 2}, size=size)).size == expected


def test_copies_of_a_file_stay_on_one_side(tmp_path):
    write_photos(tmp_path, {"cat": 10, "dog": 10})
    shutil.copytree(tmp_path / "cat", tmp_path / "dog/misfiled")
    assert sum("in two classes" in notice for notice in load_folder(tmp_path).notices) == 10
    splits = hold_out(load_folder(tmp_path), 0.3, seed=0).splits.values()
    train, validation = ({s.picture(i).tobytes() for i in range(len(s))} for s in splits)
    assert (len(train), len(validation)) == (14, 6)
    assert not train & validation


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(0, 999))
def test_holding_out_is_a_seeded_partition_of_each_class(counts, seed):
    counts = [10, *counts]
    labels = np.repeat(range(len(counts)), counts)
    dataset = Dataset({"train": Examples(np.arange(len(labels)), labels)}, ("",) * len(counts))
    train, validation = hold_out(dataset, 0.2, seed).splits.values()
    assert sorted([*train.images, *validation.images]) == list(range(len(labels)))
    held = np.bincount(validation.labels, minlength=len(counts))
    assert held.tolist() == [round(0.2 * count) for count in counts]
    np.testing.assert_array_equal(hold_out(dataset, 0.2, seed).train.images, train.images)


def counts_of(dataset):
    return {split: np.bincount(own.labels).tolist() for split, own in dataset.splits.items()}


@pytest.mark.parametrize(
    ("train", "held", "split"),
    [
        ("TRAIN", "Val", "validation"),
        ("training_set", "test_set", "test"),
        ("unzipped/Training Data", "unzipped/dev", "validation"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
    ],
)
def test_usual_layouts_are_understood(tmp_path, train, held, split):
    write_photos(tmp_path / train, {"cat": 5, "猫": 6})
    write_photos(tmp_path / held, {"CAT": 1, "猫": 2}, seed=1)
    dataset = load_folder(tmp_path)
    assert (counts_of(dataset), dataset.notices) == ({"train": [5, 6], split: [1, 2]}, ())


def test_two_folders_for_one_split_are_refused(tmp_path):
    for seed, split in enumerate(["train", "val", "validation"]):
        write_photos(tmp_path / split, {"cat": 1, "dog": 1}, seed)
    with pytest.raises(UserError, match=r"Both .*val and .*validation"):
        load_folder(tmp_path)


def test_images_that_are_not_used_are_mentioned(tmp_path):
    write_photos(tmp_path / "train", {"cat": 5, "dog": 5})
    shutil.copy(tmp_path / "train/cat/cat_0.JPEG", tmp_path / "train")
    write_photos(tmp_path / "test", {"cat": 1}, seed=1)
    write_photos(tmp_path, {"unsorted": 1}, seed=2)
    loose, folder = load_folder(tmp_path).notices
    assert "no class: 1." in loose
    assert "unsorted" in folder


def test_a_folder_with_nothing_readable_is_no_class(tmp_path):
    write_photos(tmp_path, {"cat": 5, "docs": 0, "dog": 6})
    (tmp_path / "docs/logo.png").write_text("")
    dataset = load_folder(tmp_path)
    assert (dataset.class_names, counts_of(dataset)) == (("cat", "dog"), {"train": [5, 6]})


def test_a_test_file_is_never_trained_on(tmp_path):
    write_photos(tmp_path / "train", {"cat": 7, "dog": 5})
    write_photos(tmp_path / "test", {"cat": 2})
    dataset = load_folder(tmp_path)
    assert counts_of(dataset) == {"train": [5, 5], "test": [2]}
    assert dataset.notices == ("Left out 2 train files that are also test files.",)


def test_a_validation_folder_that_repeats_the_training_data_is_dropped(tmp_path):
    for split in "train", "val":
        write_photos(tmp_path / split, {"cat": 5, "dog": 5})
    assert counts_of(load_folder(tmp_path)) == {"train": [5, 5]}


def test_tiny_classes_still_give_validation_data_or_say_why_not(tmp_path):
    dataset = load_folder(write_photos(tmp_path / "two", {"cat": 2, "dog": 1}))
    assert "smallest class, 'dog'" in dataset.notices[0]
    assert counts_of(hold_out(dataset, 0.1, 0)) == {"train": [1, 1], "validation": [1]}
    with pytest.raises(UserError, match="too small"):
        hold_out(load_folder(write_photos(tmp_path / "one", {"cat": 1, "dog": 1})), 0.1, 0)


def test_photos_are_decoded_only_once(tmp_path):
    photos = load_folder(write_photos(tmp_path / "p", {"a": 2, "b": 2}, size=(300, 420)), 140).train
    expected = decode((tmp_path / "p/b/b_1.JPEG").read_bytes(), 140)
    shutil.rmtree(tmp_path / "p")
    np.testing.assert_array_equal(photos.picture(3, 140), expected)
    assert expected.size == (210, 150)
