"""From SmolVLM's weights to a genai model.

genai's builder writes no vision graph, needs PyTorch, and is not published for most Jetsons' Python. So edgebuild
writes all three graphs itself, with guest/smolvlm_graphs.py, which any board can run.
"""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import CompileError, RefusalError
from edgebuild.core.findings import warning
from edgebuild.models.config import CONFIG_NAME, Document
from edgebuild.models.conversion.builders import writer_interpreter
from edgebuild.models.conversion.checkpoint import SETTINGS, Checkpoint, hub_checkpoint, with_older_rope_keys
from edgebuild.models.conversion.comparison import GUEST, Comparison, Converted, Picture, require_all_weights
from edgebuild.models.conversion.generation import carry_over
from edgebuild.models.conversion.tokenizer import (
    TOKENIZER,
    TOKENIZER_SETTINGS,
    copy_tokenizer,
    document_if_present,
    write_document,
)
from edgebuild.models.hub import RemoteFile, Repository
from edgebuild.models.needs import Provider
from edgebuild.models.store import Download
from edgebuild.targets.interpreter import Interpreter, NoAnswerError, ask
from edgebuild_runtime.families.levels import UNCHANGED
from edgebuild_runtime.families.smolvlm import PROCESSOR_CONFIG

PRECISIONS = {"cpu": "int8", "cuda": "float16"}
_PICTURE_SETTINGS = "preprocessor_config.json"

# These are about videos, batches or transformers' own classes.
_NOT_ABOUT_A_PICTURE = frozenset(
    "image_processor_type processor_class video_sampling do_pad do_convert_rgb default_to_square data_format "  # noqa: SIM905
    "input_data_format device disable_grouping return_tensors return_row_col_info".split()
)

_Size = Annotated[int, msgspec.Meta(gt=0, le=2**20)]
_Struct = TypeVar("_Struct")


# The defaults are those of transformers, which saves only what differs. A Literal is all that the graphs can do.
class _Vision(msgspec.Struct):
    hidden_size: _Size = 1152
    num_hidden_layers: _Size = 12
    num_attention_heads: _Size = 16
    image_size: _Size = 224
    patch_size: _Size = 32
    layer_norm_eps: float = 1e-6
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"


class _Text(msgspec.Struct):
    vocab_size: _Size = 32000
    hidden_size: _Size = 4096
    num_hidden_layers: _Size = 32
    num_attention_heads: _Size = 32
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    max_position_embeddings: _Size = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 1e4
    rope_scaling: None = None
    model_type: Literal["llama"] = "llama"
    hidden_act: Literal["silu"] = "silu"

    def __post_init__(self) -> None:
        self.num_key_value_heads = self.num_key_value_heads or self.num_attention_heads
        self.head_dim = self.head_dim or self.hidden_size // self.num_attention_heads


class _Settings(msgspec.Struct):
    vision_config: _Vision
    text_config: _Text
    image_token_id: int
    scale_factor: _Size = 2
    tie_word_embeddings: bool = False

    @property
    def picture(self) -> Picture:
        vision = self.vision_config
        tokens = (vision.image_size // vision.patch_size // self.scale_factor) ** 2
        return Picture(side=vision.image_size, token=self.image_token_id, tokens=tokens)


class _Edge(msgspec.Struct):
    longest_edge: _Size


class _Preparation(msgspec.Struct):
    size: _Edge
    max_image_size: _Edge | None = None
    resample: Literal[1, 2, 3, 4, 5] = 1  # Pillow's number of the filter
    do_image_splitting: bool = True
    do_rescale: bool = True
    rescale_factor: Annotated[float, msgspec.Meta(gt=0)] = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)

    @property
    def levels(self) -> Document:
        """The runtime always takes white as 1, so another scale goes into these."""
        white = 255 * (self.rescale_factor if self.do_rescale else 1)
        levels = (self.image_mean, self.image_std) if self.do_normalize else UNCHANGED
        return {name: [value / white for value in values] for name, values in zip(("mean", "std"), levels, strict=True)}


