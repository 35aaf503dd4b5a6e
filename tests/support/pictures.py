"""Pictures of one colour, in the forms that cameras, scanners and browsers save."""

from typing import NamedTuple

from PIL import Image

RED, GREEN, BLUE, GREY = (220, 20, 20), (20, 220, 20), (20, 20, 220), (128, 128, 128)


class Picture(NamedTuple):
    mode: str
    pixel: object
    rgb: tuple[int, int, int]  # as a person sees it, on white


PICTURES = {
    "plain.jpg": Picture("RGB", RED, RED),
    "grey.jpg": Picture("L", 128, GREY),
    "cmyk.jpg": Picture("CMYK", (235, 235, 35, 0), BLUE),
    "alpha.png": Picture("RGBA", (0, 255, 0, 128), (127, 255, 127)),
    "clear.png": Picture("RGBA", (255, 0, 0, 0), (255, 255, 255)),
    "deep.png": Picture("I;16", 128 * 256, GREY),
    "deep.tiff": Picture("I;16B", 128 * 256, GREY),
    "wide.tiff": Picture("I", 128, GREY),
    "float.tiff": Picture("F", 0.5, GREY),
    "float-bytes.tiff": Picture("F", 128.0, GREY),
    "web.webp": Picture("RGB", GREEN, GREEN),
    "palette.gif": Picture("P", BLUE, BLUE),
    "scan.tiff": Picture("RGB", RED, RED),
}


def save_picture(folder, name):
    """A strip, which takes the fewest tokens."""
    Image.new(PICTURES[name].mode, (96, 8), PICTURES[name].pixel).save(folder / name)
    return folder / name
