"""Gets each step's batch onto the devices."""

from collections.abc import Iterator

import numpy as np

from mdajax.data.dataset import Examples
from mdajax.data.order import batch_rows
from mdajax.data.pictures import Framing
from mdajax.data.streams import decode_all, training_crops
from mdajax.training import devices
from mdajax.training.steps import Batch

MAX_RESIDENT_BYTES = 2**31


def training_batches(
    examples: Examples,
    framing: Framing,
    *,
    batch_size: int,
    num_views: int,
    seed: int,
    steps: range,
) -> Iterator[Batch]:
    """This host's share of the batch of each of `steps`.

    A small-image set is copied to each device once and stays there. Anything else is streamed.
    """
    share = devices.host_share(batch_size)
    fits = len(examples) * np.prod(framing.size) * 3 <= MAX_RESIDENT_BYTES
    if fits and framing == Framing(framing.size):
        images, labels = devices.replicate((decode_all(examples, framing).images, examples.labels))
        for step in steps:
            rows = batch_rows(len(examples), batch_size, seed, step)[share.start : share.stop]
            yield Batch(images, labels, devices.shard(rows[:, None].repeat(num_views, axis=1)))
        return
    own_rows = np.arange(batch_size // devices.count() * num_views, dtype=np.int32)
    rows = devices.replicate(own_rows.reshape(-1, num_views))
    for crops, classes in training_crops(
        examples,
        framing,
        batch_size=batch_size,
        share=share,
        num_views=num_views,
        seed=seed,
        steps=steps,
    ):
        images, labels = devices.shard(
            (crops.reshape(-1, *crops.shape[2:]), classes.repeat(num_views))
        )
        yield Batch(images, labels, rows)
