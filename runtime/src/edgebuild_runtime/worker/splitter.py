"""The steps of tokenizer.json that come before its vocabulary. Each release of genai follows another part of them."""

from __future__ import annotations

import re
import unicodedata
from typing import Iterable, Iterator

from edgebuild_runtime.folder import Document
from edgebuild_runtime.protocol import TOKEN_BREAK

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
_MAYBE_MISREAD_DIGIT = re.compile(r"(?<=\s)\d|[^\W\0-\x7f]")
_SPACES_BEFORE_NO_LETTER = re.compile(r"(?<! ) {2,}(?! |[^\W\d_])")


class Splitter:
    def __init__(self, document: Document) -> None:
        normalizers = _steps(document.get("normalizer"), "normalizers")
        pre_tokenizers = _steps(document.get("pre_tokenizer"), "pretokenizers")
        self.is_byte_level = "ByteLevel" in _steps(document.get("decoder"), "decoders")
        self._is_composed = "NFC" in normalizers
        self._sets_digits_apart = {"Digits", "ByteLevel"} <= pre_tokenizers.keys()
        self._sets_each_digit_apart = bool(pre_tokenizers.get("Digits", {}).get("individual_digits"))
        # SentencePiece begins a text with a space, and the file says whether one follows an added token too.
        self._sets_spaces = isinstance(document["model"]["vocab"], dict) and not self.is_byte_level
        self._prefix = " " if self._sets_spaces and "Prepend" in normalizers else ""
        metaspace = pre_tokenizers.get("Metaspace", {})
        has_scheme = self._sets_spaces and metaspace and metaspace.get("add_prefix_space", True)
        self._scheme = metaspace.get("prepend_scheme", "always") if has_scheme else "never"
        self._has_prefix = bool(self._prefix) or self._scheme != "never"
        # genai finds the others, of which Gemma has thousands.
        added = document.get("added_tokens") or ()
        added = [token for token in added if self._has_prefix or token.get("lstrip") or token.get("rstrip")]
        self._as_written = _AddedTokens({each["content"]: each for each in added if not each.get("normalized")})
        self._as_normalised = _AddedTokens(
            {self._normalised(each["content"]): each for each in added if each.get("normalized")}
        )

    def split(self, text: str) -> Iterator[str | int]:
        """Tokens, and texts for genai. One that begins with TOKEN_BREAK must get no space from genai."""
        parts = self._as_written.found_in([text])
        parts = (self._normalised(part) if part and isinstance(part, str) else part for part in parts)
        for place, part in enumerate(self._as_normalised.found_in(parts)):
            if isinstance(part, int):
                yield part
            elif part:
                yield from self._cut(self._spaced(part, is_first=place == 0))

    def _normalised(self, text: str) -> str:
        return self._prefix + (unicodedata.normalize("NFC", text) if self._is_composed else text)

    def _spaced(self, text: str, *, is_first: bool) -> str:
        takes_space = self._scheme == "always" or (self._scheme == "first" and is_first)
        if takes_space and not text.startswith((" ", SPACE)):
            text = f" {text}"
        if self._has_prefix:  # from 0.9, genai would set the last of these spaces apart
            text = _SPACES_BEFORE_NO_LETTER.sub(lambda found: SPACE * len(found[0]), text)
        return TOKEN_BREAK + text if self._sets_spaces else text

    def _cut(self, text: str) -> Iterator[str]:
        cuts = {found.start() for found in re.finditer(TOKEN_BREAK, text)}
        # Such a tokenizer joins a digit to nothing. genai would give it the space before it, and a ² to its neighbours.
        for found in _MAYBE_MISREAD_DIGIT.finditer(text) if self._sets_digits_apart else ():
            if unicodedata.category(found[0]).startswith("N"):
                cuts.update(found.span() if self._sets_each_digit_apart else [found.start()])
        ends = sorted({0, *cuts, len(text)})
        return (text[start:end] for start, end in zip(ends, ends[1:]))


class _AddedTokens:
    def __init__(self, by_text: dict[str, Document]) -> None:
        self._by_text = by_text
        longest_first = "|".join(map(re.escape, sorted(by_text, key=len, reverse=True)))
        self._pattern = re.compile(longest_first or "(?!)")

    def found_in(self, parts: Iterable[str | int]) -> Iterator[str | int]:
        """A text, which may be empty, comes before and after each."""
        for part in parts:
            if isinstance(part, int):
                yield part
                continue
            first, *following = self._pattern.split(part)
            for found, after in zip(self._pattern.findall(part), following):
                token = self._by_text[found]
                yield first.rstrip() if token.get("lstrip") else first
                yield token["id"]
                first = after.lstrip() if token.get("rstrip") else after
            yield first


def _steps(step: Document | None, plural: str) -> dict[str, Document]:
    return {each.get("type"): each for each in step.get(plural, [step])} if step else {}
