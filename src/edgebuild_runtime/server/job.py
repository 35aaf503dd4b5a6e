"""One request on its way through the queue and the worker."""

import asyncio
import time
from dataclasses import dataclass
from typing import List, Optional, Union

from edgebuild_runtime.server.failures import RequestError


@dataclass(frozen=True)
class Token:
    """`text` is empty while it may begin a stop string. Text that was so held back may come last, without an `id`."""

    id: Optional[int]
    text: str


@dataclass(frozen=True)
class Answer:
    text: str
    finish_reason: str  # end, length, stop or cancelled
    prompt_tokens: int
    new_tokens: int


class Job:
    """The supervisor fills it in, and sets `changed` each time. It never waits for the client."""

    def __init__(self, line: bytes, max_new_tokens: Optional[int]) -> None:
        self.line = line
        self.max_new_tokens = max_new_tokens
        self.queued_at = time.monotonic()
        self.tries = 0
        self.started = False
        self.abandoned = False
        self.tokens: List[Token] = []
        self.changed = asyncio.Event()
        self._ended = asyncio.Event()
        self._outcome: Union[Answer, RequestError, None] = None

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def start(self) -> None:
        self.started = True
        self.changed.set()

    def add(self, token: Token) -> None:
        if token.text or token.id is not None:
            self.tokens.append(token)
            self.changed.set()

    def end(self, outcome: Union[Answer, RequestError]) -> None:
        self._outcome = outcome
        self._ended.set()
        self.changed.set()

    async def answer(self) -> Answer:
        await self._ended.wait()
        if isinstance(self._outcome, RequestError):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome
