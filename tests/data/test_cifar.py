import dataclasses
import hashlib
import http.server
import os
import pickle
import shutil
import struct
import tarfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from mdajax import UserError
from mdajax.data.cifar import CIFAR10, CIFAR100, load_cifar
from tests.support import coloured_images, folder_state, write_cifar


def python2_pickle(entries):
    """The opcodes that Python 2 and its NumPy wrote for the official files."""

    def text(value):
        return b"T" + struct.pack("<i", len(value)) + value

    def encode(value):
        if isinstance(value, str):
            return text(value.encode())
        if isinstance(value, int):
            return b"J" + struct.pack("<i", value)
        if isinstance(value, list):
            return b"](" + b"".join(map(encode, value)) + b"e"
        return (
            b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01"
            + b"".join(map(encode, value.shape))
            + b"\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
            + b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
            + text(value.tobytes())
            + b"tb"
        )

    return b"\x80\x02}(" + b"".join(encode(k) + encode(v) for k, v in entries.items()) + b"u."


def convert_to_python(binary, cifar, dumps=python2_pickle):
    folder = binary.with_name(cifar.python.folder)
    folder.mkdir()
    for old, new in zip(cifar.binary.files[:-1], cifar.python.files[:-1], strict=True):
        records = np.fromfile(binary / old, np.uint8).reshape(-1, 3072 + cifar.label_bytes)
        labels = records[:, cifar.label_bytes - 1].tolist()
        entries = {"data": records[:, -3072:].copy(), f"{cifar.key_prefix}labels": labels}
        (folder / new).write_bytes(dumps(entries))
    names = [f"class {i}" for i in range(cifar.num_classes)]
    (folder / cifar.python.names).write_bytes(dumps({f"{cifar.key_prefix}label_names": names}))
    shutil.rmtree(binary)
    return folder


def pack(folder, name):
    with tarfile.open(folder.with_name(name), "w:gz") as archive:
        archive.add(folder, folder.name)
    shutil.rmtree(folder)
    return folder.with_name(name)


def cut(path, count):
    path.write_bytes(path.read_bytes()[:-count])


@pytest.mark.parametrize("cifar", [CIFAR10, CIFAR100], ids=["10", "100"])
@pytest.mark.parametrize("packed", [False, True], ids=["folder", "archive"])
@pytest.mark.parametrize("version", ["binary", "python"])
def test_every_form_gives_the_same_images_and_is_left_as_it_was(tmp_path, cifar, packed, version):
    source = write_cifar(tmp_path, cifar)
    fingerprint = load_cifar(cifar, source).fingerprint
    source = convert_to_python(source, cifar) if version == "python" else source
    source = pack(source, getattr(cifar, version).archive) if packed else source
    before = folder_state(tmp_path)
    for path in source, tmp_path:
        dataset = load_cifar(cifar, path)
        images, labels = coloured_images(20, cifar.num_classes, seed=0)
        np.testing.assert_array_equal(dataset.train.images[:20], images)
        np.testing.assert_array_equal(dataset.train.labels[:20], labels)
        assert (len(dataset.train), len(dataset.splits["test"])) == (
            20 * len(cifar.binary.train),
            103,
        )
        assert (dataset.class_names[3], dataset.fingerprint) == ("class 3", fingerprint)
    assert folder_state(tmp_path) == before


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_files_pickled_again_by_python_3_load_too(tmp_path, protocol):
    binary = write_cifar(tmp_path)
    expected = load_cifar(CIFAR10, binary).fingerprint
    folder = convert_to_python(binary, CIFAR10, partial(pickle.dumps, protocol=protocol))
    assert load_cifar(CIFAR10, folder).fingerprint == expected


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = convert_to_python(write_cifar(tmp_path), CIFAR10)
    (folder / "test_batch").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(UserError, match=r"test_batch.*would run"):
        load_cifar(CIFAR10, folder)
    assert not (tmp_path / "ran").exists()


def test_class_names_saved_on_windows_read_the_same(tmp_path):
    names = write_cifar(tmp_path) / CIFAR10.binary.names
    expected = load_cifar(CIFAR10, tmp_path).class_names
    names.write_text(names.read_text().replace("\n", " \r\n"), "utf-8-sig")
    assert load_cifar(CIFAR10, tmp_path).class_names == expected


