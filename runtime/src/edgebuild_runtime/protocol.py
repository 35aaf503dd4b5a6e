"""What the client and the worker say to each other.

Both run the same copy of this package, so the messages are pickled. The worker begins with `Installed`.

    Load      ->  Loaded
    bytes     ->  None, once genai's own processor has taken this PNG file
    Count     ->  a number of tokens
    Generate  ->  Started, then lists of Tokens, then an Answer

In place of any of these, the worker may send an Error. After an InvalidRequestError it goes on, and after any other it
exits. A request's number on the worker's standard input cancels that request, and the end of that input cancels all.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import List, Sequence, Union

from edgebuild_runtime.families.base import Pixels
from edgebuild_runtime.messages import Options
from edgebuild_runtime.tools import Tools

Segment = Union[str, List[int]]  # text that the tokenizer takes as a whole, or token ids
NUMBER_BYTES = 8
# genai sees a control token wherever its text stands. No token spans this noncharacter, and the model never sees it.
TOKEN_BREAK = "\ufdd0"


@dataclass(frozen=True)
class Installed:
    genai: str
    cuda: bool  # a build flag: true with no GPU
    gpu: bool  # the CUDA driver shows one
    onnxruntime: str | None
    numpy: str | None

    @property
    def best_provider(self) -> str:
        return "cuda" if self.cuda and self.gpu else "cpu"

    @property
    def shows_logits(self) -> bool:
        return release(self.genai) >= (0, 6)

    def numpy_fault(self, *, vision: bool) -> str | None:
        """Older releases' bindings misread NumPy 2's arrays, and do not notice."""
        if release(self.numpy or "1") >= (2,) and release(self.genai) < ((0, 7, 1) if vision else (0, 5)):
            return f"genai {self.genai} silently gives wrong answers with NumPy {self.numpy}."
        return None


@dataclass(frozen=True)
class Load:
    folder: str
    provider: str
    max_length: int
    resident: bool  # more than one request will come
    chat_format: str  # it tells control tokens from words
    warm_up: Generate | None = None  # the pictures that take most memory


@dataclass(frozen=True)
class Loaded:
    device: str


@dataclass(frozen=True)
class Count:
    segments: Sequence[Segment]
    with_start: bool


@dataclass(frozen=True)
class Generate:
    number: int
    question: str
    segments: Sequence[Segment]
    with_start: bool
    pictures: Sequence[Pixels]  # in the order of their places in the prompt
    options: Options
    strip: bool  # whether white space at the start of the answer is left out
    tools: Tools | None = None  # those that the model may call
    client: str = ""


@dataclass(frozen=True)
class Started:
    """The prompt fits, and the work on it begins."""

    prompt_tokens: int


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
