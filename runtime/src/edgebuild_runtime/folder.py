"""Finding a model's folder, and reading its files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Dict

from edgebuild_runtime.errors import ModelError

CONFIG_NAME = "genai_config.json"
FILE_LIMIT = 64 * 2**20
# What `edgebuild setup`, a bundle and a deployment leave in an environment.
SETUP_RECORD = "share/edgebuild/setup.json"
SETUP_RECORD_FORMAT = 1
RELEASE_MODEL = "model"
RELEASE_SELF_TEST = "share/edgebuild/self-test"

# A section comes before its keys, and a question mark says that a key may be missing.
_VALUES: dict[str, type] = {
    "model": dict,
    "model.type": str,
    "model.vocab_size": int,
    "model.context_length": int,
    "model.decoder": dict,
    "model.decoder.filename": str,
    "model.decoder.num_hidden_layers": int,
    "model.decoder.num_key_value_heads?": int,
    "model.decoder.head_size?": int,
    "model.decoder.hidden_size?": int,
    "model.decoder.outputs?": dict,
    "model.embedding?": dict,
    "model.embedding.filename?": str,
    "model.speech?": dict,
    "model.speech.filename?": str,
    "model.vision?": dict,
    "model.vision.filename": str,
    "model.vision.config_filename?": str,
    "model.vision.inputs?": dict,
    "model.vision.outputs?": dict,
    "search?": dict,
}
_KINDS = {dict: "an object", str: "a string", int: "a whole number above 0"}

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
    """With the values checked that the runtime itself reads, or that end genai's process if they are wrong."""
    path = folder / CONFIG_NAME
    config = read_json(path)
    for key, kind in _VALUES.items():
        _check_value(config, key.rstrip("?"), kind, path, is_optional=key.endswith("?"))
    ends = end_tokens(config)
    if not all(isinstance(end, (int, float)) and 0 <= end < config["model"]["vocab_size"] for end in ends):
        raise ModelError(f"In {path}, model.eos_token_id must name tokens below model.vocab_size.")
    return config


def _check_value(config: Document, key: str, kind: type, path: Path, *, is_optional: bool) -> None:
    *sections, name = key.split(".")
    for part in sections:
        if part not in config:  # an optional section
            return
        config = config[part]
    if is_optional and name not in config:
        return
    value: Any = config.get(name)
    if kind is int and isinstance(value, float) and value.is_integer():
        value = config[name] = int(value)  # genai takes 4096.0 too
    is_in_range = not isinstance(value, int) or (0 if is_optional else 1) <= value < 2**31
    if not (isinstance(value, kind) and is_in_range):
        raise ModelError(f"In {path}, {key} must be {_KINDS[kind]}, and is {json.dumps(value)[:40]}.")


def end_tokens(config: Document) -> list[int]:
    ends = config["model"].get("eos_token_id", config["model"].get("pad_token_id", 0))
    return ends if isinstance(ends, list) else [ends]


def is_control_token(added: Document, chat_format: str) -> bool:
    """Other added tokens are words, such as a fine-tune's labels, or runs of spaces. Some exports mark none special."""
    content: str = added["content"]
    return content.startswith("<|") or bool(added.get("special") and content in chat_format)


def processor_steps(folder: Path, config: Document) -> dict[str, Document]:
    """The attributes of each step of genai's processor, by its type. There are none without that file."""
    path = folder / config["model"].get("vision", {}).get("config_filename", "processor_config.json")
    if not path.is_file():
        return {}
    try:
        steps = [step["operation"] for step in read_json(path)["processor"]["transforms"]]
        return {step["type"]: dict(step.get("attrs", {})) for step in steps}
    except (KeyError, TypeError, ValueError) as cause:
        raise ModelError(
            f"{path} is not a config of genai's processor. Use that of the model's ONNX export."
        ) from cause


def release_model(environment: Path, provider: str) -> Path | None:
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
