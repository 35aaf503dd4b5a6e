"""Text to tokens, with the steps of tokenizer.json that genai passes over; and each token's own bytes."""

from __future__ import annotations

import itertools
import re
import unicodedata
from pathlib import Path
from typing import Any, Sequence

from edgebuild_runtime.folder import Document, is_control_token, read_json
from edgebuild_runtime.protocol import TOKEN_BREAK, Segment
from edgebuild_runtime.tools import CALL_MARKS

_BEFORE_A_WORD = re.compile(r"(?<=\s)(?=\w)")
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
# A byte-level vocabulary spells each byte that has no visible letter in Latin-1 with one from U+0100 on.
_BYTES_BY_LETTER = dict(enumerate([*range(33), *range(127, 161), 173], start=256))


class Tokenizer:
    def __init__(self, genai_tokenizer: Any, folder: Path, config: Document, chat_format: str) -> None:
        self._genai = genai_tokenizer
        document = read_json(folder / "tokenizer.json")
        settings = read_json(folder / "tokenizer_config.json")
        start = [config["model"].get("bos_token_id")]
        self._start = start if start != [None] and _adds_start(settings, document) else []
        self._genai_adds_start = list(genai_tokenizer.encode("a")[:1]) == start  # it does up to 0.8
        vocabulary = document["model"]["vocab"]  # a Unigram model has a list of pieces and their scores
        pairs = vocabulary.items() if isinstance(vocabulary, dict) else zip(dict(vocabulary), itertools.count())
        self._spellings: dict[int, str] = {token: spelling for spelling, token in pairs}
        self._added = {added["id"]: _bytes_of_added(added, chat_format) for added in document.get("added_tokens") or ()}
        end = settings.get("eos_token")
        end = end.get("content") if isinstance(end, dict) else end
        self.ends = [added["id"] for added in document.get("added_tokens") or () if added["content"] == end]
        taking_space = [
            re.escape(added["content"]) for added in document.get("added_tokens") or () if added.get("lstrip")
        ]
        self._taken_space = re.compile(rf"(?<!\s)\s+(?={'|'.join(taking_space)})") if taking_space else None
        self._is_byte_level = "ByteLevel" in _steps(document.get("decoder"), "decoders")
        self._is_composed = "NFC" in _steps(document.get("normalizer"), "normalizers")
        self._sets_digits_apart = {"Digits", "ByteLevel"} <= _steps(document.get("pre_tokenizer"), "pretokenizers")

    def encode(self, segments: Sequence[Segment], *, with_start: bool = False) -> list[int]:
        """`with_start` gives each text the start token, if the model has one and the text lacks it."""
        tokens: list[int] = []
        for segment in segments:
            if isinstance(segment, str):
                text = self._encode_text(segment) if segment else []
                segment = self._start + text if with_start and text[:1] != self._start else text
            tokens += segment
        return tokens

    def piece(self, token: int) -> bytes:
        """What a token adds to a text, which may be part of a character. A control token adds nothing."""
        if token in self._added:
            return self._added[token]
        spelling = self._spellings.get(token, "")
        if self._is_byte_level:
            return spelling.translate(_BYTES_BY_LETTER).encode("latin-1", errors="replace")
        byte = _BYTE_FALLBACK.fullmatch(spelling)
        return bytes.fromhex(byte[1]) if byte else spelling.replace(_SPACE, " ").encode()

    def _encode_text(self, text: str) -> list[int]:
        first, *others = text.split(TOKEN_BREAK)
        tokens = self._encode_unbroken(first) if first else []
        for other in others:  # after a newline, SentencePiece adds no space
            tokens += self._encode_unbroken(f"\n{other}")[len(self._encode_unbroken("\n")) :]
        return tokens

    def _encode_unbroken(self, text: str) -> list[int]:
        if self._is_composed:
            text = unicodedata.normalize("NFC", text)
        if self._taken_space:
            text = self._taken_space.sub("", text)
        # Such a tokenizer never gives a digit the space before it, and genai would.
        cuts = [found.start() for found in _BEFORE_A_WORD.finditer(text)] if self._sets_digits_apart else []
        cuts = [cut for cut in cuts if unicodedata.category(text[cut]).startswith("N")]
        tokens: list[int] = []
        for start, end in zip([0, *cuts], [*cuts, len(text)]):
            tokens += map(int, self._genai.encode(text[start:end])[self._genai_adds_start :])
        return tokens


def _adds_start(settings: Document, tokenizer: Document) -> bool:
    """As transformers decides it."""
    step = tokenizer.get("post_processor") or {}
    by_template = any("SpecialToken" in each.get("single", [{}])[0] for each in step.get("processors", [step]))
    return bool(settings.get("add_bos_token", by_template))


def _bytes_of_added(added: Document, chat_format: str) -> bytes:
    content: str = added["content"]
    is_hidden = is_control_token(added, chat_format) and content not in CALL_MARKS
    return b"" if is_hidden else content.replace(_SPACE, " ").encode()


def _steps(step: Document | None, plural: str) -> set[str]:
    return {each.get("type") for each in step.get(plural, [step])} if step else set()
