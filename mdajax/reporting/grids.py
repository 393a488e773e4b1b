"""Pictures of batches."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps, PngImagePlugin

_GAP, _MIN_CELL, _MAX_CELL, _CAPTIONED_CELL, _FONT_SIZE = 2, 96, 256, 160, 15


def labelled_grid(images: np.ndarray, row_names: Sequence[str]) -> bytes:
    """[rows, columns, H, W, 3] images in [0, 1] as one PNG, with a name before each row."""
    rows, columns, height, width, _ = images.shape
    side, font = max(height, width), ImageFont.load_default(_FONT_SIZE)
    zoom = max(1, _MIN_CELL // side) if side <= _MAX_CELL else _MAX_CELL / side
    cell = max(1, round(zoom * width)), max(1, round(zoom * height))
    resampling = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BICUBIC
    margin = round(max(map(font.getlength, row_names))) + 16
    across, down = cell[0] + _GAP, cell[1] + _GAP
    sheet = Image.new("RGB", (margin + columns * across, rows * down), "white")
    for row, name in enumerate(row_names):
        ImageDraw.Draw(sheet).text((margin - 8, (row + 0.5) * down), name, "black", font, "rm")
        for column, image in enumerate(np.round(255 * images[row].clip(0, 1)).astype(np.uint8)):
            corner = margin + column * across, row * down
            sheet.paste(Image.fromarray(image).resize(cell, resampling), corner)
    return png_of("preview", sheet)


def captioned_row(pictures: Sequence[Image.Image], captions: Sequence[str]) -> Image.Image:
    """Pictures side by side, each above up to two lines of text."""
    font, across = ImageFont.load_default(_FONT_SIZE), _CAPTIONED_CELL + 3 * _GAP
    sheet = Image.new("RGB", (len(pictures) * across, across + 3 * _FONT_SIZE), "white")
    for column, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        cell = ImageOps.pad(picture.convert("RGB"), (_CAPTIONED_CELL,) * 2, color="white")
        sheet.paste(cell, (column * across, 0))
        ImageDraw.Draw(sheet).text((column * across, across), caption, "black", font)
    return sheet


def png_of(command: str, picture: Image.Image) -> bytes:
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", f"mdajax {command}")
    return encode(picture, "PNG", pnginfo=text)


def is_png_of(command: str, content: bytes) -> bool:
    """By the name that each command leaves in its pictures."""
    return (
        content.startswith(b"\x89PNG") and f"Software\0mdajax {command}".encode() in content[:256]
    )


def encode(picture: Image.Image, file_format: str, **options: object) -> bytes:
    """The picture as a file's content."""
    content = io.BytesIO()
    picture.save(content, file_format, quality=90, **options)
    return content.getvalue()
