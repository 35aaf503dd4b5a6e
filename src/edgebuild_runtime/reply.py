"""From one prompt's new tokens to its text."""

import time
from typing import Callable, Collection, List, Optional, Sequence

from edgebuild_runtime.messages import Answer, Text


class Reply:
    def __init__(
        self, decode: Callable[[int], str], *, end_tokens: Collection[int], pad: int, stop: Sequence[str], strip: bool
    ) -> None:
        self.prompt_tokens = 0
        self.started = time.perf_counter()
        self.finish_reason: Optional[str] = None
        self._decode = decode
        self._end_tokens = end_tokens
        self._pad = pad
        self._stop = stop
        self._strip = strip
        self._times: List[float] = []
        self._text = ""
        self._taken = 0
        self._new_token: Optional[int] = None
        # Up to genai 0.7.1, CUDA returns pad tokens in place of the end token. They are text only if more text follows.
        self._held_pads = 0

    def add(self, token: int, now: float) -> None:
        if self.finish_reason:
            return
        if token in self._end_tokens:
            self.finish_reason = "end"
        elif token == self._pad:
            self._held_pads += 1
        else:
            for each in [self._pad] * self._held_pads + [token]:
                self._times.append(now)
                self._text += self._text_of(each)
            self._held_pads = 0
            self._new_token = token
            if self._strip:
                self._text = self._text.lstrip()
            self._cut_at_stop_string()

    def finish(self, reason: str) -> None:
        """No more tokens come. `reason` counts if the reply has not ended by itself."""
        if not self.finish_reason:
            self.finish_reason = "end" if self._held_pads else reason

    def take_text(self) -> Text:
        """What is new since the last call, but for an end that may turn out to be a stop string."""
        end = len(self._text) if self.finish_reason else self._start_of_possible_stop()
        text = Text(self._text[self._taken : end], self._new_token)
        self._taken = end
        self._new_token = None
        return text

    def answer(self) -> Answer:
        assert self.finish_reason is not None
        first_token_seconds = tokens_per_second = None
        if self._times:
            first_token_seconds = self._times[0] - self.started
            if self._times[-1] > self._times[0]:
                tokens_per_second = (len(self._times) - 1) / (self._times[-1] - self._times[0])
        return Answer(
            text=self._text,
            finish_reason=self.finish_reason,
            prompt_tokens=self.prompt_tokens,
            new_tokens=len(self._times),
            first_token_seconds=first_token_seconds,
            tokens_per_second=tokens_per_second,
        )

    def _text_of(self, token: int) -> str:
        try:
            return self._decode(token)
        except UnicodeDecodeError:  # sampling can choose bytes that make no character
            return "\N{REPLACEMENT CHARACTER}"

    def _cut_at_stop_string(self) -> None:
        places = [self._text.find(stop, self._taken) for stop in self._stop]
        found = [place for place in places if place >= 0]
        if found:
            self._text = self._text[: min(found)]
            self.finish_reason = "stop"

    def _start_of_possible_stop(self) -> int:
        for start in range(self._taken, len(self._text)):
            if any(stop.startswith(self._text[start:]) for stop in self._stop):
                return start
        return len(self._text)