class _Written(msgspec.Struct):
    missing: list[str]
    unused: list[str]


def require_writable(checkpoint: Checkpoint) -> None:
    """All that can be told before the weights are downloaded."""
    _settings(checkpoint)
    if TOKENIZER not in checkpoint.sizes or not _safetensors(checkpoint):
        message = f"SmolVLM is converted from safetensors and a {TOKENIZER}, and {checkpoint.name} lacks one of them."
        raise RefusalError("convert-no-weights", message, "Save the model and its processor with save_pretrained().")


def write_smolvlm(checkpoint: Checkpoint, output: Path, provider: Provider, cache: Cache) -> None:
    settings = _settings(checkpoint)
    write_document(output / PROCESSOR_CONFIG, _processor(checkpoint, settings.picture))
    copy_tokenizer(checkpoint.folder, output)
    _take_processors_template(checkpoint, output)
    config = _config(settings.text_config, provider)
    carry_over(checkpoint.folder, output, config)
    write_document(output / CONFIG_NAME, config)

    python = writer_interpreter(cache).executable
    job = {"weights": _safetensors(checkpoint), "settings": settings, "provider": provider, "output": output}
    with events.step(f"Converting {checkpoint.name} to {PRECISIONS[provider]}"):
        try:
            written = ask(python, GUEST / "smolvlm_graphs.py", _Written, job, timeout=None, env={"PYTHONPATH": None})
        except NoAnswerError as failure:
            message = f"The graphs of {checkpoint.name} could not be written.\n{failure.result.complaint}"
            fix = f"Check that the disk has room, and that the weights go with the {SETTINGS}."
            raise CompileError("convert-failed", message, fix) from None
    require_all_weights(checkpoint, missing=written.missing, unused=written.unused)


def compare_smolvlm(
    checkpoint: Checkpoint, output: Path, genai: Interpreter, reference: Interpreter, cache: Cache
) -> Comparison:
    converted = Converted(output, genai, cache, picture=_settings(checkpoint).picture)
    with events.step("Comparing it with its source"):
        logits = converted.compare_with_unrounded_source(checkpoint, reference)
        return msgspec.structs.replace(converted.compare_with_itself(), logits=logits)


@dataclass(frozen=True, kw_only=True)
class _ConvertedRepository(Repository):
    """As if the Hub had the converted files, so that they are stored, verified and freed as pulled ones are."""

    folder: Path
    activity = "Storing"

    def fetch(self, file: RemoteFile, local: Path, cache: Cache) -> None:
        local.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.folder / Path(file.path).name, local)


@contextlib.contextmanager
def converted_download(model: str, variant: str, provider: Provider, cache: Cache) -> Iterator[Download]:
    """For a model of the catalogue. The tests compare that with its source, so no PyTorch is installed for it."""
    checkpoint = hub_checkpoint(model, cache, with_code=False)
    assert checkpoint.repository is not None
    checkpoint.download(cache)
    with cache.scratch() as folder:
        write_smolvlm(checkpoint, folder, provider, cache)
        paths = sorted(folder.iterdir())
        files = tuple(
            RemoteFile(f"{variant}/{path.name}", path.stat().st_size, sha256, blob_id="")
            for path, sha256 in zip(paths, cache.hashes(paths), strict=True)
        )
        yield Download(_ConvertedRepository(model, checkpoint.repository.commit, files, folder=folder), variant, cache)


def _safetensors(checkpoint: Checkpoint) -> list[Path]:
    return [checkpoint.folder / name for name in checkpoint.sizes if name.endswith(".safetensors")]


def _settings(checkpoint: Checkpoint) -> _Settings:
    settings = dict(checkpoint.settings)
    if isinstance(settings.get("text_config"), dict):
        settings["text_config"] = with_older_rope_keys(settings["text_config"])
    return _parsed(settings, _Settings, f"The {SETTINGS} of {checkpoint.name}")


