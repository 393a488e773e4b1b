import csv
import io
import shutil
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdajax import UserError, load_dataset
from mdajax.data import tables
from mdajax.data.finding import find_files
from mdajax.data.splits import hold_out
from mdajax.outputs import check_place
from tests.support import write_photos


def load(text, directory="", name="labels.csv"):
    Path(name).write_text(text)
    return load_dataset("folder", directory, labels=name)


def content(dataset):
    return dataset.class_names, dataset.fingerprint, dataset.files_fingerprint, dataset.notices


def names(examples):
    return [Path(examples.name(row)).stem for row in range(len(examples))]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_photos(Path("photos"), {"cat": 4, "dog": 4})


CLEAN = "file,class\n" + "".join(f"{c}_{i}.JPEG,{c}\n" for c in ("cat", "dog") for i in range(4))


@pytest.fixture(scope="module")
def split_folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("table") / "photos"
    write_photos(root / "train", {"7": 2, "café, noir": 2, "Möwe": 2})
    write_photos(root / "val", {"7": 1, "Möwe": 1}, seed=1)
    for path in list(root.glob("val/*/*")):
        path.rename(path.with_stem(f"{path.stem}.b"))
    return root, content(load_dataset("folder", str(root)))


SPELLINGS = [
    lambda path, own: own,
    lambda path, own: str(path),
    lambda path, own: f"./photos/{own}",
    lambda path, own: "C:\\Users\\me\\photos\\" + own.replace("/", "\\"),
    lambda path, own: unicodedata.normalize("NFD", own.upper()),
    lambda path, own: path.name,
    lambda path, own: f" {path.stem} ",
]


@given(
    header=st.sampled_from(["file,class,split,x", "File Name,LABEL,Set,id", "image_id,dx,subset,"]),
    order=st.permutations(range(4)),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "sep={}\n", 'Birds, "2024"; all\n\n']),
    is_beside=st.booleans(),
    random=st.randoms(use_true_random=False),
)
def test_a_table_saved_in_any_usual_way_gives_what_class_folders_do(
    split_folders, header, order, delimiter, encoding, ending, title, is_beside, random
):
    root, expected = split_folders
    splits = {"train": ["train", "Training"], "val": ["VAL", "dev", "validation"]}
    rows = [[""] * 4]
    for path in sorted(root.rglob("*.JPEG")):
        file = random.choice(SPELLINGS)(path, path.relative_to(root).as_posix())
        label = path.parent.name.replace("7", random.choice(["7", "7.0"]))
        rows += [[file, f"{label} ", random.choice(splits[path.parts[-3]]), 'a;b,"c"']]
    random.shuffle(rows)
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending)
    writer.writerows([row[i] for i in order] for row in [header.split(","), *rows])
    whole = title.format(delimiter) + text.getvalue()
    whole = unicodedata.normalize("NFC", whole) if encoding == "cp1252" else whole
    (table := root.parent / "labels.csv").write_bytes(whole.encode(encoding))
    dataset = load_dataset("folder", "" if is_beside else str(root), labels=str(table))
    assert content(dataset) == expected


