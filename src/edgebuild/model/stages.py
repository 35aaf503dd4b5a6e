"""The graphs that a config names, for every type of model."""

from collections.abc import Iterator
from typing import NamedTuple

from edgebuild.model.config import Document

_DEEPEST_PIPELINE = 4
TEXT_TYPES = frozenset(
    """chatglm decoder gemma gemma2 gemma3_text gpt2 gptoss granite llama mistral nemotron olmo phi phi3 phi3small
    phimoe qwen2 qwen3 smollm3""".split()  # noqa: SIM905
)


class NamedGraph(NamedTuple):
    stage: str  # such as "encoder", or "decoder.pipeline.head"
    filename: str
    is_loaded: bool  # genai passes over a stage that the model's type does not have


def named_graphs(config: Document) -> list[NamedGraph]:
    model = config["model"]
    loaded = _stages_of(model.get("type"))
    graphs = []
    for section, content in model.items():
        for stage, filename in _filenames(section, content, depth=0):
            graphs.append(NamedGraph(stage, filename, is_loaded=loaded is None or section in loaded))
    return graphs


def _stages_of(model_type: object) -> tuple[str, ...] | None:
    """None stands for all that the config has."""
    if model_type == "phi3v":
        return ("vision", "embedding", "decoder")
    return ("decoder",) if model_type in TEXT_TYPES else None


def _filenames(stage: str, content: object, depth: int) -> Iterator[tuple[str, str]]:
    if depth > _DEEPEST_PIPELINE:
        return
    if isinstance(content, list):
        for entry in content:
            yield from _filenames(stage, entry, depth + 1)
    elif isinstance(content, dict):
        for key, value in content.items():
            if key == "filename" and value and isinstance(value, str):
                yield stage, value
            elif key not in ("inputs", "outputs", "session_options"):
                yield from _filenames(f"{stage}.{key}", value, depth + 1)