def _parsed(document: object, kind: type[_Struct], subject: str) -> _Struct:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as cause:
        message = f"{subject} has a setting that `convert` cannot follow for a SmolVLM: {cause}"
        fix = "Give that setting the value of the published SmolVLM, and save the model together with its processor."
        raise RefusalError("convert-architecture", message, fix) from cause


def _processor(checkpoint: Checkpoint, picture: Picture) -> Document:
    """In the form of genai's own, though only edgebuild's runtime can follow it."""
    # transformers 5 saves these settings within the processor's.
    stated = document_if_present(checkpoint.folder / "processor_config.json").get("image_processor")
    stated = stated or document_if_present(checkpoint.folder / _PICTURE_SETTINGS)
    preparation = _parsed(stated, _Preparation, f"The {_PICTURE_SETTINGS} of {checkpoint.name}")
    if preparation.max_image_size not in (None, _Edge(picture.side)):
        message = f"The processor of {checkpoint.name} cuts tiles of another size than its encoder's, {picture.side}."
        fix = f"If the model works with tiles of {picture.side}, save the processor with that max_image_size."
        raise RefusalError("convert-architecture", message, fix)
    known = {*_Preparation.__struct_fields__, *_NOT_ABOUT_A_PICTURE}
    usual = {"do_resize": True}  # any other step is off unless it is named
    if others := [key for key in sorted(stated.keys() - known) if stated[key] not in (None, usual.get(key, False))]:
        message = f"Pictures are prepared without these settings of the processor: {', '.join(others)}."
        events.report(
            warning("convert-left-out", message, "If the model needs them, prepare pictures in your program.")
        )
    along = -(-preparation.size.longest_edge // picture.side) if preparation.do_image_splitting else 1
    tiles = {"width": picture.side, "height": picture.side, "tokens": picture.tokens, "most_tiles_along": along}
    steps = {
        "Resize": tiles | {"resample": preparation.resample},
        "Normalize": preparation.levels,
    }
    transforms = [{"operation": {"name": kind.lower(), "type": kind, "attrs": attrs}} for kind, attrs in steps.items()]
    return {"processor": {"name": "smolvlm", "transforms": transforms}}


def _take_processors_template(checkpoint: Checkpoint, output: Path) -> None:
    settings = document_if_present(output / TOKENIZER_SETTINGS)
    settings |= document_if_present(checkpoint.folder / "chat_template.json")
    if isinstance(template := settings.get("chat_template"), str):
        # genai's own engine has the method, but not the filter.
        settings["chat_template"] = template.replace("['role'] | capitalize", "['role'].capitalize()")
    write_document(output / TOKENIZER_SETTINGS, settings)


def _config(text: _Text, provider: Provider) -> Document:
    def names(*roles: str) -> dict[str, str]:
        return {role: role for role in roles}

    past = {"past_key_names": "past_key_values.%d.key", "past_value_names": "past_key_values.%d.value"}
    present = {"present_key_names": "present.%d.key", "present_value_names": "present.%d.value"}
    model = {
        "type": "phi3v",
        "vocab_size": text.vocab_size,
        "context_length": text.max_position_embeddings,
        "vision": {
            "filename": "vision.onnx",
            "config_filename": PROCESSOR_CONFIG,
            "inputs": names("pixel_values"),
            "outputs": names("image_features"),
        },
        "embedding": {
            "filename": "embedding.onnx",
            "inputs": names("input_ids", "image_features"),
            "outputs": names("inputs_embeds"),
        },
        "decoder": {
            "filename": "decoder.onnx",
            "session_options": {"provider_options": [{"cuda": {}}] if provider == "cuda" else []},
            "hidden_size": text.hidden_size,
            "head_size": text.head_dim,
            "num_attention_heads": text.num_attention_heads,
            "num_key_value_heads": text.num_key_value_heads,
            "num_hidden_layers": text.num_hidden_layers,
            "inputs": names("inputs_embeds", "attention_mask") | past,
            "outputs": names("logits") | present,
        },
    }
    return {"model": model, "search": {"max_length": text.max_position_embeddings, "past_present_share_buffer": True}}
