"""Text to tokens, as tokenizer.json has it; and each token's own bytes."""

from __future__ import annotations

import functools
import itertools
import re
from pathlib import Path
from typing import Any, Sequence

from edgebuild_runtime.folder import Document, is_control_token, read_json
from edgebuild_runtime.protocol import TOKEN_BREAK, Segment
from edgebuild_runtime.tools import CALL_MARKS
from edgebuild_runtime.worker.splitter import SPACE, Splitter

_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
# A byte-level vocabulary spells each byte that has no visible letter in Latin-1 with one from U+0100 on.
_BYTES_BY_LETTER = dict(enumerate([*range(33), *range(127, 161), 173], start=256))
# Only these classes of transformers let add_bos_token overrule tokenizer.json.
_WITH_START_SETTING = ("Llama", "CodeLlama", "Gemma", "GPTNeoX", "Cohere")


class Tokenizer:
    def __init__(self, genai_tokenizer: Any, folder: Path, config: Document, chat_format: str) -> None:
        self._genai = genai_tokenizer
        document = read_json(folder / "tokenizer.json")
        settings = read_json(folder / "tokenizer_config.json")
        start = [config["model"].get("bos_token_id")]
        self._start = start if start != [None] and _adds_start(settings, document) else []
        vocabulary = document["model"]["vocab"]  # a Unigram model has a list of pieces and their scores
        pairs = vocabulary.items() if isinstance(vocabulary, dict) else zip(dict(vocabulary), itertools.count())
        self._spellings: dict[int, str] = {token: spelling for spelling, token in pairs}
        self._added = {added["id"]: _bytes_of_added(added, chat_format) for added in document.get("added_tokens") or ()}
        end = settings.get("eos_token")
        end = end.get("content") if isinstance(end, dict) else end
        self.ends = [added["id"] for added in document.get("added_tokens") or () if added["content"] == end]
        self._splitter = Splitter(document)
        # Up to 0.8, genai adds a start token. Up to 0.6, it adds an end token that the settings ask for in training.
        probe = list(genai_tokenizer.encode("a"))
        self._own_tokens = slice(int(probe[:1] == start), -1 if set(probe[1:]) & set(self.ends) else None)

    def encode(self, segments: Sequence[Segment], *, with_start: bool = False) -> list[int]:
        """`with_start` gives each text the start token, if the model has one and the text lacks it."""
        tokens: list[int] = []
        for segment in segments:
            if isinstance(segment, str):
                text = self._encode_text(segment)
                segment = self._start + text if with_start and text[:1] != self._start else text
            tokens += segment
        return tokens

    def piece(self, token: int) -> bytes:
        """What a token adds to a text, which may be part of a character. A control token adds nothing."""
        if token in self._added:
            return self._added[token]
        spelling = self._spellings.get(token, "")
        if self._splitter.is_byte_level:
            return spelling.translate(_BYTES_BY_LETTER).encode("latin-1", errors="replace")
        byte = _BYTE_FALLBACK.fullmatch(spelling)
        return bytes.fromhex(byte[1]) if byte else spelling.replace(SPACE, " ").encode()

    def _encode_text(self, text: str) -> list[int]:
        tokens: list[int] = []
        for part in self._splitter.split(text):
            if isinstance(part, int):
                tokens.append(part)
            else:  # no vocabulary joins the break to a letter, so any space of genai's goes with it
                unwanted = self._break_length if part[0] == TOKEN_BREAK else 0
                tokens += self._by_genai(part)[unwanted:]
        return tokens

    @functools.cached_property
    def _break_length(self) -> int:
        return len(self._by_genai(TOKEN_BREAK))

    def _by_genai(self, text: str) -> list[int]:
        return list(map(int, self._genai.encode(text)[self._own_tokens]))


def _adds_start(settings: Document, tokenizer: Document) -> bool:
    """As transformers decides it."""
    step = tokenizer.get("post_processor") or {}
    by_template = any("SpecialToken" in each.get("single", [{}])[0] for each in step.get("processors", [step]))
    has_setting = str(settings.get("tokenizer_class")).startswith(_WITH_START_SETTING)
    return bool(settings.get("add_bos_token", by_template)) if has_setting else by_template


def _bytes_of_added(added: Document, chat_format: str) -> bytes:
    content: str = added["content"]
    is_hidden = is_control_token(added, chat_format) and content not in CALL_MARKS
    return b"" if is_hidden else content.replace(SPACE, " ").encode()
