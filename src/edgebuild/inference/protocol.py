"""The worker's events as edgebuild reads them. edgebuild_runtime.protocol describes the exchange."""

from dataclasses import dataclass
from typing import Any

import msgspec

from edgebuild.findings import Finding, error
from edgebuild.model.exports import Provider
from edgebuild.system.versions import satisfies
from edgebuild_runtime.messages import Request


@dataclass(frozen=True, kw_only=True)
class Job:
    """All that one worker does. It is complete in itself but for `model`, a folder on the worker's machine."""

    model: str
    provider: Provider
    max_length: int  # of a prompt and its answer together
    questions: tuple[str, ...]  # the request's prompts, before the chat format was applied
    request: Request

    def to_fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "provider": self.provider,
            "max_length": self.max_length,
            "questions": self.questions,
            **self.request.to_fields(),
        }


class _Event(msgspec.Struct, frozen=True, tag_field="event"):
    pass


class GenaiInfo(_Event, frozen=True, tag="installed"):
    genai: str
    cuda: bool  # a build flag: true with no GPU
    onnxruntime: str | None
    numpy: str | None

    @property
    def faults(self) -> list[Finding]:
        if self.numpy and satisfies(self.genai, "<0.5") and satisfies(self.numpy, ">=2"):
            message = f"genai {self.genai} silently returns wrong tokens with NumPy {self.numpy}."
            return [error("genai-numpy", message, "Install an older one there: `pip install 'numpy<2'`.")]
        return []


class Loaded(_Event, frozen=True, tag="loaded"):
    device: str


class Text(_Event, frozen=True, tag="text"):
    """More of the answer that comes next."""

    text: str


class Answered(_Event, frozen=True, tag="answer"):
    text: str
    complete: bool  # the model ended it, and not a limit
    prompt_tokens: int
    new_tokens: int
    first_token_seconds: float | None
    tokens_per_second: float | None  # after the first token
    peak_memory_mb: int  # resident memory of the worker


class Refused(_Event, frozen=True, tag="refused"):
    code: str
    message: str
    tokens: int = 0
    limit: int = 0


class Failed(_Event, frozen=True, tag="failed"):
    message: str


Event = GenaiInfo | Loaded | Text | Answered | Refused | Failed


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of `results`. `provider` is the device that genai reported, not the one asked for."""

    prompt: str
    text: str
    provider: str
    genai: str
    complete: bool
    prompt_tokens: int
    new_tokens: int
    first_token_seconds: float | None
    tokens_per_second: float | None
    peak_memory_mb: int

    @property
    def figures(self) -> str:
        parts = [f"{self.prompt_tokens} prompt tokens", f"{self.new_tokens} new"]
        if self.first_token_seconds is not None:
            parts.append(f"first after {self.first_token_seconds:.2f} s")
        if self.tokens_per_second is not None:
            parts.append(f"{self.tokens_per_second:.1f} tokens/s")
        return ", ".join([*parts, f"peak memory {self.peak_memory_mb} MiB"])
