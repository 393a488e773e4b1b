import numpy as np
import pytest

from mdajax.data.sources import load_dataset
from tests.support import ROOT


def test_the_shipped_subset_is_small_balanced_and_has_no_test_image_in_training():
    dataset = load_dataset("fashion_mini")
    assert np.bincount(dataset.train.labels).tolist() == [800] * 10
    assert np.bincount(dataset.splits["test"].labels).tolist() == [200] * 10
    assert not set(map(bytes, dataset.train.images)) & set(
        map(bytes, dataset.splits["test"].images)
    )
    assert dataset.train.images.mean() / 255 == pytest.approx(dataset.mean[0], abs=1e-3)
    assert (ROOT / "mdajax/data/fashion_mini/images.npz").stat().st_size < 5e6
