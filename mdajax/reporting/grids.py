"""Pictures of batches."""

import io

import numpy as np
from PIL import Image

_GAP, _MIN_CELL = 2, 64


def grid_png(images: np.ndarray) -> bytes:
    """[rows, columns, H, W, 3] images in [0, 1] as one picture, small ones enlarged."""
    zoom = max(1, _MIN_CELL // max(images.shape[2:4]))
    cells = np.round(255 * images.clip(0, 1)).astype(np.uint8).repeat(zoom, 2).repeat(zoom, 3)
    cells = np.pad(cells, [(0, 0), (0, 0), (0, _GAP), (0, _GAP), (0, 0)], constant_values=255)
    content = io.BytesIO()
    Image.fromarray(np.hstack(list(np.hstack(list(cells))))).save(content, "PNG")
    return content.getvalue()
