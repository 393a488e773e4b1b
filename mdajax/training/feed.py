"""Gets each step's batch onto the devices."""

from collections.abc import Iterator

from mdajax.data.dataset import Examples
from mdajax.data.order import shuffled_batches
from mdajax.training import devices
from mdajax.training.steps import Batch


def training_batches(
    examples: Examples, *, batch_size: int, num_views: int, seed: int, start: int
) -> Iterator[Batch]:
    """Batches from step `start` on. The images are copied to each device once and stay there."""
    images, labels = devices.replicate((examples.images, examples.labels))
    for rows in shuffled_batches(len(examples), batch_size, seed, start):
        yield Batch(images, labels, devices.shard(rows[:, None].repeat(num_views, axis=1)))
