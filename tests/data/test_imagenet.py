import shutil

import numpy as np
import pytest
from PIL import Image

from mdajax import UserError
from mdajax.data.crops import CropSpec
from mdajax.data.imagenet import load_imagenet, load_tiny_imagenet
from mdajax.data.streams import decode_all
from tests.support import write_photos

WNIDS = "n03", "n01", "n02"


@pytest.fixture
def tiny(tmp_path):
    """Each image's grey level is 60 times its class's number."""
    root, lines = tmp_path / "tiny-imagenet-200", []
    (root / "val/images").mkdir(parents=True)
    for i, wnid in enumerate(WNIDS * 2):
        picture = Image.new("L", (64, 64), 60 * int(wnid[1:]))
        (root / "train" / wnid / "images").mkdir(parents=True, exist_ok=True)
        (root / "train" / wnid / f"{wnid}_boxes.txt").write_text("0 0 63 63")
        picture.save(root / "train" / wnid / f"images/{wnid}_{i}.JPEG")
        picture.save(root / f"val/images/val_{i}.JPEG")
        lines.append(f"val_{i}.JPEG\t{wnid}\t0\t0\t63\t63\n")
    (root / "val/val_annotations.txt").write_text("".join(lines))
    (root / "wnids.txt").write_text("\n".join(WNIDS))
    return root


def test_tiny_imagenets_test_labels_come_from_its_annotations(tiny):
    dataset = load_tiny_imagenet(tiny.parent)
    assert (dataset.class_names, list(dataset.splits)) == (("n01", "n02", "n03"), ["train", "test"])
    for examples in dataset.splits.values():
        images = decode_all(examples, CropSpec(dataset.size)).images
        assert images.shape == (6, 64, 64, 3)
        np.testing.assert_allclose(images.mean((1, 2, 3)), 60 * (examples.labels + 1), atol=1)


def test_tiny_imagenet_reads_the_same_once_val_is_sorted_into_folders(tiny):
    expected = load_tiny_imagenet(tiny).fingerprint
    for i, wnid in enumerate(WNIDS * 2):
        (tiny / "val" / wnid).mkdir(exist_ok=True)
        shutil.move(tiny / f"val/images/val_{i}.JPEG", tiny / "val" / wnid)
    assert load_tiny_imagenet(tiny).fingerprint == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "val/val_annotations.txt").unlink(), "no val/val_annotations"),
        (lambda root: (root / "val/images/val_2.JPEG").unlink(), "missing file, val_2"),
        (lambda root: (root / "val/val_annotations.txt").write_text("val_0.JPEG"), "2 fields"),
        (lambda root: (root / "wnids.txt").write_text("n01\nn02"), "'n03'"),
        (lambda root: shutil.rmtree(root / "train/n02"), "no images of n02"),
    ],
)
def test_a_bad_tiny_imagenet_is_explained(tiny, damage, message):
    damage(tiny)
    with pytest.raises(UserError, match=message):
        load_tiny_imagenet(tiny)


def test_imagenets_val_is_test_data_and_must_be_in_class_folders(tmp_path):
    for split in "train", "val":
        write_photos(tmp_path / "imagenet" / split, dict.fromkeys(WNIDS, 2))
    assert list(load_imagenet(tmp_path).splits) == ["train", "test"]
    for path in list(tmp_path.glob("imagenet/val/*/*")):
        shutil.move(path, tmp_path / "imagenet/val")
    with pytest.raises(UserError, match="val has no class folders"):
        load_imagenet(tmp_path)
