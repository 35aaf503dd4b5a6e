"""genai refuses a config with a key that it does not know. Which releases know which is a table made from wheels."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from edgebuild.model.config import Document
from edgebuild.system import process
from edgebuild.system.resources import guest_script

TABLE = Path(__file__).with_name("settings.json")  # tools/settings_table.py writes it
SECTIONS = (
    "model",
    "model.decoder",
    "model.decoder.inputs",
    "model.decoder.outputs",
    "model.vision",
    "model.vision.inputs",
    "model.vision.outputs",
    "model.embedding",
    "model.embedding.inputs",
    "model.embedding.outputs",
    "model.decoder.session_options",
    "search",
)
ANY_KEY = "*"
_KINDS = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


def settings_of(document: Document, section: str = "") -> Iterator[str]:
    """Each entry in one of SECTIONS, as "search.top_k: number", and the type, as "model.type = phi3v"."""
    for key, value in document.items():
        path = f"{section}.{key}" if section else key
        if path == "model.type":
            yield f"{path} = {value}"
        elif section:
            yield f"{path}: {_KINDS.get(type(value), 'null')}"
        if path in SECTIONS and isinstance(value, dict):
            yield from settings_of(value, path)


def genai_versions(setting: str) -> str | None:
    """The releases that take a setting, as a specifier, which is empty for all of them. None if the table lacks it."""
    path, _, kind = setting.rpartition(": ")
    enclosing = [name for name in SECTIONS if path.startswith(f"{name}.")]
    section = max(enclosing, key=len, default="")
    return _table().get(setting, _table().get(f"{section}.{ANY_KEY}: {kind}"))


def genai_versions_of_key(key: str) -> str | None:
    """As `genai_versions`, for a key or model type whose section is not known. None if that matters."""
    found = {versions for setting, versions in _table().items() if re.search(rf"[. ]{re.escape(key)}(:|$)", setting)}
    return found.pop() if len(found) == 1 else None


def genai_complaints(python: process.Argument, configs: Sequence[Document]) -> list[str] | None:
    """What the genai installed for `python` says against each config, or None if it cannot be asked."""
    script = guest_script("try_configs.py")
    result = process.run([python, "-B", script], cwd=script.parent, stdin=msgspec.json.encode(configs), timeout=900)
    try:
        return msgspec.json.decode(result.stdout.rstrip().rpartition("\n")[2], type=list[str])
    except msgspec.DecodeError:
        return None


@functools.cache
def _table() -> dict[str, str]:
    grouped = msgspec.json.decode(TABLE.read_bytes(), type=dict[str, list[str]])
    table = {}
    for versions, settings in grouped.items():
        table.update(dict.fromkeys(settings, versions))
    return table
