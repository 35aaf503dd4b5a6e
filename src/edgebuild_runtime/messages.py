"""What a model is asked, and what it gives back."""

import base64
import dataclasses
import json
import numbers
import re
from dataclasses import dataclass
from typing import Any, Dict, Optional, Sequence

from edgebuild_runtime.errors import InvalidRequestError

ROLES = ("system", "user", "assistant")
PROMPT_CHARACTER_LIMIT = 2**20
STOP_LIMIT, STOP_CHARACTER_LIMIT = 16, 256
_HIGHEST_FACTOR = 100  # for the temperature and the repetition penalty


@dataclass(frozen=True)
class Message:
    """One turn of a conversation. Each image is a path, a file's bytes, a Pillow image or a NumPy frame in RGB."""

    role: str
    text: str
    images: Sequence[Any] = ()

    def __post_init__(self) -> None:
        _require(self.role in ROLES, f"A message's role is one of {', '.join(ROLES)}, and not {self.role!r}.")
        _require(isinstance(self.text, str), "A message's text must be a string.")
        _require(isinstance(self.images, (list, tuple)), "Give images as a list, even if there is only one.")


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 always takes the likeliest token. A `top_k` of 0 stands for genai's default."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: Optional[float] = None  # None keeps that of the model's config
    seed: Optional[int] = None

    def __post_init__(self) -> None:
        for name in ("temperature", "top_p"):
            _require(isinstance(getattr(self, name), numbers.Real), f"{name} must be a number.")
        _require(0 <= self.temperature <= _HIGHEST_FACTOR, f"temperature must be from 0 to {_HIGHEST_FACTOR}.")
        _require(0 < self.top_p <= 1, "top_p must be above 0, and at most 1.")
        _require(isinstance(self.top_k, int) and self.top_k >= 0, "top_k must be a whole number, 0 or more.")
        _require(self.seed is None or isinstance(self.seed, int), "seed must be a whole number.")
        if self.repetition_penalty is not None:
            problem = f"repetition_penalty must be above 0, and at most {_HIGHEST_FACTOR}."
            _require(0 < self.repetition_penalty <= _HIGHEST_FACTOR, problem)


@dataclass(frozen=True)
class Request:
    """Prompts that are already in the model's chat format, and the RGB PNG files that go with each of them."""

    prompts: Sequence[str]
    images: Sequence[bytes] = ()
    max_new_tokens: Optional[int] = None  # None goes on until max_length
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    stop: Sequence[str] = ()
    strip: bool = True  # whether white space at the start of an answer is left out

    def __post_init__(self) -> None:
        _require(len(self.prompts) > 0, "There is no prompt.")
        for prompt in self.prompts:
            _require(len(prompt) <= PROMPT_CHARACTER_LIMIT, f"A prompt has over {PROMPT_CHARACTER_LIMIT} characters.")
            # genai would silently end the prompt at a NUL.
            _require(not re.search("[\0\ud800-\udfff]", prompt), "A prompt holds a NUL, or is not valid Unicode.")
        if self.max_new_tokens is not None:
            is_count = isinstance(self.max_new_tokens, int) and self.max_new_tokens > 0
            _require(is_count, "max_new_tokens must be a whole number, 1 or more.")
        _require(isinstance(self.stop, (list, tuple)), "stop must be a string, or a list of strings.")
        _require(len(self.stop) <= STOP_LIMIT, f"There can be at most {STOP_LIMIT} stop strings.")
        for stop in self.stop:
            is_usable = isinstance(stop, str) and 0 < len(stop) <= STOP_CHARACTER_LIMIT
            _require(is_usable, f"A stop string has 1 to {STOP_CHARACTER_LIMIT} characters.")

    @classmethod
    def from_fields(cls, fields: Dict[str, Any]) -> "Request":
        """The reverse of `to_fields`. Keys that are no field are passed over."""
        values = {field.name: fields[field.name] for field in dataclasses.fields(cls) if field.name in fields}
        values["images"] = [base64.b64decode(image) for image in fields.get("images", ())]
        values["sampling"] = Sampling(**fields.get("sampling", {}))
        return cls(**values)

    def to_fields(self) -> Dict[str, Any]:
        """As data that JSON can hold."""
        return {**dataclasses.asdict(self), "images": [base64.b64encode(image).decode() for image in self.images]}

    def encode(self) -> bytes:
        """As a line for the worker."""
        return json.dumps(self.to_fields()).encode() + b"\n"


@dataclass(frozen=True)
class Started:
    """A prompt fits, and the work on it begins."""

    prompt_tokens: int


@dataclass(frozen=True)
class Text:
    """More of the answer that comes next, up to `token`. What may be the start of a stop string is held back."""

    text: str
    token: Optional[int]


@dataclass(frozen=True)
class Answer:
    """`finish_reason` is "end" if the model ended it, "stop" at a stop string, "length" at a limit, or "cancelled"."""

    text: str
    finish_reason: str
    prompt_tokens: int
    new_tokens: int
    first_token_seconds: Optional[float]
    tokens_per_second: Optional[float]  # after the first token

    @property
    def complete(self) -> bool:
        return self.finish_reason in ("end", "stop")

    def __str__(self) -> str:
        return self.text


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidRequestError(problem)
