"""Phi-3-vision and Phi-3.5-vision.

genai's own processor always makes 17 tiles, and up to 0.9.0 never frees them. So the tensors are made here.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Sequence

from edgebuild_runtime.families.base import IMAGE_LIMIT, Encoder, Need, Pixels, Size, View
from edgebuild_runtime.families.levels import CLIP
from edgebuild_runtime.families.tiles import Tiled, grids
from edgebuild_runtime.folder import Document

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TRAINED_TILES = 16
_TILE_BYTES = 268 * 2**20 // 17  # the encoder's activations


class Phi3Vision(Tiled):
    types = ("phi3v",)
    needs = (
        Need("genai", (0, 4), "The runtime knows no older release."),
        Need("onnxruntime", (1, 17), "Its decoder gives GroupQueryAttention 9 inputs."),
    )
    vision_inputs = ("pixel_values", "image_sizes")
    # In the export for genai 0.4, the features do not pass through the embedding graph.
    other_stages = {**Tiled.other_stages, "embedding": ("input_ids",)}  # noqa: RUF012
    encoder = Encoder(heads=16, head_sizes=(64,), low_patches=2 * 577)
    low_tokens, high_tokens = 313, 2653
    rotary_switch = 4096
    prunes = False  # its vocabulary is small
    tile, is_centred = 336, True

    tag = token = "<|image|>"
    after_picture = "\n"
    overrules_template = True
    # Its exports' own templates know no pictures. The model begins an answer with a space, so with one there, a
    # conversation has the tokens that are in the KV cache. Jinja drops one newline at the end.
    template = (
        "{% for message in messages %}<|{{ message.role }}|>\n{{ ' ' if message.role == 'assistant' }}"
        "{% for part in message.content %}{{ part.text if part.type == 'text' else '<|image|>' }}"
        "{{ '' if loop.last or message.laid_out else '\n' }}{% endfor %}<|end|>\n"
        "{% endfor %}<|assistant|>\n\n"
    )

    def __init__(self, folder: Path, config: Document) -> None:
        super().__init__(folder, config)
        shape = self.inputs["pixel_values"].shape
        self._fixed_passes = shape[1] if len(shape) == 5 else None
        self._most_tiles = min(_TRAINED_TILES, self._fixed_passes - 1) if self._fixed_passes else _TRAINED_TILES

    @classmethod
    def encoder_bytes(cls, max_length: int, *, is_fused: bool) -> int:
        """Enough for one picture at high detail, and for a prompt that is full of small ones."""
        return max(1 + _TRAINED_TILES, 2 * (max_length // cls.low_tokens)) * _TILE_BYTES

    def why_only_one(self) -> str | None:
        if "visual_features" in self.config["model"]["vision"].get("outputs", {}):
            return "This export, for genai 0.4, takes one image at a time. Newer ones take several."
        return None

    def samples(self) -> list[View]:
        sizes = [(columns * self.tile, rows * self.tile) for columns, rows in grids(self._most_tiles)]
        return [self._view(size, max(size)) for size in sizes]

    def activations(self, views: Sequence[View]) -> int:
        return len(views) * self.passes(views) * _TILE_BYTES

    def passes(self, views: Sequence[View]) -> int:
        return self._fixed_passes or super().passes(views)

    def views(self, size: Size, detail: str) -> list[View]:
        most, ratio = self._most_tiles, max(size) / min(size)
        # By the number of tiles along the long side.
        counts = [count for count in range(most, 0, -1) if count * math.ceil(count / ratio) <= most]
        if detail != "auto":
            return [self._view(size, self.tile * count) for count in (counts if detail == "high" else [1])]
        enough = math.ceil(max(size) / self.tile)
        long_sides = [max(self.tile, min(self.tile * count, max(size))) for count in counts if count <= enough]
        return [self._view(size, long_side) for long_side in long_sides]

    def placeholder(self, number: int, view: View) -> list[int]:
        return [-number] * view.tokens

    def picture_ids(self, encode: Callable[[str], list[int]]) -> range:
        return range(-IMAGE_LIMIT, 0)

    def processor_prompt(self) -> str:
        return "<|image_1|>"

    def tensors(self, pictures: Sequence[Pixels]) -> dict[str, NDArray[Any]]:
        return self.tiled_tensors(pictures, CLIP)

    def _view(self, size: Size, long_side: int) -> View:
        short_side = max(1, int(long_side / (max(size) / min(size))))
        scaled = (long_side, short_side) if size[0] >= size[1] else (short_side, long_side)
        columns, rows = self.grid(scaled)
        return View(scaled, (columns * self.tile, rows * self.tile), rows * (144 * columns + 12) + 157)
