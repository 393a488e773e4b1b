"""Remembering which files a model was trained on, in bounded space and without their pixels.

It is a Bloom filter. It never forgets a file, and mistakes about one other in 75,000 for one of
them, up to 131,072 files; past that, more.
"""

import numpy as np

_BYTES_A_FILE, _MAX_BYTES = 8, 2**20


def remember(digests: np.ndarray) -> bytes:
    """The filter for these 16-byte digests."""
    bits = np.zeros(8 * min(_BYTES_A_FILE * (len(digests) + 1024), _MAX_BYTES), bool)
    bits[_places(digests, len(bits))] = True
    return np.packbits(bits).tobytes()


def contains(remembered: bytes, digests: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(remembered, np.uint8))
    return bits[_places(digests, len(bits))].all(1)


def _places(digests: np.ndarray, count: int) -> np.ndarray:
    return np.frombuffer(digests.astype("S16").tobytes(), "<u4").reshape(-1, 4) % count
