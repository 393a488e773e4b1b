"""Gets each step's batch onto the devices."""

import itertools
from collections.abc import Iterator

import numpy as np

from mdajax import lanes
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Examples
from mdajax.data.order import Order
from mdajax.data.streams import decode_all, training_crops
from mdajax.training import devices
from mdajax.training.steps import Batch

MAX_RESIDENT_BYTES = 2**31


def training_batches(
    examples: Examples, framing: CropSpec, order: Order, steps: range
) -> Iterator[Batch]:
    """This host's share of the batch of each of `steps`.

    A small-image set is copied to each device once and stays there. Anything else is streamed.
    """
    share = devices.host_share(order.batch_size)
    fits = len(examples) * np.prod(framing.size) * 3 <= MAX_RESIDENT_BYTES
    if fits and framing == CropSpec(framing.size):
        whole = decode_all(examples, framing)
        rows = (order.view_rows(step)[share] for step in steps)
        if lanes.count() == 1:  # Lanes would each hold a copy.
            images, labels = devices.replicate((whole.images, whole.labels))
            return (Batch(images, labels, devices.shard(own)) for own in rows)
        return (_sent(np.asarray(whole.images)[own], whole.labels[own]) for own in rows)
    crops = training_crops(examples, framing, order=order, share=share, steps=steps)
    return itertools.starmap(_sent, crops)


def _sent(images: np.ndarray, labels: np.ndarray) -> Batch:
    """From this host's [b, N, H, W, 3] images and [b, N] labels."""
    per_device = labels.size * devices.host_count() // devices.count()
    rows = np.arange(labels.size, dtype=np.int32).reshape(labels.shape) % per_device
    return Batch(*devices.deal((images.reshape(-1, *images.shape[2:]), labels.ravel(), rows)))
