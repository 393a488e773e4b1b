import io
import random
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mdajax.data import pictures
from mdajax.data.crops import CropSpec
from mdajax.data.depths import Extremes, value_ranges
from mdajax.data.pictures import MemoryBudget, PictureCache
from tests.support import ROOT


def decode(content, *options):
    return pictures.decode(io.BytesIO(content), *options)


def encoded(picture, file_format="PNG", **options):
    content = io.BytesIO()
    picture.save(content, file_format, **options)
    return content.getvalue()


def test_a_rotated_photo_comes_out_upright():
    picture, exif = Image.new("RGB", (40, 20)), Image.Exif()
    picture.paste("white", (0, 0, 20, 20))
    exif[0x0112] = 6
    upright = np.asarray(decode(encoded(picture, "JPEG", exif=exif)))
    assert upright.shape == (40, 20, 3)
    assert upright[:15].min() > 240
    assert upright[25:].max() < 15


@pytest.mark.parametrize(
    ("mode", "value", "file_format", "expected"),
    [
        ("L", 100, "PNG", (100, 100, 100)),
        ("I;16", 0x8000, "PNG", (128, 128, 128)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 128), "PNG", (127, 127, 127)),
        ("CMYK", (255, 0, 0, 0), "JPEG", (0, 255, 255)),
    ],
)
def test_every_mode_gives_the_right_rgb(mode, value, file_format, expected):
    picture = decode(encoded(Image.new(mode, (8, 8), value), file_format))
    np.testing.assert_allclose(picture.getpixel((4, 4)), expected, atol=1)


def test_unreadable_and_enormous_files_raise_value_error():
    whole = encoded(Image.effect_noise((64, 64), 50), "JPEG")
    with pytest.raises(ValueError, match="truncated"):
        decode(whole[:-500])
    with pytest.raises(ValueError, match="not an image"):
        decode(b"<html>")
    with pytest.raises(ValueError, match="179 million"):
        decode(b"P6 50000 50000 255\n")


def test_evaluation_takes_the_centre_of_the_short_side():
    picture = Image.new("RGB", (400, 160))
    picture.paste("white", (130, 10, 270, 150))
    crop = CropSpec((70, 70), crop_share=0.875).centre_crop(picture)
    assert crop[1:-1, 1:-1].min() > 250
    assert CropSpec((70, 70)).centre_crop(picture)[0].max() == 0


def test_a_picture_of_the_right_size_is_untouched():
    pixels = np.random.RandomState(0).randint(0, 256, (9, 14, 3), np.uint8)
    np.testing.assert_array_equal(CropSpec((9, 14)).centre_crop(Image.fromarray(pixels)), pixels)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 999))
def test_any_shape_of_picture_can_be_cropped(width, height, seed):
    framing, picture = CropSpec((16, 24), 0.875, 0.08), Image.new("RGB", (width, height), "red")
    for crop in framing.random_crop(picture, random.Random(seed)), framing.centre_crop(picture):
        np.testing.assert_array_equal(crop, np.broadcast_to([255, 0, 0], (16, 24, 3)))


def test_random_boxes_cover_the_usual_areas_and_aspects():
    x, y = np.meshgrid(range(256), range(256))
    ramps, draws = Image.fromarray(np.uint8(np.dstack([x, y, x]))), random.Random(0)
    crops = np.array([CropSpec((64, 64), 1, 0.08).random_crop(ramps, draws) for _ in range(300)])
    width, height, _ = np.ptp(crops, axis=(1, 2)).T / 252
    assert 0.07 < (width * height).min() < 0.11 < 0.9 < (width * height).max()
    assert 0.72 < (width / height).min() < 0.8 < 1.25 < (width / height).max() < 1.38


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
@given(st.lists(st.integers(10, 200), min_size=1, max_size=4), st.sampled_from([0, 10**6]))
def test_the_cache_never_changes_a_picture(file_format, sides, limit):
    file = io.BytesIO()
    Image.fromarray(np.random.RandomState(0).randint(0, 255, (201, 260, 3), "u1")).save(
        file, file_format
    )
    cache = PictureCache(limit)
    for side in sides:
        picture = cache.get("name", side) or decode(file.getvalue(), side)
        cache.keep("name", side, picture)
        np.testing.assert_array_equal(picture, decode(file.getvalue(), side))
        assert side <= picture.height <= 2 * side + 1


def test_a_phone_photo_in_heic_comes_out_upright():
    """The fixture is red above blue, 40 by 64, and stored on its side."""
    pixels = np.asarray(decode((ROOT / "tests/fixtures/turned.heic").read_bytes()))
    assert pixels.shape == (64, 40, 3)
    assert (pixels[5, 20].argmax(), pixels[-5, 20].argmax()) == (0, 2)


pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF")

NOISE = np.random.RandomState(0).randint(0, 256, (12, 20, 3), np.uint8)
TURNED = struct.pack(">HHHIHH", 2, 274, 3, 1, 6, 0)


