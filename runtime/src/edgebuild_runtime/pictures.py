"""Reading pictures as people and cameras give them. A picture's type says how to read it, and never its content."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from pathlib import Path
from typing import Any, Iterator

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from edgebuild_runtime.errors import ImageError, ImageTooLargeError
from edgebuild_runtime.families.base import Size

FILE_LIMIT = 64 * 2**20
PIXEL_LIMIT = 128_000_000
JPEG_PIXEL_LIMIT = 256_000_000  # a JPEG is scaled down while it is decoded
FORMATS = ("JPEG", "HEIF", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
_TURNED_A_QUARTER = (5, 6, 7, 8)  # values of EXIF's orientation
_NEARLY_WHITE, _HIDDEN_SHARE = 224, 0.1
_FLOAT_OVERSHOOT = 0.25  # scaling a picture leaves some levels outside 0 to 1


class Reader:
    """A picture whose size is known before it is scaled. `source` stays unchanged, and `name` names it in errors."""

    def __init__(self, source: Any, *, name: str, pixel_limit: int = PIXEL_LIMIT) -> None:
        self._name = str(source) if isinstance(source, (str, os.PathLike)) else name
        self._limit = pixel_limit
        with self._explaining_errors():
            self._image = self._open(source)
            # Other formats give their EXIF data only once they are decoded.
            if not isinstance(self._image, JpegImageFile) or source is self._image:
                self._image = ImageOps.exif_transpose(self._image)
            self._is_turned = self._image.getexif().get(ExifTags.Base.Orientation) in _TURNED_A_QUARTER
        self.size: Size = self._upright(self._image.size)

    def decode(self, size: Size, resampling: str = "BILINEAR") -> Image.Image:
        """In RGB and upright, with a ground behind transparent parts, and scaled down to `size` if it is larger."""
        with self._explaining_errors():
            self._image.draft("RGB", self._upright(size))
            ImageOps.exif_transpose(self._image, in_place=True)
            image = _as_rgb(self._image)
            return scaled(image, size, resampling) if image.width > size[0] or image.height > size[1] else image

    def _upright(self, size: Size) -> Size:
        return (size[1], size[0]) if self._is_turned else size

    def _open(self, source: Any) -> Image.Image:
        if isinstance(source, (str, os.PathLike)):
            source = read_file(source)
        elif _is_frame(source) and source.dtype == "uint8" and source.shape[1:] in ((), (1,)):
            source = source.tobytes()  # as cv2.imencode gives a file

        limit = self._limit
        if isinstance(source, (bytes, bytearray, memoryview)):
            if len(source) > FILE_LIMIT:
                raise ImageTooLargeError(f"{self._name} is larger than {FILE_LIMIT // 2**20} MiB.")
            image = _open_file(bytes(source))
            if isinstance(image, JpegImageFile) and not image.info.get("progressive"):
                limit = JPEG_PIXEL_LIMIT
        elif isinstance(source, Image.Image):
            image = source
        elif _is_frame(source):
            image = _from_frame(source)
        else:
            raise TypeError(f"It is a {type(source).__name__}, and not a path, bytes, a Pillow image or a NumPy array.")
        if 0 in image.size:
            raise ValueError("It has no pixels.")
        if image.width * image.height > limit:
            raise Image.DecompressionBombError
        return _as_8_bits(image) if image.mode.startswith(("I", "F")) else image

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Pillow remarks on odd metadata, and on sizes that are refused here
                yield
        except ImageError:
            raise
        except Image.DecompressionBombError as cause:
            limits = f"{self._limit // 10**6} megapixels, or {JPEG_PIXEL_LIMIT // 10**6} for a camera's JPEG"
            raise ImageTooLargeError(f"{self._name} is past the limit of {limits}. Scale it down.") from cause
        except UnidentifiedImageError as cause:
            raise ImageError(f"{self._name} is in none of the formats {', '.join(FORMATS)}.") from cause
        except (OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError) as cause:
            raise ImageError(f"{self._name} cannot be read as a picture.\n{cause}") from cause


def read_file(path: str | os.PathLike[str]) -> bytes:
    """No more than is needed to see that it is too large."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(FILE_LIMIT + 1)
    except OSError as cause:
        raise ImageError(f"{path} cannot be read: {cause.strerror}.") from cause


