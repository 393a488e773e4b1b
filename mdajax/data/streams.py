"""Decoding in parallel and ahead of need, through Grain. Memory is flat in the number of images."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mdajax.console import progress_bar
from mdajax.cpu.process import usable_cores
from mdajax.data.crops import CropSpec, Size
from mdajax.data.dataset import EncodedImages, Examples
from mdajax.data.order import Order
from mdajax.data.workers import in_workers

_MAX_THREADS = 16  # Past this they only wait for the interpreter lock.
_MAX_CHUNK, _PHOTOS_A_PART = 256, 8


def in_parallel(load: Callable[[int], Any], indices: range, ahead: int = 64) -> Iterator[Any]:
    """`load(i)` for each index in order, with up to `ahead` of them prepared by threads."""
    import grain

    threads = min(usable_cores(), _MAX_THREADS)
    options = grain.ReadOptions(threads, prefetch_buffer_size=max(ahead, threads))
    loads = grain.MapDataset.range(indices.start, indices.stop).map(load)
    with contextlib.closing(iter(loads.to_iter_dataset(options))) as results:
        # Not `yield from`, which would close the iterator a second time.
        for result in results:  # noqa: UP028
            yield result


def with_progress(items: Iterator[Any], total: int, label: str) -> Iterator[Any]:
    """Shows a bar, if `items` take more than a moment."""
    return iter(progress_bar(items, label, total, leave=False, delay=1))


def in_chunks(work: Callable[[int], None], count: int, label: str) -> None:
    """Calls `work` for each index. A small image decodes faster than a thread can be handed it."""
    size = min(max(count // 128, 1), _MAX_CHUNK)

    def of_chunk(chunk: int) -> int:
        for index in range(count)[size * chunk :][:size]:
            work(index)
        return chunk

    chunks = range(-(-count // size))
    for _ in with_progress(in_parallel(of_chunk, chunks), len(chunks), label):
        pass


def training_crops(
    examples: Examples,
    crop: CropSpec,
    *,
    order: Order,
    share: Sequence[int] | np.ndarray,
    steps: range,
    workers: int = 0,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each step, [b, N, H, W, 3] crops and [b, N] labels of the `share` of its batch.

    An image is decoded once for all its views. Its crops follow from the seed, the step and its
    place in the whole batch, so they are the same on resuming, and with any hosts or `workers`.
    """
    parts = np.array_split(np.asarray(share), -(-len(share) // _PHOTOS_A_PART))

    def load(index: int) -> np.ndarray:
        step, part = divmod(index, len(parts))
        rows = order.view_rows(step)
        return np.array(
            [_crops(examples, crop, rows[i], f"{order.seed} {step} {i}") for i in parts[part]]
        )

    indices = range(steps.start * len(parts), steps.stop * len(parts))
    loaded = (
        in_workers(load, indices, workers)
        if workers
        else in_parallel(load, indices, 2 * len(parts))
    )
    with contextlib.closing(loaded):  # type: ignore[type-var]
        for step in steps:
            labels = examples.labels[order.view_rows(step)[np.asarray(share)]].astype(np.int32)
            yield np.concatenate([next(loaded) for _ in parts]), labels


def _crops(examples: Examples, crop: CropSpec, rows: np.ndarray, seed: str) -> list[np.ndarray]:
    def side_for_these_crops(size: Size) -> int:
        return crop.side_needed(size, random.Random(seed), len(rows))

    # A picture that is kept must also serve the crops of later epochs.
    is_kept = not isinstance(examples.images, EncodedImages) or examples.images.cache
    jpeg_side = None if is_kept or len(set(rows)) > 1 else side_for_these_crops
    pictures = {row: examples.picture(row, crop.min_side, jpeg_side) for row in set(rows)}
    draws = random.Random(seed)
    return [crop.random_crop(pictures[row], draws) for row in rows]


def centre_crops(examples: Examples, crop: CropSpec, rows: np.ndarray) -> Iterator[np.ndarray]:
    """For each row of the [batches, b] `rows`, those images framed for evaluation."""
    images, flat, crop = examples.images, rows.ravel(), crop.for_evaluation()
    if isinstance(images, np.ndarray) and (crop.size, crop.crop_share) == (images.shape[1:3], 1):
        yield from (images[batch] for batch in rows)
        return

    def load(index: int) -> np.ndarray:
        return crop.centre_crop(examples.picture(flat[index], crop.min_side))

    loaded = in_parallel(load, range(rows.size), ahead=2 * rows.shape[1])
    for batch in rows:
        yield np.array([next(loaded) for _ in batch])


def decode_all(examples: Examples, crop: CropSpec) -> Examples:
    """The examples with their images framed for evaluation, in one array."""
    if isinstance(examples.images, np.ndarray):
        return examples
    images = np.empty((len(examples), *crop.size, 3), np.uint8)

    def load(row: int) -> None:
        picture = examples.picture(row, crop.min_side)
        images[row] = crop.centre_crop(picture)

    in_chunks(load, len(examples), "Decoding")
    return Examples(images, examples.labels, examples.groups)
