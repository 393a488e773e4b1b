"""Gets each step's batch onto the devices. Each gets all of it, to draw the same views."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Examples
from mdajax.data.order import Order
from mdajax.data.streams import decode_all, training_crops
from mdajax.training import devices
from mdajax.training.steps import Batch

MAX_RESIDENT_BYTES = 2**31


def training_batches(
    examples: Examples, crop: CropSpec, order: Order, steps: range, copies: int
) -> Iterator[Batch]:
    """The batch of each of `steps`, on `copies` of this host's devices.

    A small-image set is copied to each accelerator once and stays there. Others are streamed.
    """
    for step, (images, labels, rows) in zip(
        steps, _pools(examples, crop, order, steps, copies), strict=True
    ):
        flips = order.view_flips(step) if order.alternate_flip else None
        yield Batch(images, labels, *devices.replicate((rows, flips), copies))


def _pools(
    examples: Examples, crop: CropSpec, order: Order, steps: range, copies: int
) -> Iterator[tuple[Any, ...]]:
    """For each step, images and labels on the devices, and the rows of them that it takes."""
    size, views = order.batch_size, len(order.sources)
    in_order = np.arange(size * views, dtype=np.int32).reshape(size, views)
    if len(examples) * np.prod(crop.size) * 3 > MAX_RESIDENT_BYTES or crop != CropSpec(crop.size):
        crops = training_crops(
            examples, crop, order=order, share=devices.host_rows(size), steps=steps
        )
        flat = ([x.reshape(-1, *x.shape[2:]) for x in own] for own in crops)
        return ((*devices.gather_batch(own, copies), in_order) for own in flat)
    whole = decode_all(examples, crop)
    pool = np.asarray(whole.images), whole.labels
    if devices.platform() == "cpu":  # Its devices would each hold a copy in the same memory.
        chosen = ([array[order.view_rows(step).ravel()] for array in pool] for step in steps)
        return ((*devices.replicate(own, copies), in_order) for own in chosen)
    resident = devices.replicate(pool, copies)
    return ((*resident, order.view_rows(step)) for step in steps)
