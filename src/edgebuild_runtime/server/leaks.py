"""Telling memory that a worker has leaked from memory that it needs."""

from typing import Optional

_MUCH_LARGER = 1.25


class LeakMeter:
    """ONNX Runtime keeps the memory of its largest request for the next ones, which is no leak.

    So growth counts only during requests that are not much larger than an earlier one.
    """

    def __init__(self, memory: int, max_length: int) -> None:
        self.leaked_bytes = 0
        self._memory = memory
        self._max_length = max_length
        self._longest_prompt = 0
        self._longest_cache = 0

    def record(self, memory: int, *, prompt_tokens: int, max_new_tokens: Optional[int]) -> None:
        growth = memory - self._memory
        self._memory = memory
        cache = min(prompt_tokens + (max_new_tokens or self._max_length), self._max_length)
        if prompt_tokens > self._longest_prompt * _MUCH_LARGER or cache > self._longest_cache * _MUCH_LARGER:
            self._longest_prompt = max(self._longest_prompt, prompt_tokens)
            self._longest_cache = max(self._longest_cache, cache)
        else:
            self.leaked_bytes += growth
