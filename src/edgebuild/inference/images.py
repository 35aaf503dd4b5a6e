"""The pictures that a model is shown: the user's, and that of the smoke tests."""

from pathlib import Path

from PIL import Image, ImageDraw

from edgebuild.errors import InputError
from edgebuild.system.files import read_limited
from edgebuild_runtime.errors import ImageError, ImageTooLargeError
from edgebuild_runtime.images import FILE_LIMIT, FORMATS, prepare_image


def read_image(path: Path) -> bytes:
    """A user's picture as genai needs it."""
    try:
        return prepare_image(read_limited(path, FILE_LIMIT, "picture"), name=str(path))
    except ImageTooLargeError as cause:
        raise InputError("image-too-large", str(cause), "Scale it down; the model sees under 2 megapixels.") from cause
    except ImageError as cause:
        fix = f"Give a whole file in one of these formats: {', '.join(FORMATS)}."
        raise InputError("image-invalid", str(cause), fix) from cause


def red_disc() -> bytes:
    """The picture of the smoke tests. At 3:1 it takes 1,909 tokens, where a square takes 2,509."""
    image = Image.new("RGB", (336, 112), "white")
    ImageDraw.Draw(image).ellipse((116, 4, 220, 108), fill=(220, 20, 20))
    return prepare_image(image)
