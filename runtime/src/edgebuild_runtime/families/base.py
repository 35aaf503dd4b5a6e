"""What the runtime needs to know of a family of vision models.

The caller has Pillow and the worker has NumPy, and neither need have the other. So a family imports each of them only
in the methods that run on that side. What a class itself holds can be read with neither, and with no model.
"""

from __future__ import annotations

import abc
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Collection, Iterable, Mapping, NamedTuple, Sequence, Tuple

from edgebuild_runtime.errors import GenaiReleaseError, ModelError
from edgebuild_runtime.families.levels import Levels
from edgebuild_runtime.folder import Document, processor_steps
from edgebuild_runtime.graph import Graph, Port

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

Size = Tuple[int, int]  # width and height
Release = Tuple[int, ...]

IMAGE_LIMIT = 32  # in one prompt
_ENCODER_BYTES_PER_TOKEN = 128 * 2**10  # of max_length. Qwen's pictures can then fill a prompt
_ACTIVATIONS = 14  # the values that an encoder holds for each patch, in hidden sizes, as Phi-3's does
_TOKENS_AROUND = 6  # the most that a picture brings beside its own


class View(NamedTuple):
    """One way to show a picture: scaled to `size`, and then brought to the size of the encoder's `canvas`."""

    size: Size
    canvas: Size
    tokens: int


class Pixels(NamedTuple):
    """A picture on its way to the worker."""

    view: View
    planes: tuple[bytes, ...]


class Need(NamedTuple):
    package: str  # "genai" or "onnxruntime"
    first: Release
    reason: str
    before: Release | None = None

    @property
    def versions(self) -> str:
        """As a specifier."""
        bounds = ((">=", self.first), ("<", self.before))
        return ",".join(sign + ".".join(map(str, bound)) for sign, bound in bounds if bound)

    def is_met_by(self, release: Release) -> bool:
        return self.first <= release and not (self.before and release >= self.before)


class Encoder(NamedTuple):
    """The vision transformer."""

    heads: int
    head_sizes: tuple[int, ...]  # among the family's models, in rising order
    low_patches: int  # the most that one picture has at low detail

    def activations(self, patches: int, *, span: int, is_fused: bool) -> int:
        """In bytes of float16. Plain attention keeps two scores for each patch and each of the `span` that it sees."""
        return 2 * self.heads * patches * (_ACTIVATIONS * self.head_sizes[-1] + (0 if is_fused else 2 * span))