def is_heif(content: bytes) -> bool:
    return content[4:8] == b"ftyp"


def scaled(image: Image.Image, size: Size, resampling: str) -> Image.Image:
    return image.resize(size, Image.Resampling[resampling])


def _open_file(content: bytes) -> Image.Image:
    if content.startswith(b"\xff\xd8\xff"):
        return JpegImageFile(io.BytesIO(content))  # Image.open has a limit of its own, below what phones take
    if is_heif(content):
        import pillow_heif  # it loads large libraries

        pillow_heif.register_heif_opener(thumbnails=False, depth_images=False)
    Image.init()
    image = Image.open(io.BytesIO(content), formats=[name for name in FORMATS if name in Image.OPEN])
    if image.format != "HEIF" and getattr(image, "is_animated", False):  # a HEIF file names its main picture
        raise ValueError("It has several frames or pages. Give each one that the model should see as a picture.")
    return image


def _is_frame(source: Any) -> bool:
    return hasattr(source, "__array_interface__") and not isinstance(source, Image.Image)


def _from_frame(frame: Any) -> Image.Image:
    if frame.ndim == 3 and frame.shape[2] == 1:
        frame = frame[:, :, 0]
    if frame.ndim == 3 and frame.shape[2] == 4:
        raise ValueError(
            "A frame of four channels does not say their order. "
            "Give frame[:, :, 2::-1] for BGRA or BGRx, and frame[:, :, :3] for RGBA or RGBx."
        )
    if frame.ndim != 2 and frame.shape[2:] != (3,):
        raise ValueError(f"A frame's shape is (height, width, 3) in RGB, or (height, width), and not {frame.shape}.")
    if frame.dtype.kind == "f" and frame.size:
        _require_levels_of_a_float(float(frame.min()), float(frame.max()))
        frame = frame.clip(0, 1) * 255 + 0.5
    elif frame.dtype.name == "uint16":
        frame = frame >> 8
    elif frame.dtype.name == "bool":
        frame = frame * 255
    elif frame.dtype.name != "uint8":
        raise ValueError(f"A frame's type is uint8, uint16, or a float from 0 to 1, and not {frame.dtype}.")
    return Image.fromarray(frame.astype("uint8", copy=False))


def _require_levels_of_a_float(lowest: float, highest: float) -> None:
    if not -_FLOAT_OVERSHOOT <= lowest <= highest <= 1 + _FLOAT_OVERSHOOT:
        raise ValueError(f"Floats go from 0 to 1, and these go from {lowest:g} to {highest:g}. Scale them.")


def _as_8_bits(image: Image.Image) -> Image.Image:
    """A plain conversion would clip deep grey levels to white, or round them to black."""
    if image.mode == "F":
        lowest, highest = image.getextrema()
        _require_levels_of_a_float(lowest, highest)  # type: ignore[arg-type]
        white = 1
    elif image.mode == "I" and image.format not in ("PNG", "PPM"):  # these two have 16 bits in this mode
        raise ValueError("Its 32-bit or signed levels do not say which one is white. Save it with 8 or 16 bits.")
    else:
        [bits] = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [16])
        white = 2**bits - 1
    return image.convert("F").point(lambda level: level * (255 / white) + 0.5).convert("L")


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, _ground_for(image)), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _ground_for(image: Image.Image) -> str:
    """White, as in transformers, unless that would hide a white logo or text. Grey hides neither white nor black."""
    levels = image.convert("L").histogram(mask=image.getchannel("A"))
    return "grey" if sum(levels[_NEARLY_WHITE:]) > sum(levels) * _HIDDEN_SHARE else "white"
