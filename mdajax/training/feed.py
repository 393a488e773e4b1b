"""Gets each step's batch onto the devices. Each gets all of it, to draw the same views."""

import math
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


def fits_whole(examples: Examples, crop: CropSpec) -> bool:
    """Whether these are small images, and few enough to be decoded once and kept."""
    is_small = crop == CropSpec(crop.size)
    return is_small and len(examples) * math.prod(crop.size) * 3 <= MAX_RESIDENT_BYTES


def training_batches(
    examples: Examples,
    crop: CropSpec,
    order: Order,
    steps: range,
    copies: int,
    resident: bool = False,
    workers: int = 0,
) -> Iterator[Batch]:
    """The batch of each of `steps`, on `copies` of this host's devices.

    With `resident`, a set that `fits_whole` is copied to each once, and only the rows travel.
    Any other is decoded by that many worker processes, or by threads.
    """
    pools = _pools(examples, crop, order, steps, copies, resident, workers)
    for step, (images, labels, rows) in zip(steps, pools, strict=True):
        flips = order.view_flips(step)[None].repeat(copies, 0) if order.alternate_flip else None
        yield Batch(images, labels, rows[None].repeat(copies, 0), flips)


def _pools(
    examples: Examples,
    crop: CropSpec,
    order: Order,
    steps: range,
    copies: int,
    resident: bool,
    workers: int,
) -> Iterator[tuple[Any, ...]]:
    """For each step, images and labels on the devices, and the rows of them that it takes."""
    size, views = order.batch_size, len(order.sources)
    in_order = np.arange(size * views, dtype=np.int32).reshape(size, views)
    if not fits_whole(examples, crop):
        crops = training_crops(
            examples, crop, order=order, share=devices.host_rows(size), steps=steps, workers=workers
        )
        flat = ([x.reshape(-1, *x.shape[2:]) for x in own] for own in crops)
        return ((*devices.gather_batch(own, copies), in_order) for own in flat)
    whole = decode_all(examples, crop)
    pool = np.asarray(whole.images), whole.labels
    if not resident:
        chosen = ([array[order.view_rows(step).ravel()] for array in pool] for step in steps)
        return ((*devices.replicate(own, copies), in_order) for own in chosen)
    placed = devices.replicate(pool, copies)
    return ((*placed, order.view_rows(step)) for step in steps)