class Family(abc.ABC):
    types: ClassVar[tuple[str, ...]]  # the values of model.type in genai_config.json, but see `recognises`
    needs: ClassVar[tuple[Need, ...]]
    vision_inputs: ClassVar[tuple[str, ...]]  # as model.vision.inputs calls them
    # The config's sections that genai loads, with the inputs that every export has beside the KV cache.
    other_stages: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "embedding": ("input_ids", "image_features"),
        "decoder": ("inputs_embeds", "attention_mask"),
    }

    encoder: ClassVar[Encoder]
    low_tokens: ClassVar[int]  # the most that a picture's `View` costs
    high_tokens: ClassVar[int]
    decoder_activations: ClassVar[int | None] = None  # where wide layers take more than memory.py counts
    rotary_switch: ClassVar[int | None] = None  # see memory.py
    prunes: ClassVar[bool] = True  # whether the worker may cut the output layer down to a pass's last token

    tag: ClassVar[str]  # what the chat template writes for a picture
    token: ClassVar[str]  # what the embedding graph replaces with one row of a picture's features
    other_tokens: ClassVar[tuple[str, ...]] = ()  # the like for sound and video
    after_picture: ClassVar[str] = ""  # where a question does not place it
    template: ClassVar[str]  # for an export that has none
    overrules_template: ClassVar[bool] = False
    resampling = "BICUBIC"  # Pillow's name for it

    def __init__(self, folder: Path, config: Document) -> None:
        self.folder = folder
        self.config = config
        self.genai: Release | None = None  # until a worker tells
        self._heaviest: dict[int, list[View]] = {}
        missing = [f"model.{name}" for name in self.stages() if not config["model"].get(name, {}).get("filename")]
        if missing:
            raise ModelError(f"A model of type {config['model']['type']} needs a graph in {' and '.join(missing)}.")
        self.vision = Graph(folder / config["model"]["vision"]["filename"])
        self.inputs = {role: self._input(role) for role in self.vision_inputs}
        self.dtype = self.inputs["pixel_values"].dtype

    @classmethod
    def recognises(cls, folder: Path, config: Document) -> bool:
        """For a family that genai has no type for, and whose config so gives another family's."""
        return False

    @classmethod
    def stages(cls) -> dict[str, tuple[str, ...]]:
        return {"vision": cls.vision_inputs, **cls.other_stages}

    @classmethod
    def encoder_bytes(cls, max_length: int, *, is_fused: bool) -> int:
        """The most that the vision graph's activations take in float16, for any prompt that `has_room_for` allows."""
        low = cls.encoder.low_patches
        return max(cls.encoder.activations(low, span=low, is_fused=is_fused), max_length * _ENCODER_BYTES_PER_TOKEN)

    # What this export allows.

    @functools.cached_property
    def is_fused(self) -> bool:
        """Whether the encoder's attention is one operator, whose kernels keep no scores."""
        return not self.vision.uses("Softmax")

    def why_only_one(self) -> str | None:
        """Why a prompt cannot have several pictures, if so."""
        return None

    def use_with(self, genai: Release) -> None:
        """Other releases may give wrong answers with no error."""
        for need in self.needs:
            if need.package == "genai" and not need.is_met_by(genai):
                raise GenaiReleaseError(f"A model of type {self.types[0]} needs genai {need.versions}. {need.reason}")
        self.genai = genai
        self._heaviest.clear()

    def has_room_for(self, views: Sequence[View], max_length: int) -> bool:
        """Whether the vision graph can take these pictures at once. It has warmed up with the heaviest."""
        heaviest = self.heaviest(max_length)
        return bool(heaviest) and self.activations(views) <= self.activations(heaviest)

    def heaviest(self, max_length: int) -> list[View]:
        """Pictures that fit a prompt of this length, and that leave the vision graph no more to do for any others."""
        if max_length not in self._heaviest:
            budget = self.encoder_bytes(max_length, is_fused=self.is_fused)
            most = 1 if self.why_only_one() else IMAGE_LIMIT
            candidates = [
                [view] * count
                for view in self.samples()
                for count in range(1, min(most, (max_length - 2) // (view.tokens + _TOKENS_AROUND)) + 1)
            ]
            fitting = (views for views in candidates if self.activations(views) <= budget)
            self._heaviest[max_length] = max(fitting, key=self.activations, default=[])
        return self._heaviest[max_length]

    @abc.abstractmethod
    def samples(self) -> Iterable[View]:
        """Views of every weight, from which `heaviest` chooses."""

    @abc.abstractmethod
    def activations(self, views: Sequence[View]) -> int:
        """The bytes that the vision graph takes for these pictures."""

    # The caller's side.

    @abc.abstractmethod
    def views(self, size: Size, detail: str) -> list[View]:
        """The ways to show a picture of this size, from the best to the cheapest.

        At auto detail, none is larger than the picture, unless it is the cheapest that the model knows. At the other
        details, only the best that the encoder has room for is used, unless no prompt could hold it.
        """

    def placeholder(self, number: int, view: View) -> str | list[int]:
        """What takes the place of `tag`, as text or as token ids. Pictures count from 1."""
        return self.token * view.tokens

    def planes(self, image: Image, view: View) -> tuple[bytes, ...]:
        """The caller's half of preparing a picture, which has the view's size."""
        return tuple(image.tobytes("raw", colour) for colour in "RGB")

    # The worker's side.

    @abc.abstractmethod
    def tensors(self, pictures: Sequence[Pixels]) -> dict[str, NDArray[Any]]:
        """The worker's half: the vision graph's inputs, by genai's names for them."""

    def tensors_for_text(self) -> dict[str, NDArray[Any]]:
        return {}

    def picture_ids(self, encode: Callable[[str], list[int]]) -> Collection[int]:
        """The ids that stand for features."""
        once, twice = encode(self.token), encode(self.token * 2)
        if twice != [*once, once[-1]]:
            raise ModelError(f"The tokenizer in {self.folder} lacks the token {self.token}.")
        return once[-1:]

    def processor_prompt(self) -> str:
        """One picture, as genai's own processor wants it."""
        return self.tag

    def edit_config(self, model: Document) -> None:  # noqa: B027
        """Changes the section `model` of the copy that genai loads."""

    # What the processor's config says.

    def setting(self, step: str, name: str, default: int) -> int:
        value = self._steps.get(step, {}).get(name, default)
        if not (isinstance(value, int) and 0 < value < 2**31):
            raise ModelError(f"In the processor's config in {self.folder}, {name} must be a whole number above 0.")
        return value

    def levels(self, usual: Levels) -> Levels:
        step = self._steps.get("Normalize", {})
        mean, deviation = (step.get(name, list(values)) for name, values in zip(("mean", "std"), usual))
        for values in (mean, deviation):
            is_right = isinstance(values, list) and [isinstance(value, (int, float)) for value in values] == [True] * 3
            if not is_right or (values is deviation and 0 in values):
                raise ModelError(f"In the processor's config in {self.folder}, Normalize needs 3 means and deviations.")
        return Levels(mean, deviation)

    @functools.cached_property
    def _steps(self) -> dict[str, Document]:
        return processor_steps(self.folder, self.config)

    def name_of(self, stage: str, side: str, role: str) -> str:
        return str(self.config["model"][stage].get(side, {}).get(role, role))

    def _input(self, role: str) -> Port:
        name = self.name_of("vision", "inputs", role)
        port = self.vision.input(name)
        if not port.dtype or (role == "pixel_values" and not port.dtype.startswith("float")):
            raise ModelError(f"edgebuild cannot make {name} as {self.vision.path} takes it. Use a float16 export.")
        return port
