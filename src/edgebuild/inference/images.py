"""Pictures as genai needs them. Anything but a plain RGB PNG or JPEG can end its process or change the colours."""

import io
import warnings
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError

from edgebuild.errors import InputError
from edgebuild.system.files import read_limited

FILE_LIMIT = 64 * 2**20
PIXEL_LIMIT = 64_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
# The processor cuts a picture into at most 16 tiles of 336 pixels, so more than this is thrown away anyway.
_LONGEST_SIDE = 8 * 336
_STEEPEST_RATIO = 16


def read_image(path: Path) -> bytes:
    """A user's picture as an RGB PNG: upright, with transparent parts white."""
    content = read_limited(path, FILE_LIMIT, "picture")
    Image.init()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow remarks on odd metadata, and on sizes that are refused below
            image = Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])
            if image.width * image.height > PIXEL_LIMIT:
                raise Image.DecompressionBombError
            image.draft("RGB", (_LONGEST_SIDE, _LONGEST_SIDE))
            return _png(_within_bounds(_as_rgb(ImageOps.exif_transpose(image))))
    except Image.DecompressionBombError as cause:
        message = f"{path} has more than {PIXEL_LIMIT // 10**6} megapixels."
        raise InputError("image-too-large", message, "Scale it down; the model sees under 2 megapixels.") from cause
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


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion clips to white
        image = image.convert("I").point(lambda level: level / 256).convert("L")
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _within_bounds(image: Image.Image) -> Image.Image:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # The processor scales the long side to its tiles, and would round a thin strip's short side to nothing.
    shortest = -(-max(image.size) // _STEEPEST_RATIO)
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
