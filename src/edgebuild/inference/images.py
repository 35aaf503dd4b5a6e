"""Pictures as genai needs them. Anything but a plain RGB PNG or JPEG can end its process or change the colours."""

import io
import math
import warnings
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from edgebuild.errors import InputError
from edgebuild.system.files import read_limited

FILE_LIMIT = 64 * 2**20
PIXEL_LIMIT = 128_000_000
JPEG_PIXEL_LIMIT = 256_000_000  # a JPEG is scaled down while it is decoded
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
# The processor cuts a picture into at most 16 tiles of 336 pixels, so more than this is thrown away anyway.
_LONGEST_SIDE = 8 * 336
_STEEPEST_RATIO = 16


def read_image(path: Path) -> bytes:
    """A user's picture as an RGB PNG: upright, with transparent parts white."""
    content = read_limited(path, FILE_LIMIT, "picture")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow remarks on odd metadata, and on sizes that are refused here
            image = _open(content)
            ImageOps.exif_transpose(image, in_place=True)
            return _png(_within_bounds(_as_rgb(image)))
    except Image.DecompressionBombError as cause:
        raise InputError(
            "image-too-large",
            f"{path} has more than {PIXEL_LIMIT // 10**6} megapixels (or {JPEG_PIXEL_LIMIT // 10**6}, for a JPEG).",
            "Scale it down; the model sees under 2 megapixels.",
        ) from cause
    except (OSError, ValueError, SyntaxError, EOFError) as cause:
        detail = "Its format is not known." if isinstance(cause, UnidentifiedImageError) else cause
        raise InputError(
            "image-invalid",
            f"{path} cannot be read as a picture.\n{detail}",
            f"Give a whole file in one of these formats: {', '.join(_FORMATS)}.",
        ) from cause


def red_disc() -> bytes:
    """The picture of the smoke tests. At 3:1 it takes 1,909 tokens, where a square takes 2,509."""
    image = Image.new("RGB", (336, 112), "white")
    ImageDraw.Draw(image).ellipse((116, 4, 220, 108), fill=(220, 20, 20))
    return _png(image)


def _open(content: bytes) -> Image.Image:
    """Only the header is read, so too many pixels are refused at once."""
    image: Image.Image
    if content.startswith(b"\xff\xd8\xff"):
        # Image.open has a limit of its own, below what phones take.
        image, limit = JpegImageFile(io.BytesIO(content)), JPEG_PIXEL_LIMIT
    else:
        Image.init()
        formats = [name for name in _FORMATS if name in Image.OPEN]
        image, limit = Image.open(io.BytesIO(content), formats=formats), PIXEL_LIMIT
    if image.width * image.height > limit:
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
