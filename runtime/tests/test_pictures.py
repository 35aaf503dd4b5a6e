"""Pictures as people and cameras give them."""

import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgebuild_runtime.errors import ImageError, ImageTooLargeError
from edgebuild_runtime.pictures import FILE_LIMIT, Reader
from tests.support.pictures import PICTURES, RED, save_picture


def read(source, size=None):
    reader = Reader(source, name="It")
    image = reader.decode(size or reader.size)
    assert (image.mode, image.size) == ("RGB", size or reader.size)
    return image


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 128)])
def test_what_is_drawn_on_a_transparent_ground_stays_visible(ink, ground):
    logo = Image.new("LA", (20, 20), (ink, 0))
    logo.putpixel((1, 1), (ink, 255))
    assert [read(logo).getpixel(place) for place in ((1, 1), (0, 0))] == [(ink,) * 3, (ground,) * 3]


@pytest.mark.parametrize("name", PICTURES)
def test_each_kind_of_file_keeps_its_colour(tmp_path, name):
    assert read(save_picture(tmp_path, name)).getpixel((1, 1)) == pytest.approx(PICTURES[name].rgb, abs=6)


def test_every_kind_of_source_gives_the_same_picture(tmp_path):
    path = save_picture(tmp_path, "scan.tiff")
    bgra = np.full((64, 96, 4), (*RED[::-1], 0), np.uint8)
    encoded = np.frombuffer(path.read_bytes(), np.uint8)
    sources = [str(path), path.read_bytes(), Image.open(path), bgra[:, :, 2::-1], encoded, encoded.reshape(-1, 1)]
    assert {read(source).tobytes() for source in sources} == {bytes(RED) * 64 * 96}


@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 1), (4, 4, 3)])
@pytest.mark.parametrize(
    ("level", "dtype", "expected"),
    [
        (3, "u2", 0),
        (4000, "u2", 15),
        (4200, ">u2", 16),
        (0.05, "f4", 13),
        (1.01, "f8", 255),
        (1, "u1", 1),
        (1, "?", 255),
    ],
)
def test_a_frame_is_read_on_the_scale_of_its_type(shape, level, dtype, expected):
    assert read(np.full(shape, level, dtype)).getpixel((0, 0)) == (expected,) * 3


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (np.zeros((8, 8, 4), np.uint8), "2::-1"),
        (np.zeros((3, 8, 8), np.uint8), "height, width, 3"),
        (np.zeros((8, 8), np.int32), "uint8, uint16"),
        (np.full((8, 8), 200.0), "from 0 to 1"),
        (np.full((8, 8), np.nan), "from 0 to 1"),
        (Image.new("I", (8, 8)), "8 or 16 bits"),
        (np.zeros((0, 0, 3), np.uint8), "no pixels"),
        (b"<html>", "none of the formats"),
        ("absent.png", "No such file"),
        (None, "NoneType"),
    ],
    ids=range(10),
)
def test_what_would_be_a_guess_is_refused(source, advice):
    with pytest.raises(ImageError, match=advice):
        read(source)


@pytest.mark.parametrize("kind", ["GIF", "TIFF"])
def test_no_frame_of_a_file_is_dropped(kind):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(file, kind, save_all=True, append_images=[Image.new("RGB", (8, 8), "blue")])
    with pytest.raises(ImageError, match="several frames"):
        read(file.getvalue())


@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize("name", ["photo.jpg", "photo.heic", "photo.png", "photo.tiff"])
def test_a_photo_is_turned_upright(tmp_path, name, opened):
    image, exif = Image.new("RGB", (128, 64), "blue"), Image.Exif()
    image.paste("red", (0, 0, 64, 64))
    exif[0x0112] = 6  # turn clockwise, so the left half comes out on top
    image.save(tmp_path / name, exif=exif.tobytes())
    source = Image.open(tmp_path / name) if opened else tmp_path / name
    assert Reader(source, name="It").size == (64, 128)
    assert read(source, (16, 32)).getpixel((12, 4)) == pytest.approx((255, 0, 0), abs=6)


def test_a_photo_from_a_200_megapixel_phone_is_taken(tmp_path):
    Image.new("L", (16320, 12240), 128).save(tmp_path / "photo.jpg")
    assert read(tmp_path / "photo.jpg", (1344, 1008)).getpixel((9, 9)) == (128, 128, 128)


@pytest.mark.parametrize("side", [11_400, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    content = save_picture(tmp_path, "alpha.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(ImageTooLargeError, match="megapixels"):
        read(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def test_a_huge_file_is_not_read_to_its_end():
    with pytest.raises(ImageTooLargeError, match=f"{FILE_LIMIT // 2**20} MiB"):
        read("/dev/zero")


@settings(max_examples=300)
@given(st.sampled_from(list(PICTURES)), st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=3))
def test_a_damaged_picture_is_read_or_refused(tmp_path, name, changes):
    content = bytearray(save_picture(tmp_path, name).read_bytes())
    for place, byte in changes.items():
        content[place % len(content)] = byte
    with contextlib.suppress(ImageError):
        reader = Reader(content, name="It", pixel_limit=10**6)
        assert reader.decode(reader.size).mode == "RGB"
