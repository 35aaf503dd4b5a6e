"""A Hugging Face model's weights and settings, in a folder or on the Hub, and what its builder may see of them."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from edgebuild.core import events
from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.errors import DownloadError, InputError, RefusalError, file_errors_as
from edgebuild.core.events import require
from edgebuild.core.files import human_size
from edgebuild.core.findings import error, note, some
from edgebuild.models.catalogue import catalogue
from edgebuild.models.config import CONFIG_NAME, TOKENIZER_LIMIT, Document, read_document
from edgebuild.models.conversion.tokenizer import (
    TOKENIZER,
    TOKENIZER_SETTINGS,
    portable_settings,
    report_other_templates,
    write_document,
)
from edgebuild.models.hub import RemoteFile, Repository, list_repository
from edgebuild.models.source import is_hub_id

SETTINGS, GENERATION = "config.json", "generation_config.json"
# In transformers' own order. Many repositories hold both, and a pickle can hold code.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_ANY_WEIGHTS = r"[^/]+\.safetensors|pytorch_model[^/]*\.bin"
_ADAPTER = r"adapter_(config\.json|model\.\w+)|[^/]+\.onnx_adapter"
_SMALL_FILES = r"[\w.-]+\.(json|jinja|model|tiktoken|txt)"
_VOCABULARY = r"tokenizer\.json|vocab\.json|[\w.-]+\.(model|tiktoken)"
_CODE = r"\w+\.py"
_SIGNS_OF_OTHER_SENSES = ("vision_config", "img_processor", "audio_config", "audio_processor")
_SMOLVLM = ("Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration")
_ROPE, _TRAINED_LENGTH = "rope_parameters", "original_max_position_embeddings"


@dataclass(frozen=True)
class Checkpoint:
    """`sizes` has the files that the builder needs, by name. One from the Hub is in `folder` only after `download`."""

    name: str
    folder: Path
    sizes: Mapping[str, int]
    settings: Document
    with_code: bool
    others: Collection[str]  # the files that the builder does not get
    repository: Repository | None = None

    @property
    def architecture(self) -> str:
        match self.settings:
            case {"architectures": [str(name), *_]}:
                return name
        raise InputError(
            "model-json",
            f"The {SETTINGS} of {self.name} names no architecture.",
            'Add the class of the model, as in "architectures": ["LlamaForCausalLM"].',
        )

    @property
    def is_smolvlm(self) -> bool:
        return self.settings.get("architectures") in [[name] for name in _SMOLVLM]

    @property
    def layers(self) -> int:
        layers = self.settings.get("num_hidden_layers")
        return layers if isinstance(layers, int) else 0

    @property
    def rotary_switch(self) -> int | None:
        """The length above which LongRoPE takes its second tables."""
        rope = self.settings.get(_ROPE) or self.settings.get("rope_scaling")
        if not (isinstance(rope, dict) and "long_factor" in rope):
            return None
        length = self.settings.get(_TRAINED_LENGTH, rope.get(_TRAINED_LENGTH))
        return length if isinstance(length, int) else None

    @property
    def weight_bytes(self) -> int:
        return sum(size for name, size in self.sizes.items() if name.endswith((".safetensors", ".bin")))

    @property
    def float32_bytes(self) -> int:
        """The weights as the builder may hold them."""
        stored_as = self.settings.get("dtype") or self.settings.get("torch_dtype")
        return self.weight_bytes if stored_as == "float32" else 2 * self.weight_bytes

    @property
    def is_quantised(self) -> bool:
        return bool(self.settings.get("quantization_config") or self.settings.get("quantization"))

    @property
    def untyped_settings(self) -> Document:
        """transformers 5 casts the weights to the type that the settings name, even from a finer one."""
        return {key: value for key, value in self.settings.items() if key not in ("dtype", "torch_dtype")}

    @property
    def bytes_to_download(self) -> int:
        return sum(size for name, size in self.sizes.items() if not (self.folder / name).is_file())

    def require_convertible(self, *, force: bool = False) -> None:
        """All that can be told from the settings and the names of the files, for any builder."""
        if self.settings.get("is_encoder_decoder"):
            message = f"{self.name} ({self.architecture}) has an encoder, and edgebuild runs no such model."
            raise RefusalError("convert-not-text", message, "Use a model that is only a decoder, such as Llama.")
        if any(self.settings.get(key) for key in _SIGNS_OF_OTHER_SENSES) and not self.is_smolvlm:
            raise RefusalError(
                "convert-not-text",
                f"{self.name} ({self.architecture}) is more than a text decoder.\n"
                "Of a vision model, genai's builder writes only the text part, which cannot run by itself.",
                "Take a SmolVLM, or a finished export, as with `edgebuild pull --model phi-3-vision`. "
                "For a fine-tuned Phi-3-vision, docs/converting.md shows the way.",
            )
        require_no_adapter(self.name, [*self.sizes, *self.others])
        if self.is_quantised:
            message = f"{self.name} is quantised already, so the result cannot be compared with it."
            fix = "Give --model the weights that it was made from. --force lets the builder try GPTQ or AWQ."
            require([error("convert-quantised", message, fix)], force=force)
        if not _matching(_VOCABULARY, self.sizes):
            fix = "Save the model's tokenizer into the same folder, with its save_pretrained()."
            raise RefusalError("convert-tokenizer", f"{self.name} has no {TOKENIZER}.", fix)
        require_one_rope(self.settings, self.name)

    def report_what_is_left_out(self) -> None:
        if others := _matching(_ANY_WEIGHTS, self.others):
            taken = _matching(_ANY_WEIGHTS, self.sizes)
            message = f"As in transformers, the weights are those of {some(taken)}, and not of {some(others)}."
            events.report(
                note("convert-left-out", message, "To convert other weights, give them a folder of their own.")
            )
        if self.repository:  # those are not downloaded
            report_other_templates(Path(file.path) for file in self.repository.files)
        if "auto_map" in self.settings and not self.with_code:
            message = f"The repository's own code is not run. The model is taken for transformers' {self.architecture}."
            events.report(note("convert-left-out", message, "If it differs and you trust it, add --trust-remote-code."))

    def download(self, cache: Cache) -> None:
        if not self.repository:
            return
        with file_errors_as(DownloadError), cache.lock(f"the model in {self.folder}"):
            for file in self.repository.files:
                if file.path in self.sizes and not file.is_at(self.folder / file.path, cache):
                    with events.step(f"Downloading {file.path} ({human_size(file.size)})"):
                        self.repository.fetch(file, self.folder / file.path, cache)

    def stage(self, folder: Path, settings: Document) -> None:
        """A copy for transformers to load. Older builders run any code, so it has and names only what is trusted."""
        folder.mkdir()
        for name in self.sizes:
            (folder / name).symlink_to(self.folder / name)
        tokenizer = portable_settings(self.folder)
        if TOKENIZER in self.sizes:
            tokenizer.pop("add_prefix_space", None)  # with which version 4 asks for sentencepiece
        written = {SETTINGS: dict(settings), TOKENIZER_SETTINGS: tokenizer}
        for name in self.sizes:
            if name in (TOKENIZER, GENERATION, "special_tokens_map.json"):  # transformers reads only plain UTF-8
                written[name] = read_document(self.folder / name, TOKENIZER_LIMIT)
        for name, document in written.items():
            if not self.with_code:
                document.pop("auto_map", None)
            write_document(folder / name, document)


def find_checkpoint(model: str, cache: Cache, *, with_code: bool) -> Checkpoint:
    """Of one on the Hub, only the settings and the list of shards are downloaded."""
    folder = Path(os.path.expanduser(model)).absolute()  # noqa: PTH111 - Path's raises on an unknown user
    if os.path.isdir(folder):  # noqa: PTH112 - and on a long name
        sizes = {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
        return _checkpoint(model, folder, sizes, lambda name: read_document(folder / name), with_code=with_code)
    if model in catalogue():
        raise InputError("model-not-found", f"{model} is a finished model already.", "Get it with `edgebuild pull`.")
    if model.endswith(".gguf"):
        fix = "Give --model the Hugging Face id of the weights that it was made from."
        raise InputError("model-not-found", f"{model} is a GGUF file, which `convert` does not read.", fix)
    if model.endswith(".onnx") and not os.path.lexists(folder):
        raise InputError("model-not-found", f"There is no file {model}.", "Check the path.")
    if os.path.lexists(folder) or not is_hub_id(model):
        message = f"{model} is not a folder of weights, an ONNX file or a Hugging Face id."
        raise InputError("model-not-found", message, f"Give --model the folder that has {SETTINGS}.")
    return hub_checkpoint(model, cache, with_code=with_code)


def hub_checkpoint(model: str, cache: Cache, *, with_code: bool) -> Checkpoint:
    repository = list_repository(model, cache)
    files: dict[str, RemoteFile] = {file.path: file for file in repository.files}
    folder = cache.entry("weights", f"{model.replace('/', '--')}-{fingerprint(repository.commit)}")

    def read(name: str) -> Document:
        with file_errors_as(DownloadError), cache.lock(f"the model in {folder}"):
            if not files[name].is_at(folder / name, cache):
                repository.fetch(files[name], folder / name, cache)
        return read_document(folder / name)

    sizes = {name: file.size for name, file in files.items()}
    return replace(_checkpoint(model, folder, sizes, read, with_code=with_code), repository=repository)


def require_no_adapter(model: str, files: Collection[str]) -> None:
    if adapter := _matching(_ADAPTER, files):
        raise RefusalError(
            "convert-adapter",
            f"{model} has a LoRA adapter, which would be left out: {some(adapter)}.",
            "Merge it into its base model with PEFT's merge_and_unload(), and save that in a new folder. "
            "If the weights have it already, convert a folder without those files.",
        )


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    return sorted(name for name in names if re.fullmatch(pattern, name))


def _checkpoint(
    model: str, folder: Path, sizes: Mapping[str, int], read: Callable[[str], Document], *, with_code: bool
) -> Checkpoint:
    weights = _weight_files(model, sizes, read) if SETTINGS in sizes else []
    if weights:
        wanted = [*weights, *_matching(f"{_SMALL_FILES}|{_CODE}" if with_code else _SMALL_FILES, sizes)]
        needed = {name: sizes[name] for name in wanted}
        return Checkpoint(model, folder, needed, read(SETTINGS), with_code, others=sizes.keys() - needed.keys())
    require_no_adapter(model, sizes)
    if any(Path(name).name == CONFIG_NAME for name in sizes):
        fix = "It needs no converting: give it to `edgebuild run` as it is."
    elif SETTINGS in sizes and (others := _matching(_ANY_WEIGHTS, sizes)):
        fix = f"transformers reads {_WEIGHTS[0]} or the shards of an index, and not {some(others)}. Rename yours."
    else:
        fix = "Give --model what transformers' save_pretrained() writes, or an ONNX file. GGUF is not read."
    raise RefusalError("convert-no-weights", f"{model} has no {SETTINGS} with PyTorch weights beside it.", fix)


def _weight_files(model: str, names: Collection[str], read: Callable[[str], Document]) -> list[str]:
    """One file, or the shards that an index lists."""
    for whole in _WEIGHTS:
        index = f"{whole}.index.json"
        listed = read(index).get("weight_map") if index in names else None
        shards = sorted(set(map(str, listed.values()))) if isinstance(listed, dict) else []
        missing = [shard for shard in shards if shard not in names or "/" in shard]
        if whole in names:
            if shards not in ([], [whole]) and not missing:
                message = f"{model} holds two saves of the weights: {whole}, and {some(shards)}."
                raise RefusalError("convert-no-weights", message, "Move the one that you do not mean elsewhere.")
            return [whole]
        if missing:
            message = f"{model} lacks files that {index} lists: {some(missing)}."
            raise RefusalError("convert-no-weights", message, "Copy or download the whole folder again.")
        if shards:
            return shards
    return []


def require_one_rope(settings: Document, name: str) -> None:
    """Model cards still advise adding rope_scaling by hand. Beside the new key, each version would drop another one."""
    stated = {key: settings[key] for key in ("rope_theta", "rope_scaling") if settings.get(key)}
    if not isinstance(settings.get(_ROPE), dict):
        return
    meant = with_older_rope_keys(settings)
    for key, value in stated.items():
        if value not in (meant.get(key), settings[_ROPE]):
            message = f"The config.json of {name} has both {_ROPE} and {key}, and they differ."
            raise InputError("model-config-value", message, f"Move what {key} says into {_ROPE}, and remove it.")


def with_older_rope_keys(settings: Document) -> Document:
    """Version 5 gathers in one key what stood in several, and still reads those. Version 4 ignores the new one."""
    settings = dict(settings)
    rope = settings.pop(_ROPE, None) or settings.get("rope_scaling")
    if not isinstance(rope, dict):
        return settings
    match rope:
        case {"full_attention": dict(full), "sliding_attention": {"rope_theta": local}}:
            rope, settings["rope_local_base_freq"] = full, local
    scaling = {key: value for key, value in rope.items() if value is not None}
    scaling["type"] = scaling.pop("rope_type", scaling.get("type", "default"))
    for key in ("rope_theta", "partial_rotary_factor"):
        if key in scaling:
            settings[key] = scaling.pop(key)
    if scaling["type"] == "yarn":
        scaling = {"beta_fast": 32, "beta_slow": 1} | scaling  # transformers' defaults, which the builders lack
    if _TRAINED_LENGTH in scaling:
        # The builders look for it only here, and else scale Llama 3 by the whole context. Phi-3 refuses it there.
        settings.setdefault(_TRAINED_LENGTH, scaling[_TRAINED_LENGTH])
        if "long_factor" in scaling:
            del scaling[_TRAINED_LENGTH]
    return settings | {"rope_scaling": None if scaling["type"] == "default" else scaling}
