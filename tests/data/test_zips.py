import concurrent.futures
import shutil
import stat
import zipfile
from pathlib import Path

import pytest

from mdajax import UserError, load_dataset
from mdajax.data import zips
from tests.support import write_photos


@pytest.fixture(autouse=True)
def _in_a_folder_with_its_own_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_zip(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile("photos.zip", "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path("photos.zip")


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_a_zip_gives_what_its_folder_does_and_names_files_by_itself():
    members = files_in(write_photos(Path("photos"), {"cat": 2, "dog": 2}))
    windows = {"all\\" + name.replace("/", "\\"): content for name, content in members.items()}
    write_zip(windows | {"all\\": "", "__MACOSX/all/cat/a.jpg": "", "all/cat/bad.jpg": ""})
    dataset = load_dataset("folder", "photos.zip")
    assert dataset.fingerprint == load_dataset("folder", "photos").fingerprint
    assert dataset.train.name(0) == "photos.zip/all/cat/cat_0.JPEG"
    assert dataset.notices[0].startswith("Skipped photos.zip/all/cat/bad.jpg")
    assert Path("photos.zip") in dataset.locations
    write_zip(members | {"Cat/a.jpg": ""})
    with pytest.raises(UserError, match=r"^photos.zip/Cat and photos.zip/cat differ"):
        load_dataset("folder", "photos.zip")


@pytest.mark.parametrize("table", ["labels.csv", "photos.zip/labels.csv"])
def test_a_table_beside_a_zip_or_in_it_labels_and_groups_its_files(table):
    Path("labels.csv").write_text(text := "file,class,group\nx_0,b,1\nx_1,a,1\n")
    write_zip(files_in(write_photos(Path("photos"), {"x": 3})) | {"labels.csv": text})
    dataset = load_dataset("folder", "photos.zip", labels=table)
    assert (dataset.train.name(0), len(set(dataset.train.things))) == ("photos.zip/x/x_1.JPEG", 1)
    assert f"{table} does not list (1): photos.zip/x/x_2.JPEG" in dataset.notices[0]


def test_no_member_is_written_outside_the_cache(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    outside = ["../a", "b\\..\\..\\a", f"{tmp_path}/c", "C:\\d", "link/e"]
    folder, (links, names) = zips.unpack(write_zip({link: ".."} | dict.fromkeys(outside, "x")))
    assert set(files_in(folder)) == {f"{tmp_path}/c"[1:], "d", "link/e"}
    assert len(files_in(tmp_path)) == 4
    assert ("(2): ../a" in names, "(1): link" in links) == (True, True)


@pytest.mark.parametrize("name", ["Möwe".encode(), "Möwe".encode("cp437")])
def test_names_that_do_not_state_their_encoding_are_read(name):
    path = write_zip({"x" * len(name): ""})
    path.write_bytes(path.read_bytes().replace(b"x" * len(name), name))
    assert list(files_in(zips.unpack(path)[0])) == ["Möwe"]


def patched(offset, value):
    """Changes the first member's record in the archive's index."""

    def change(content):
        start = content.index(b"PK\1\2") + offset
        return content[:start] + value + content[start + len(value) :]

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-30], "damaged"),
        (lambda content: content.replace(b"second", b"s3cond"), "damaged"),
        (lambda content: content.replace(b"b/2", b"a/1"), "two different files"),
        (lambda content: content.replace(b"b/2", b"./a"), "name that cannot be used"),
        (patched(8, b"\1"), "encrypted"),
        (patched(10, b"\x09"), "cannot read"),
        (patched(10, b"\x0c"), "damaged"),
        (patched(24, b"\0\0\0\xf0"), "times its own size"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(change, message):
    path = write_zip({"a/1": "first", "b/2": "second"})
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        zips.unpack(path)
    assert not files_in(Path("cache"))


def test_an_archive_over_a_limit_is_refused(monkeypatch):
    path, full = write_zip({"a": "12", "b": "34"}), shutil.disk_usage(".")._replace(free=9)
    for owner, name, value, message in [
        (shutil, "disk_usage", lambda path: full, "GiB free"),
        (zips, "MAX_BYTES", 3, "over the limit"),
        (zips, "MAX_MEMBERS", 1, "limit of 1 members"),
    ]:
        monkeypatch.setattr(owner, name, value)
        with pytest.raises(UserError, match=message):
            zips.unpack(path)


def test_the_unpacked_copy_is_reused_but_never_stale_or_partial(monkeypatch):
    path = write_zip({"a": "old", "b": "old"})
    folder, _ = zips.unpack(path)
    with monkeypatch.context() as patch:
        patch.setattr(zips, "_extract", None)
        assert zips.unpack(path)[0] == folder
    (folder / "a").unlink()
    assert files_in(zips.unpack(path)[0]) == {"a": b"old", "b": b"old"}

    (folder.parent / "partial").mkdir()
    (folder.parent / "partial/c").write_text("as a killed process leaves it")
    write_zip(new := {"a": b"new", "b": b"old"})
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: files_in(zips.unpack(path)[0]), range(4))) == [new] * 4
    assert len(files_in(Path("cache"))) == 2