def set_first_label(folder, label):
    with (folder / "data_batch_1.bin").open("r+b") as file:
        file.write(bytes([label]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "data_batch_3.bin").unlink(), "has no data_batch_3.bin"),
        (lambda folder: cut(folder / "test_batch.bin", 100), "test_batch.bin is damaged or cut"),
        (lambda folder: (folder / "test_batch.bin").write_bytes(b""), "test_batch.bin is damaged"),
        (lambda folder: cut(folder / "batches.meta.txt", 30), "names 7 classes"),
        (lambda folder: set_first_label(folder, 10), "label 10"),
        (lambda folder: cut(pack(folder, CIFAR10.binary.archive), 5000), "tar.gz is damaged"),
        (lambda folder: cut(pack(folder, CIFAR10.binary.archive), 4), "tar.gz is damaged"),
        (lambda folder: cut(convert_to_python(folder, CIFAR10) / "data_batch_2", 9), "batch_2 is"),
        (lambda folder: os.truncate(folder / "test_batch.bin", 2**32), "over 2 GiB"),
        (shutil.rmtree, "Found no CIFAR-10"),
    ],
)
def test_bad_files_are_named(tmp_path, damage, message):
    damage(write_cifar(tmp_path))
    with pytest.raises(UserError, match=message):
        load_cifar(CIFAR10, tmp_path)


def test_a_file_cut_off_between_records_is_noticed_beside_a_whole_one(tmp_path):
    write_cifar(tmp_path, CIFAR100, test_count=10_000)
    with pytest.raises(UserError, match=r"train\.bin is damaged or cut off \(20 of 50,000"):
        load_cifar(CIFAR100, tmp_path)


class Handler(http.server.SimpleHTTPRequestHandler):
    """Honours a range, and drops the connection after `most` bytes."""

    most, starts = None, ()

    def do_GET(self):
        if not (path := Path(self.translate_path(self.path))).exists():
            return self.send_error(404)
        start, content = int(self.headers.get("Range", "bytes=0-")[6:-1]), path.read_bytes()
        Handler.starts += (start,)
        self.send_response(206 if start else 200)
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start:][: self.most])


@pytest.fixture
def served(tmp_path, monkeypatch):
    """CIFAR-10 on a loopback server, its archive there, and an empty cache."""
    archive = pack(write_cifar(tmp_path / "site"), CIFAR10.binary.archive)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "cache").mkdir()
    handler = partial(Handler, directory=archive.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
        site = f"http://127.0.0.1:{server.server_port}/"
        yield dataclasses.replace(CIFAR10, site=site, checksum=checksum), archive
        server.shutdown()


def test_a_download_shows_progress_and_happens_once(served, capsys):
    cifar, archive = served
    assert len(load_cifar(cifar, None).train) == 100
    assert "100%" in capsys.readouterr().err
    archive.unlink()
    assert len(load_cifar(cifar, None).train) == 100


@pytest.mark.parametrize(
    ("damage", "cause"), [(partial(cut, count=9), "checksum"), (os.remove, "HTTP")]
)
def test_a_failed_download_says_what_to_do_and_can_be_retried(served, damage, cause):
    cifar, archive = served
    content = archive.read_bytes()
    damage(archive)
    with pytest.raises(UserError, match=rf"{cause}.*data\.dir"):
        load_cifar(cifar, None)
    archive.write_bytes(content)
    assert len(load_cifar(cifar, None).splits["test"]) == 103


def test_a_download_goes_on_from_an_earlier_runs_and_after_a_break(served, tmp_path, monkeypatch):
    cifar, archive = served
    third = archive.stat().st_size // 3 + 1
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", third)
    monkeypatch.setattr(Handler, "most", third)
    monkeypatch.setattr(Handler, "starts", ())
    monkeypatch.setenv("MDAJAX_DOWNLOADS", str(tmp_path))
    (tmp_path / f"{cifar.binary.folder}.partial").write_bytes(archive.read_bytes()[:third])
    assert len(load_cifar(cifar, None).train) == 100
    assert Handler.starts == (third, 2 * third)