def png_chunk(kind, content, checksum=None):
    checksum = zlib.crc32(kind + content) if checksum is None else checksum
    return len(content).to_bytes(4) + kind + content + checksum.to_bytes(4)


@pytest.mark.parametrize("file_format", ["PCX", "TGA", "SGI", "JPEG2000", "QOI", "DDS"])
def test_any_format_that_pillow_opens_is_read(file_format):
    np.testing.assert_array_equal(decode(encoded(Image.fromarray(NOISE), file_format)), NOISE)


@pytest.mark.parametrize("rest", [struct.pack(">HHI4sI", 282, 2, 3, b"72", 0), b"\xff" * 5])
def test_odd_exif_costs_neither_the_picture_nor_its_orientation(rest):
    exif = b"Exif\0\0MM\0*\0\0\0\x08" + TURNED + rest
    assert decode(encoded(Image.fromarray(NOISE), "JPEG", exif=exif)).size == (12, 20)


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"iCCP", b"big\0\0" + zlib.compress(bytes(3_000_000))),
        png_chunk(b"zTXt", b"big\0\0" + zlib.compress(bytes(3_000_000))),
        png_chunk(b"tEXt", b"a\0b", checksum=1),
        png_chunk(b"pHYs", b"1"),
    ],
    ids=["profile", "text", "checksum", "short"],
)
def test_no_chunk_of_metadata_costs_a_png(chunk):
    file, exif = encoded(Image.fromarray(NOISE)), b"MM\0*\0\0\0\x08" + TURNED
    picture = decode(file[:33] + chunk + png_chunk(b"eXIf", exif) + file[33:])
    np.testing.assert_array_equal(picture, np.rot90(NOISE, -1))


def test_no_segment_of_metadata_costs_a_jpeg():
    file = encoded(Image.fromarray(NOISE), "JPEG")
    np.testing.assert_array_equal(decode(file[:2] + b"\xff\xe0\0\6JFIF" + file[2:]), decode(file))


@pytest.mark.parametrize(
    ("white", "dtype"), [(1, "f4"), (255, "f4"), (1023, "u2"), (4095, "i4"), (16383, "u2")]
)
def test_deep_grey_looks_as_its_8_bit_copy(white, dtype):
    file = encoded(Image.fromarray((NOISE[..., 0] / 255 * white).astype(dtype)), "TIFF")
    np.testing.assert_allclose(np.int32(decode(file))[..., 1], NOISE[..., 0], atol=1)


def test_twelve_bit_colour_keeps_its_levels():
    rows = b"".join(b"\0" + row.tobytes() for row in (NOISE / 255 * 4095).astype(">u2"))
    header = png_chunk(b"IHDR", struct.pack(">IIBB3x", 20, 12, 16, 2))
    file = b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(rows))
    np.testing.assert_allclose(np.int32(decode(file + png_chunk(b"IEND", b""))), NOISE, atol=1)


@pytest.mark.parametrize(
    ("extremes", "expected"),
    [
        ([(0, 900), (10, 3000)], (0, 4095)),
        ([(0, 4000)] * 30 + [(0, 65535)], (0, 4095)),
        ([(-1000, 400), (-900, 2000)], (-1000, 2000)),
        ([(29000, 30000)], (29000, 30000)),
        ([(0, 1.02)], (0, 1.02)),
        ([(0, 0)], (0, 1)),
    ],
)
def test_the_range_suits_the_whole_set(extremes, expected):
    assert value_ranges(Extremes("float", *pair) for pair in extremes) == {"float": expected}


def test_threads_stay_within_the_memory_budget_and_a_giant_goes_alone():
    budget, held, seen = MemoryBudget(10), [], []

    def work(size):
        with budget.reserve(size):
            held.append(size)
            seen.append(list(held))
            time.sleep(0.002)
            held.remove(size)

    list(ThreadPoolExecutor(8).map(work, [4, 4, 4, 25] * 6))
    assert len(seen) == 24
    assert all(sum(sizes) <= 10 or sizes == [25] for sizes in seen)


@pytest.mark.parametrize(("marker", "white"), [(-9999, 1), (65535, 4095)])
def test_a_hot_pixel_or_a_gap_does_not_set_the_range(marker, white):
    values = np.float32(NOISE[..., 0]) / 255 * white
    values[0, 0] = marker
    picture = decode(encoded(Image.fromarray(values), "TIFF"))
    np.testing.assert_allclose(np.int32(picture)[1:, :, 0], NOISE[1:, :, 0], atol=1)


def test_a_file_far_beyond_the_sets_range_is_scaled_by_its_own():
    file = encoded(Image.fromarray(NOISE[..., 0] * np.uint16(257)), "TIFF")
    picture = decode(file, None, {"integer": (0, 4095)})
    np.testing.assert_array_equal(np.asarray(picture)[..., 0], NOISE[..., 0])
