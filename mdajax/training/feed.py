"""Gets each step's batch onto the devices. Each gets all of it, to draw the same views."""

from collections.abc import Iterator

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
    size, views = order.batch_size, len(order.sources)
    in_order = np.arange(size * views, dtype=np.int32).reshape(size, views)
    fits = len(examples) * np.prod(crop.size) * 3 <= MAX_RESIDENT_BYTES
    if fits and crop == CropSpec(crop.size):
        whole = decode_all(examples, crop)
        pool = np.asarray(whole.images), whole.labels
        if devices.platform() != "cpu":
            resident = devices.replicate(pool, copies)
            rows = (devices.replicate(order.view_rows(step), copies) for step in steps)
            return (Batch._make([*resident, own]) for own in rows)
        # A CPU's devices would each hold a copy in the same memory.
        pools = ([array[order.view_rows(step).ravel()] for array in pool] for step in steps)
        return (Batch(*devices.replicate((*own, in_order), copies)) for own in pools)
    crops = training_crops(examples, crop, order=order, share=devices.host_rows(size), steps=steps)
    flat = ([x.reshape(-1, *x.shape[2:]) for x in own] for own in crops)
    placed = devices.replicate(in_order, copies)
    return (Batch._make([*devices.gather_batch(own, copies), placed]) for own in flat)
