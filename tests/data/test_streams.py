import dataclasses
import time

import numpy as np
import pytest

from mdajax import UserError
from mdajax.data.crops import CropSpec
from mdajax.data.imagenet import list_classes, unread_files
from mdajax.data.order import Order
from mdajax.data.streams import training_crops
from tests.support import run_python, write_photos


@pytest.fixture
def photos(tmp_path):
    classes = list_classes(write_photos(tmp_path, {"0red": 6, "1green": 6, "2blue": 5}))
    return unread_files(classes, [name for name, _ in classes])


def stream(photos, share=range(4), steps=range(9), sources=(0, 0), workers=0):
    options = {"order": Order(photos.labels, 4, 0, sources), "share": share, "steps": steps}
    return training_crops(photos, CropSpec((16, 16), 0.875, 0.08), **options, workers=workers)


def stacked(batches):
    return [np.stack(arrays) for arrays in zip(*batches, strict=True)]


@pytest.mark.parametrize("sources", [(0, 0), (0, 1)])
def test_each_view_has_its_own_crop_of_the_labelled_image(photos, sources):
    crops, labels = stacked(stream(photos, sources=sources))
    assert np.all(labels[..., 0] == labels[..., 1]) == (sources == (0, 0))
    assert crops.shape == (9, 4, 2, 16, 16, 3)
    assert np.all(crops.mean((3, 4)).argmax(-1) == labels)
    assert len(set(map(bytes, crops.reshape(72, -1)))) == 72


def test_resuming_and_sharing_among_hosts_change_no_pixel(photos):
    whole, _ = stacked(stream(photos))
    part, _ = stacked(stream(photos, share=range(2, 4), steps=range(3, 9)))
    np.testing.assert_array_equal(part, whole[3:, 2:])


@pytest.mark.slow
def test_nor_do_worker_processes(photos, tmp_path):
    whole, _ = stacked(stream(photos))
    part, _ = stacked(stream(photos, steps=range(3, 9), workers=2))
    np.testing.assert_array_equal(part, whole[3:])
    (tmp_path / "1green/1green_2.JPEG").write_text("")
    with pytest.raises(UserError, match=r"^[^\n]*1green_2\.JPEG is damaged[^\n]*$"):
        list(stream(photos, workers=1))


@pytest.mark.slow
def test_workers_leave_no_shared_memory():
    script = """if True:
        import gc, numpy
        from mdajax.data.workers import in_workers
        gc.disable()
        print(sum(map(len, in_workers(lambda i: numpy.zeros(2**18), range(4), 2))))
    """
    outcome = run_python("-c", script)
    assert (outcome.stdout, outcome.stderr) == (f"{2**20}\n", "")


def test_reading_stays_a_bounded_way_ahead(photos):
    reads, images = [], photos.images
    counted = dataclasses.replace(images, open=lambda place: reads.append(1) or images.open(place))
    batches = stream(dataclasses.replace(photos, images=counted), steps=range(10**6))
    next(batches)
    time.sleep(0.3)
    assert 4 < len(reads) <= 4 + 16


def test_a_file_that_cannot_be_decoded_is_named(photos, tmp_path):
    (tmp_path / "1green/1green_2.JPEG").write_text("")
    with pytest.raises(UserError, match=r"1green_2\.JPEG is damaged") as caught:
        list(stream(photos))
    assert "\n" not in str(caught.value)
