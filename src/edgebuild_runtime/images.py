"""Pictures as genai needs them. Anything but a plain RGB PNG or JPEG can end its process or change the colours."""

import io
import math
import os
import warnings
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from edgebuild_runtime.errors import ImageError, ImageTooLargeError

FILE_LIMIT = 64 * 2**20
PIXEL_LIMIT = 128_000_000
JPEG_PIXEL_LIMIT = 256_000_000  # a JPEG is scaled down while it is decoded
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
# The processor cuts a picture into at most 16 tiles of 336 pixels, so more than this is thrown away anyway.
_LONGEST_SIDE = 8 * 336
_STEEPEST_RATIO = 16


def prepare_image(source: Any, *, name: str = "The image", pixel_limit: int = JPEG_PIXEL_LIMIT) -> bytes:
    """An RGB PNG file that is upright, with transparent parts white. `name` stands for it in errors.

    `source` is a path, a file's bytes, a Pillow image, or a NumPy frame in RGB. It stays unchanged.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow remarks on odd metadata, and on sizes that are refused here
            image = _as_image(source, name, pixel_limit)
            ImageOps.exif_transpose(image, in_place=True)
            return _png(_within_bounds(_as_rgb(image)))
    except ImageError:
        raise
    except Image.DecompressionBombError as cause:
        limit = f"{PIXEL_LIMIT // 10**6} megapixels (or {JPEG_PIXEL_LIMIT // 10**6}, for a JPEG)"
        if pixel_limit < PIXEL_LIMIT:
            limit = f"{pixel_limit / 10**6:g} megapixels"
        raise ImageTooLargeError(f"{name} has more than {limit}.") from cause
    except (OSError, ValueError, TypeError, SyntaxError, EOFError) as cause:
        detail = "Its format is not known." if isinstance(cause, UnidentifiedImageError) else cause
        raise ImageError(f"{name} cannot be read as a picture.\n{detail}") from cause


def _as_image(source: Any, name: str, pixel_limit: int) -> Image.Image:
    if isinstance(source, (str, os.PathLike)):
        with Path(source).expanduser().open("rb") as file:
            source = file.read(FILE_LIMIT + 1)
    if isinstance(source, (bytes, bytearray, memoryview)):
        if len(source) > FILE_LIMIT:
            raise ImageTooLargeError(f"{name} is larger than {FILE_LIMIT // 2**20} MiB.")
        return _open(bytes(source), pixel_limit)
    if isinstance(source, Image.Image):
        image = source
    elif hasattr(source, "__array_interface__"):
        image = _from_frame(source)
    else:
        raise TypeError(f"It is a {type(source).__name__}, and not a path, bytes, a Pillow image or a NumPy array.")
    if 0 in image.size:
        raise ValueError("It has no pixels.")
    if image.width * image.height > min(PIXEL_LIMIT, pixel_limit):
        raise Image.DecompressionBombError
    return image.copy()


def _from_frame(frame: Any) -> Image.Image:
    if frame.ndim == 3 and frame.shape[2] == 1:
        frame = frame[:, :, 0]
    is_colour = frame.ndim == 3 and frame.shape[2] in (3, 4) and frame.dtype == "uint8"
    if frame.ndim != 2 and not is_colour:
        raise ValueError(f"A colour frame is uint8 of shape (height, width, 3 or 4), not {frame.dtype} {frame.shape}.")
    return Image.fromarray(frame)


def _open(content: bytes, pixel_limit: int) -> Image.Image:
    """Only the header is read, so too many pixels are refused at once."""
    image: Image.Image
    if content.startswith(b"\xff\xd8\xff"):
        # Image.open has a limit of its own, below what phones take.
        image, limit = JpegImageFile(io.BytesIO(content)), JPEG_PIXEL_LIMIT
    else:
        Image.init()
        formats = [name for name in FORMATS if name in Image.OPEN]
        image, limit = Image.open(io.BytesIO(content), formats=formats), PIXEL_LIMIT
    if image.width * image.height > min(limit, pixel_limit):
        raise Image.DecompressionBombError
    image.draft("RGB", (_LONGEST_SIDE, _LONGEST_SIDE))
    return image


def _as_8_bits(image: Image.Image) -> Image.Image:
    """Grey levels of 16 or 32 bits, or floats. The file does not say which level is white, so its brightest tells."""
    import numpy as np  # slow to load, and needed for few pictures

    levels = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    brightest = max(float(levels.max()), 0)
    # A picture that would be nearly black on each usual scale, such as 12 bits stored in 16, is stretched.
    scales = [white for white in (1, 255, 65535) if white / 16 < brightest <= white]
    white = min(scales, default=brightest or 1)
    return Image.fromarray((levels.clip(0) / white * 255).round().astype(np.uint8))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # a plain conversion would clip these to white or round them to black
        image = _as_8_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _within_bounds(image: Image.Image) -> Image.Image:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # The processor scales the long side to its tiles, and would round a thin strip's short side to nothing.
    shortest = math.ceil(max(image.size) / _STEEPEST_RATIO)
    if min(image.size) >= shortest:
        return image
    canvas = Image.new("RGB", (max(image.width, shortest), max(image.height, shortest)), "white")
    canvas.paste(image)
    return canvas


def _png(image: Image.Image) -> bytes:
    image.info.clear()  # a CMYK profile or an orientation no longer describes these pixels
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()
