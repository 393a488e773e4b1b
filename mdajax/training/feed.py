"""Gets each step's batch onto the devices."""

from collections.abc import Iterator, Sequence

import numpy as np

from mdajax.data.dataset import Examples
from mdajax.data.order import view_rows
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
    sources: Sequence[int],
    seed: int,
    steps: range,
) -> Iterator[Batch]:
    """This host's share of the batch of each of `steps`, with `sources` as in `view_rows`.

    A small-image set is copied to each device once and stays there. Anything else is streamed.
    """
    share = devices.host_share(batch_size)
    fits = len(examples) * np.prod(framing.size) * 3 <= MAX_RESIDENT_BYTES
    if fits and framing == Framing(framing.size):
        images, labels = devices.replicate((decode_all(examples, framing).images, examples.labels))
        for step in steps:
            rows = view_rows(len(examples), batch_size, seed, step, sources)
            yield Batch(images, labels, devices.shard(rows[share.start : share.stop]))
        return
    own_rows = np.arange(batch_size // devices.count() * len(sources), dtype=np.int32)
    rows = devices.replicate(own_rows.reshape(-1, len(sources)))
    for crops, classes in training_crops(
        examples,
        framing,
        batch_size=batch_size,
        share=share,
        sources=sources,
        seed=seed,
        steps=steps,
    ):
        images, labels = devices.shard((crops.reshape(-1, *crops.shape[2:]), classes.ravel()))
        yield Batch(images, labels, rows)
