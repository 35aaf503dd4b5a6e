"""A model's folder, and the copy of its config that genai is given."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from edgebuild_runtime.errors import ModelError

CONFIG_NAME = "genai_config.json"
FILE_LIMIT = 64 * 2**20
# What `edgebuild setup`, a bundle and a deployment leave in an environment.
SETUP_RECORD = "share/edgebuild/setup.json"
SETUP_RECORD_FORMAT = 1
RELEASE_MODEL = "model"
RELEASE_SELF_TEST = "share/edgebuild/self-test"

Document = Dict[str, Any]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > FILE_LIMIT:
            raise ModelError(f"{path} is larger than {FILE_LIMIT // 2**20} MiB.")
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as cause:
        raise ModelError(f"Cannot read {path}: {cause.strerror}.") from cause
    except UnicodeDecodeError as cause:
        raise ModelError(f"{path} is not in UTF-8. Save it again in that encoding.") from cause


def read_json(path: Path) -> Document:
    """As genai does, this stops at the closing brace."""
    try:
        document, _ = json.JSONDecoder().raw_decode(read_text(path).lstrip())
    except (ValueError, RecursionError) as cause:
        raise ModelError(f"{path} is not valid JSON: {cause}") from cause
    if not isinstance(document, dict):
        raise ModelError(f"{path} does not hold a JSON object.")
    return document


def read_config(folder: Path) -> Document:
    config = read_json(folder / CONFIG_NAME)
    model = config.get("model")
    if not isinstance(model, dict) or not model.keys() >= {"decoder", "vocab_size", "context_length"}:
        raise ModelError(f"{folder / CONFIG_NAME} lacks model.decoder, model.vocab_size or model.context_length.")
    return config


def release_model(environment: Path, provider: str) -> Optional[Path]:
    """The model that came with a bundle or a deployment, else its self-test model."""
    for place in (RELEASE_MODEL, f"{RELEASE_SELF_TEST}-{provider}", f"{RELEASE_SELF_TEST}-cpu"):
        if (environment / place / CONFIG_NAME).is_file():
            return (environment / place).resolve()  # the environment may be a link, which the next release turns
    return None


def environment_model(environment: Path, provider: str) -> Path:
    """The model that `edgebuild setup`, a bundle or a deployment chose for this environment."""
    if (environment / SETUP_RECORD).is_file():
        record = read_json(environment / SETUP_RECORD)
        if record.get("format") != SETUP_RECORD_FORMAT or not isinstance(record.get("folder"), str):
            raise ModelError(f"This runtime cannot read {environment / SETUP_RECORD}. Run `edgebuild setup` again.")
        return Path(record["folder"])
    folder = release_model(environment, provider)
    if folder is None:
        raise ModelError(f"No model was set up for {environment}. Name a model's folder.")
    return folder


def drop_page_cache(folder: Path) -> None:
    """A Jetson's GPU shares the system's memory, and CUDA can fail rather than reclaim cached files."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with contextlib.suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class ConfiguredFolder:
    """An edited config in the empty folder `path`, beside links to the model's other files, which so stay unchanged."""

    def __init__(self, source: Path, path: Path, *, on_cuda: bool, release: Tuple[int, ...]) -> None:
        self.path = path
        self.config = read_config(source)
        self._on_cuda = on_cuda
        self._release = release
        for entry in source.iterdir():
            (path / entry.name).symlink_to(entry)
        # ORT 1.24.1 refuses a data file that is a link, so the graphs are reached through a link to their folder.
        (path / ".source").symlink_to(source)

        self.config.setdefault("search", {}).update(do_sample=False, num_beams=1, min_length=0)
        model = self.config["model"]
        model.setdefault("eos_token_id", model.get("pad_token_id", 0))
        model["decoder"].setdefault("session_options", {})
        for stage in model.values():
            if isinstance(stage, dict):
                self._configure_stage(stage)
        if model.keys() >= {"vision", "embedding"} and release == (0, 5):
            self._keep_colours()

    def write_config(self, pad_token: int) -> None:
        self.config["model"]["pad_token_id"] = pad_token
        self._replace(CONFIG_NAME, self.config)

    def _configure_stage(self, stage: Document) -> None:
        if stage.get("filename"):
            stage["filename"] = ".source/" + stage["filename"]
        if "session_options" in stage:  # a stage without its own follows the decoder
            options = stage["session_options"]
            options["provider_options"] = self._provider_options(options.get("provider_options", []))

    def _provider_options(self, configured: List[Document]) -> List[Document]:
        if not self._on_cuda:
            return []
        cuda = {}
        # By default ORT's arenas grow in powers of two. Exact sizes save that rounding, but a block can never serve a
        # larger request, so a KV cache that grows with each token would take new memory at every step.
        if self.config["search"].get("past_present_share_buffer"):
            cuda["arena_extend_strategy"] = "1" if self._release >= (0, 11) else "kSameAsRequested"
        for entry in configured:
            cuda.update(entry.get("cuda", {}))
        return [{"cuda": cuda}]

    def _keep_colours(self) -> None:
        """genai 0.5 decodes to RGB even when asked for BGR, so converting swaps red and blue."""
        document = read_json(self.path / "processor_config.json")
        steps = document["processor"]["transforms"]
        steps[:] = [step for step in steps if step["operation"]["type"] != "ConvertRGB"]
        self._replace("processor_config.json", document)

    def _replace(self, name: str, document: Document) -> None:
        (self.path / name).unlink()  # it may be a link to the user's file
        (self.path / name).write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
