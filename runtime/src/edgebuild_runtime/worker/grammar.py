"""Holding an answer to a schema, a pattern, a list of choices or the tools' arguments, by masking the logits.

genai's own `set_guidance` is only in PyPI's wheels, so llguidance is used from outside.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebuild_runtime.errors import InvalidRequestError, require
from edgebuild_runtime.messages import Options
from edgebuild_runtime.tools import Tools
from edgebuild_runtime.worker.schemas import literal, rules_of
from edgebuild_runtime.worker.tokenizer import Tokenizer

_ANY_TEXT = r"/(?s:.*)/"
_TEXT_BUT_NO_CALL = r"/\s*([^{\s](?s:.*))?/"
_LONGEST_COMPLAINT = 400
_FEW_TOKENS = 256  # as in a key or a choice; free text allows thousands


def grammar_of(options: Options, tools: Tools | None) -> str | None:
    """In llguidance's Lark syntax. None leaves the answer free."""
    rules = {}
    space = '" "?'  # many tokenizers begin an answer's first word with one, which is then left out
    if options.schema is not None:
        rules = rules_of("answer", options.schema)
    elif options.choices:
        rules["answer"] = " | ".join(map(literal, options.choices))
    elif options.regex is not None:
        rules["answer"], space = f"/{_llguidance().regex_to_lark(options.regex, 'd')}/", ""  # \d is 0 to 9
    if not tools:
        return _rules(start=f"{space} answer", **rules) if rules else None

    form, schemas = tools.format, tools.schemas
    names = [tools.choice] if tools.choice in schemas else list(schemas)
    for number, name in enumerate(names):
        rules.update(rules_of(f"tool{number}", schemas[name]))
    calls = [f"{literal(form.head(name))} tool{number}" for number, name in enumerate(names)]
    rules["call"] = f"({' | '.join(calls)}) {literal('}' + form.closing)}"
    rules["calls"] = "call"
    if tools.parallel and form.parallel and tools.choice not in schemas:
        between = literal(f"\n{form.opening}")
        rules["calls"] += f" ({between} call)*"

    only_calls = f"{space} {literal(form.opening)} calls"
    if tools.is_required:
        return _rules(start=only_calls, **rules)
    if options.has_form:
        return _rules(start=f"{only_calls} | {space} answer", **rules)
    if not form.opening:
        return _rules(start=f"{only_calls} | {_TEXT_BUT_NO_CALL}", **rules)
    mark = form.opening.rstrip()
    rules["before[lazy]"] = f"TEXT {literal(mark)}"
    return _rules(start=f"TEXT | before {literal(form.opening[len(mark) :])} calls", TEXT=_ANY_TEXT, **rules)


class Vocabulary:
    """A model's tokens as llguidance takes them. It sees just the bytes that an answer's text is made of."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, size: int, end_tokens: list[int]) -> None:
        pieces = [b"" if token in end_tokens else tokenizer.piece(token) for token in range(size)]
        self.tokens = [piece or b"<%d>" % token for token, piece in enumerate(pieces)]
        self.special_token_ids = [token for token, piece in enumerate(pieces) if not piece]
        self.eos_token_id = end_tokens[0]
        self.ends = end_tokens
        tokens = {piece: token for token, piece in enumerate(pieces)}
        self.closers = {mark: tokens[mark] for mark in (b"}", b"]", b'"') if mark in tokens}
        self.space = tokens.get(b" ")
        # The bytes that follow a space only if that is a token of its own, as digits mostly do.
        self.after_space = [tokens[piece] for piece in tokens if len(piece) == 1 and b" " + piece not in tokens]
        self._indexed = _llguidance().LLTokenizer(_llguidance().TokenizerWrapper(self))

    def __call__(self, text: object) -> list[int]:
        return []  # llguidance asks for a text's tokens only to force them, and the grammars turn that off

    def mask(self, grammar: str) -> Mask:
        limits = _llguidance().LLParserLimits(verbose_errors=False)
        return Mask(_llguidance().LLMatcher(self._indexed, grammar, log_level=0, limits=limits), self)


class Mask:
    def __init__(self, matcher: Any, vocabulary: Vocabulary) -> None:
        self._matcher = matcher
        self._ends = vocabulary.ends
        self._vocabulary = vocabulary
        self._next = self._compute()

    def apply(self, logits: NDArray[np.float32]) -> None:
        allowed, closers = self._allowed(), self._vocabulary.closers
        # A model that wants to end too early closes what is open, and does not ramble on to its limit.
        marks = [mark for mark, token in closers.items() if allowed[token]]
        if marks and not self._matcher.is_accepting():
            closer = closers[b'"' if len(marks) == len(closers) else marks[0]]  # a string takes them all
            logits[closer] = max(logits[closer], logits[self._ends].max())
        logits[~allowed] = -np.inf

    def take(self, token: int) -> None:
        if token not in self._ends:
            self._matcher.consume_token(token)
            self._next = self._compute()

    def _allowed(self) -> NDArray[np.bool_]:
        """A model has never seen "true" after " ", or "rue" after " t". It would take such a path at random."""
        vocabulary = self._vocabulary
        bits = np.unpackbits(np.frombuffer(self._next, np.uint8), count=len(vocabulary.tokens), bitorder="little")
        allowed = bits.astype(bool)
        allowed[self._ends] = False
        space = vocabulary.space
        if space is not None and allowed[space]:
            following = [*vocabulary.after_space, vocabulary.eos_token_id]
            allowed[space] = any(self._matcher.validate_tokens([space, token]) == 2 for token in following)
        if np.count_nonzero(allowed) <= _FEW_TOKENS:
            tokens = {vocabulary.tokens[token]: int(token) for token in np.flatnonzero(allowed)}
            for piece, token in tokens.items():
                longer = [other for other in tokens if other != piece and other.startswith(piece)]
                if longer and (piece + self._forced_after(token)).startswith(tuple(longer)):
                    allowed[token] = False
        allowed[self._ends] = self._matcher.is_accepting()
        return allowed

    def _forced_after(self, token: int) -> bytes:
        self._matcher.consume_token(token)
        forced: bytes = self._matcher.compute_ff_bytes()
        self._matcher.rollback(1)
        return forced

    def _compute(self) -> bytes:
        mask: bytes = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            complaint = self._matcher.get_error().partition("\n  ")[0]
            complaint = complaint.rpartition("failed to compile JSON schema: ")[2][:_LONGEST_COMPLAINT]
            if "coerce_one_of" in complaint:  # an option that a request cannot set
                complaint = "a value can fit several choices of its oneOf. Write anyOf."
            raise InvalidRequestError(f"An answer cannot be held to this schema: {complaint}")
        return mask


def _llguidance() -> Any:
    require(sys.version_info >= (3, 9), "Schemas and tools need llguidance, which has no wheel for Python 3.8.")
    try:
        import llguidance
    except ImportError as cause:
        raise InvalidRequestError("Schemas and tools need llguidance. Install it beside genai.") from cause
    return llguidance


def _rules(**rules: str) -> str:
    return "\n".join(['%llguidance {"no_forcing": true}', *(f"{name}: {rule}" for name, rule in rules.items())])