def test_what_is_left_out_is_counted_and_a_few_are_named(photos):
    rows = "cat_0,cat cat_0,cat cat_1,cat cat_1,dog cat_2,NA ,cat dog_0,dog bird/dog_0.JPEG,bird"
    gone = [f"gone{i},cat" for i in range(2000)]
    dataset = load("\n".join(["file,class", *rows.split(), *gone]), "photos")
    assert names(dataset.train) == ["cat_0", "dog_0"]
    assert [notice.removeprefix("Left out ") for notice in dataset.notices] == [
        "rows of labels.csv without a file (1): row 7.",
        "rows of labels.csv without a class (1): cat_2 (row 6).",
        "rows of labels.csv whose file is missing (2,001): bird/dog_0.JPEG (row 9), gone0 (row 10),"
        " gone1 (row 11) and 1,998 more.",
        "files whose rows in labels.csv conflict (1): photos/cat/cat_1.JPEG (rows 4, 5).",
        "images that labels.csv does not list (4): photos/cat/cat_3.JPEG, photos/dog/dog_1.JPEG,"
        " photos/dog/dog_2.JPEG and 1 more.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("cat_0,cat\n", "no header.*'cat_0,cat'"),
        ("file,class\n", "no row"),
        ("Title\nfile,class,label\n", "Row 2 .* 'class', 'label'"),
        ("file,class\ncat_1,cat,black\n", "Row 2 .* more cells"),
        ('file,class,note\ncat_1,cat,\ncat_2,cat,"oh\ndog_1,dog,\n', "Row 3 .* quotes"),
        ("file,class,split\n\ncat_1,cat,2\n", "Row 3 .* split '2'"),
        ("file,class\ncat_0,cat\n", "Row 2 .* photos/cat/cat_0.JPEG, photos/dog/cat_0.png"),
        ("file,class\ncat_1,cat\ncat_2,Cat\n", "Rows 2 and 3 .* letter case"),
        ("file,class\na/cat/cat_1,cat\nb/cat/cat_1,cat\n", "Rows 2 and 3 .* different files"),
        ("file,class\nnowhere,cat\n", r"none of the files.*nowhere \(row 2\)"),
        ("file,class\ncat_1,cat\nnowhere,dog\n", "two classes.*nowhere"),
        ("file,class,split\ncat_1,a,\ncat_2,b,\ncat_3,c,test\n", "Row 4 .* class 'c'"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_row(photos, text, message):
    shutil.copy("photos/cat/cat_0.JPEG", "photos/dog/cat_0.png")
    with pytest.raises(UserError, match=message):
        load(text, "photos")


def test_what_is_no_table_of_photos_is_refused(photos, monkeypatch):
    with pytest.raises(UserError, match="Save its sheet as CSV"):
        load("PK", name="labels.xlsx")
    with pytest.raises(UserError, match="does not exist"):
        load_dataset("folder", labels="nowhere.csv")
    with pytest.raises(UserError, match="known encoding"):
        load_dataset("folder", labels="photos/cat/cat_0.JPEG")
    with pytest.raises(UserError, match="cifar10 has its own labels"):
        load_dataset("cifar10", labels="labels.csv")
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        load(CLEAN)


def test_a_group_and_the_copies_of_its_files_stay_on_one_side(photos):
    shutil.copy("photos/cat/cat_1.JPEG", "photos/cat/cat_2.JPEG")
    rows = "cat_0,cat,7 cat_1,cat,7.0 cat_2,cat,b cat_3,cat, dog_0,dog,B dog_1,dog, dog_2,dog,"
    dataset = load("\n".join(["file,class,Patient ID", *rows.split()]))
    things = dataset.train.things.tolist()
    assert [things.index(thing) for thing in things] == [0, 0, 0, 3, 0, 5, 6]
    assert "same 'Patient ID'" in dataset.notices[-1]
    for seed in range(4):
        train, held = hold_out(dataset, 0.5, seed).splits.values()
        assert not set(train.things) & set(held.things)


def test_a_group_that_the_table_puts_in_two_splits_is_not_trained_on(photos):
    rows = "cat_0,cat,a,test cat_1,cat,a,train cat_2,cat,b, dog_0,dog,c,train"
    dataset = load("\n".join(["file,class,group,split", *rows.split()]))
    assert names(dataset.train) == ["cat_2", "dog_0"]
    assert "without a split are for training (1): cat_2 (row 4)" in dataset.notices[1]


def test_subfolders_of_a_class_are_things_as_they_are_without_a_table(photos):
    for i in range(6):
        write_photos(Path("scans", "ab"[i % 2]), {f"patient{i}": 2}, seed=i)
    rows = "".join(f"{path.name},{path.parts[1]}\n" for path in Path("scans").rglob("*.JPEG"))
    assert content(load(f"file,class\n{rows}")) == content(load_dataset("folder", "scans"))


def test_names_that_a_spreadsheet_took_for_numbers_are_found(photos):
    Path("photos/cat/cat_0.JPEG").rename("photos/007.jpg")
    Path("photos/dog/dog_0.JPEG").rename("photos/010.jpg")
    assert names(load("id,label\n7,cat\n10.0,dog\n").train) == ["007", "010"]


def test_files_are_sought_beside_the_table_if_the_folder_lacks_them(photos):
    dataset = load("file,class\ncat_0,cat\nphotos/dog/dog_0.JPEG,dog\n", "photos/cat")
    assert names(dataset.train) == ["cat_0", "dog_0"]
    assert Path("photos/dog") in dataset.locations


@pytest.mark.parametrize("is_loose", [False, True])
def test_only_the_listed_part_of_the_tables_folder_is_data(photos, is_loose):
    for path in list(photos.glob("cat/*")) * is_loose:
        path.rename(path.name)
    write_photos(Path("out"), {"heat": 1})
    dataset = load(CLEAN)
    assert dataset.notices == ()
    check_place(Path("out"), "--workdir", dataset.locations)
    for taken in "labels.csv", "photos/dog/out", dataset.train.name(0):
        with pytest.raises(UserError, match="inside the data"):
            check_place(Path(taken), "--output", dataset.locations)


def test_a_linked_folder_gives_each_file_once_however_a_row_reaches_it(photos):
    Path("project").mkdir()
    Path("project/images").symlink_to(photos.resolve())
    table = Path("project/labels.csv")
    table.write_text(f"{CLEAN}{photos.resolve()}/cat/cat_0.JPEG,cat\n")
    found = find_files(None, table)
    assert ([folder.count for _, folder in found.layout["train"]], found.notices) == ([4, 4], [])
    assert photos.resolve() in found.locations


@pytest.mark.parametrize("label", ["猫", "€", "½"])
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path, label):
    rows = "".join(f"{i}.jpg;{label}\n__{i}(~1)#.JPG;{label};;;;;;\n" for i in range(50))
    (table := tmp_path / "labels.csv").write_bytes(f"file;class\n{rows}".encode())
    assert {row.label for row in tables.read_table(table)[0]} == {label}


@pytest.mark.parametrize(
    ("name", "encoding"), [("собака", "cp1251"), ("小狗", "gbk"), ("pająk", "cp1250")]
)
def test_another_code_page_is_refused_and_not_garbled(name, encoding, photos):
    Path("labels.csv").write_bytes(CLEAN.replace(",dog", f",{name}").encode(encoding))
    with pytest.raises(UserError, match="Save it as CSV UTF-8"):
        load_dataset("folder", labels="labels.csv")
