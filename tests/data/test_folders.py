import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mdajax import UserError
from mdajax.data import inspection
from mdajax.data.dataset import Dataset, Examples
from mdajax.data.folders import load_folder
from mdajax.data.splits import hold_out
from tests.support import folder_state, landscape, write_photos


def test_clutter_changes_nothing(tmp_path):
    clean = load_folder(write_photos(tmp_path, {"cat": 5, "dog": 6}))
    write_photos(tmp_path, {".ipynb_checkpoints": 1, "__MACOSX": 1, "cat/.thumbs": 0, "empty": 0})
    for name in "cat/._a.jpg", "cat/Thumbs.db", "dog/notes.txt", "README.md":
        (tmp_path / name).write_text("x")
    (tmp_path / "dog/loop").symlink_to(tmp_path / "dog")
    before, cluttered = folder_state(tmp_path), load_folder(tmp_path)
    assert cluttered.class_names == ("cat", "dog")
    assert "not images in a known format (3)" in cluttered.notices[0]
    assert cluttered.fingerprint == clean.fingerprint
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
    assert "it has no classes" in dataset.notices[0]
    write_photos(tmp_path / "valid", {"eel": 1})
    with pytest.raises(UserError, match="'eel'"):
        load_folder(tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    assert load_folder(write_photos(tmp_path, {"bus": 1, "train": 1})).num_classes == 2


@pytest.mark.parametrize(("size", "expected"), [((20, 30), (20, 30)), ((128, 128), None)])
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
    assert held.tolist() == [max(round(0.2 * count), count > 1) for count in counts]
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
        ("train2017", "val2017", "validation"),
        ("petsTrain/images", "hold-out/images", "test"),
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
    assert "no class (1)" in loose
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
    assert dataset.notices[0].startswith("Left out 2 train files that are copies")


def test_a_validation_folder_that_repeats_the_training_data_is_dropped(tmp_path):
    for split in "train", "val":
        write_photos(tmp_path / split, {"cat": 5, "dog": 5})
    assert counts_of(load_folder(tmp_path)) == {"train": [5, 5]}


def test_tiny_classes_still_give_validation_data_or_say_why_not(tmp_path):
    dataset = load_folder(write_photos(tmp_path / "two", {"cat": 2, "dog": 1}))
    assert counts_of(hold_out(dataset, 0.1, 0)) == {"train": [1, 1], "validation": [1]}
    with pytest.raises(UserError, match="too small"):
        hold_out(load_folder(write_photos(tmp_path / "one", {"cat": 1, "dog": 1})), 0.1, 0)


def test_a_photo_is_decoded_only_once_for_training(tmp_path):
    photos = load_folder(write_photos(tmp_path / "p", {"a": 2, "b": 2}, size=(300, 420))).train
    expected = photos.picture(3, 140)
    shutil.rmtree(tmp_path / "p")
    np.testing.assert_array_equal(photos.picture(3, 140), expected)
    assert expected.size == (210, 150)


def write_layout(root, folders, count=2):
    for seed, folder in enumerate(folders.split()):
        write_photos(root, {folder: 0})
        write_photos((root / folder).parent, {(root / folder).name: count}, seed)
    return root


@pytest.mark.parametrize(
    ("folders", "classes", "splits"),
    [
        ("bus car train/diesel train/steam", "bus car train", 1),
        ("bus/old bus/new car/red car/blue train/diesel train/steam", "bus car train", 1),
        ("cat/images dog/images", "cat dog", 1),
        ("train/a/day train/a/night train/b/day train/b/night", "a b", 1),
        ("cat/train cat/test dog/train dog/test", "cat dog", 2),
        ("train/cat train/dog test", "cat dog", 1),
        ("train/cat train/dog val/cat backup/cat backup/dog", "cat dog", 2),
        ("train/cat train/dog test/cat/more", "cat dog", 2),
        ("Training/train/a Training/train/b Training/val/a", "a b", 2),
        ("bullet_train test_tube zebra", "bullet_train test_tube zebra", 1),
    ],
)
def test_structure_tells_splits_from_classes(tmp_path, folders, classes, splits):
    dataset = load_folder(write_layout(tmp_path, folders))
    assert (dataset.class_names, len(dataset.splits)) == (tuple(classes.split()), splits)
    used = sum(map(len, dataset.splits.values()))
    assert (used < 2 * len(folders.split())) == any("Left out" in n for n in dataset.notices)


@pytest.mark.parametrize(
    ("folders", "advice"),
    [
        ("2017/cat 2017/dog 2018/cat 2018/dog", "rename them train"),
        ("car train/diesel train/steam", "Cannot tell"),
        ("train/a train/b x/a x/b y/a y/b", "Cannot tell"),
        ("2019/cat 2019/dog 2020/cat 2020/eel", "rename them train"),
        ("x/train/a x/train/b x/val/a y/train/a y/train/b", "point data.dir at one"),
        ("cat cat\u200b dog", "spacing"),
        ("train test", "no class folders"),
        ("Cat cat dog", "letter case"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_what_to_rename(tmp_path, folders, advice):
    with pytest.raises(UserError, match=advice):
        load_folder(write_layout(tmp_path, folders))


def test_a_stray_space_makes_no_class_and_any_name_may_hold_an_image(tmp_path):
    write_photos(tmp_path, {"cat": 2, "cat ": 3, "dog": 3})
    (tmp_path / "dog/dog_0.JPEG").rename(tmp_path / "dog/IMG_0001")
    (tmp_path / "dog/dog_1.JPEG").rename(tmp_path / "dog/a.jpg_large")
    assert counts_of(load_folder(tmp_path)) == {"train": [5, 3]}


def test_linked_folders_give_each_file_once_in_its_own_class(tmp_path):
    store = write_photos(tmp_path / "store", dict.fromkeys("abcdefg", 1))
    (photos := tmp_path / "photos").mkdir()
    for name in "abcdefg":
        (photos / name).symlink_to(store / name)
        for other, target in {
            "up": "..",
            "self": "self",
            **{o: f"../{o}" for o in "abcdefg"},
        }.items():
            (store / name / other).symlink_to(target)
    train = load_folder(photos).train
    assert [train.name(row) for row in range(len(train))] == [
        f"{photos}/{name}/{name}_0.JPEG" for name in "abcdefg"
    ]


def test_folders_nested_past_the_limit_are_refused(tmp_path):
    (write_photos(tmp_path, {"a": 1, "b": 1}) / "a" / ("x/" * 101)).mkdir(parents=True)
    with pytest.raises(UserError, match="limit of 100"):
        load_folder(tmp_path)


def sides_of(dataset, thing):
    splits = hold_out(dataset, 0.3, seed=0).splits.values()
    return [{thing(own.name(row)) for row in range(len(own))} for own in splits]


def test_near_copies_stay_on_one_side(tmp_path):
    for i in range(20):
        (folder := tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        landscape(i).save(folder / f"{i}.png")
        landscape(i).crop((6, 4, 200, 150)).resize((120, 90)).save(folder / f"{i}.small.jpg")
    train, held = sides_of(load_folder(tmp_path), lambda path: Path(path).name.split(".")[0])
    assert (len(train), len(held)) == (14, 6)


def test_a_specimens_pictures_stay_on_one_side_unless_told_otherwise(tmp_path):
    write_layout(tmp_path, " ".join(f"{'ab'[i % 2]}/specimen{i}" for i in range(20)), count=4)
    train, held = sides_of(load_folder(tmp_path), os.path.dirname)
    assert (len(train), len(held)) == (14, 6)
    assert set.intersection(*sides_of(load_folder(tmp_path, grouping="copies"), os.path.dirname))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), max_size=40), st.integers(0, 99))
def test_holding_out_things_of_several_classes_leaves_every_class_in_training(pairs, seed):
    labels, things = np.transpose([(0, 10), (0, 11), *pairs])
    dataset = Dataset({"train": Examples(things, labels, things)}, ("",) * 4)
    train, validation = hold_out(dataset, 0.5, seed).splits.values()
    assert set(train.labels) == set(labels)
    assert not set(train.things) & set(validation.things)


def test_deep_files_share_the_range_of_the_training_set(tmp_path):
    for name, level in ("dark", 400), ("light", 4000):
        (tmp_path / name).mkdir()
        for i in range(2):
            Image.fromarray(np.eye(9, dtype="u2") * (level + i)).save(tmp_path / name / f"{i}.tif")
    dataset = load_folder(tmp_path)
    assert [np.max(dataset.train.picture(row)) for row in (0, 2)] == [25, 250]
    assert sum("4095 is white" in notice for notice in dataset.notices) == 1


def test_files_are_inspected_again_only_if_one_changed_however_quietly(tmp_path, monkeypatch):
    for i in range(200):
        (tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        Image.new("L", (2, 2), i).save(tmp_path / "ab"[i % 2] / f"{i // 2}.bmp")
    before = load_folder(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(inspection, "decode", None)
        assert load_folder(tmp_path).files_fingerprint == before.files_fingerprint
    about = (path := tmp_path / "a/1.bmp").stat()
    Image.new("L", (2, 2), 250).save(path)
    os.utime(path, ns=(about.st_atime_ns, about.st_mtime_ns))
    assert load_folder(tmp_path).files_fingerprint != before.files_fingerprint


def test_a_guessed_split_is_named_and_a_patient_is_in_one_split_only(tmp_path):
    train = " ".join(f"train/{'ab'[i % 2]}/patient{i}" for i in range(6))
    dataset = load_folder(write_layout(tmp_path, f"{train} unseen/a/patient0 unseen/b/patient9"))
    assert counts_of(dataset) == {"train": [4, 6], "test": [2, 2]}
    assert "unseen for the test data" in dataset.notices[0]
