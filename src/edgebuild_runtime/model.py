"""A model in this process."""

import os
import sys
import threading
from pathlib import Path
from typing import Any, Generator, Iterator, Optional, Sequence, Union

from edgebuild_runtime.chat import ChatFormat
from edgebuild_runtime.engine import Engine, Event, choose_provider
from edgebuild_runtime.errors import InvalidRequestError, ModelError
from edgebuild_runtime.folder import environment_model
from edgebuild_runtime.genai import import_genai
from edgebuild_runtime.messages import Answer, Message, Request, Sampling, Text


class Stream(Iterator[str]):
    """An answer's text in pieces, made as they are asked for. After the last one, `answer` holds the whole."""

    def __init__(self, events: Generator[Event, None, None]) -> None:
        self.answer: Optional[Answer] = None
        self._events = events
        next(events)  # a prompt that is refused raises now, and not in the middle of the caller's loop

    def __next__(self) -> str:
        for event in self._events:
            if isinstance(event, Answer):
                self.answer = event
            elif isinstance(event, Text) and event.text:
                return event.text
        raise StopIteration

    def close(self) -> None:
        """Stop early, and free the KV cache."""
        self._events.close()


class Model:
    """Loads the model in the folder `path`: by default, the one that `edgebuild setup` chose for this environment.

    `provider` is "cuda" or "cpu"; by default CUDA where it can run. `max_length` limits a prompt and its answer
    together; by default to what fits in memory. The model works on one answer at a time, for one thread at a time.
    """

    def __init__(
        self,
        path: Union[str, "os.PathLike[str]", None] = None,
        *,
        provider: Optional[str] = None,
        max_length: Optional[int] = None,
    ) -> None:
        self.provider = choose_provider(provider)
        if self.provider == "cuda" and not import_genai().is_cuda_available():
            raise ModelError("This genai was built without CUDA. Leave the provider out, or run `edgebuild setup`.")
        if path is None:
            path = environment_model(Path(sys.prefix), self.provider)
        self.path = Path(path).expanduser().absolute()
        self._format = ChatFormat(self.path)
        self._engine = Engine(self.path, provider=self.provider, max_length=max_length)
        self._stream: Optional[Stream] = None
        self.max_length = self._engine.max_length
        self.takes_images = self._format.takes_images
        if self._engine.device != self.provider:
            self.close()
            raise ModelError(f"genai loaded the model on {self._engine.device}, though {self.provider} was asked for.")

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._end_stream()
        self._engine.close()

    def ask(self, prompt: str, **options: Any) -> Answer:
        """The whole answer. The options are those of `stream`."""
        stream = self.stream(prompt, **options)
        for _ in stream:
            pass
        assert stream.answer is not None
        return stream.answer

    def stream(
        self,
        prompt: str,
        *,
        images: Sequence[Any] = (),
        system: Optional[str] = None,
        history: Sequence[Message] = (),
        max_new_tokens: Optional[int] = 256,
        temperature: float = 0.0,
        top_p: float = 1.0,
        top_k: int = 0,
        repetition_penalty: Optional[float] = None,
        seed: Optional[int] = None,
        stop: Union[str, Sequence[str]] = (),
    ) -> Stream:
        """The answer in pieces. An earlier stream that is unfinished ends here, so that two KV caches are never held.

        Each image is a path, a file's bytes, a Pillow image or a NumPy frame in RGB. `history` has the earlier turns.
        """
        if not isinstance(history, (list, tuple)) or not all(isinstance(message, Message) for message in history):
            raise InvalidRequestError("Give the history as a list of edgebuild_runtime.Message.")
        messages = [*history, Message("user", prompt, images)]
        if system:
            messages.insert(0, Message("system", system))
        rendered = self._format.render(messages)
        request = Request(
            [rendered.text],
            rendered.images,
            max_new_tokens=max_new_tokens,
            sampling=Sampling(temperature, top_p=top_p, top_k=top_k, repetition_penalty=repetition_penalty, seed=seed),
            stop=[stop] if isinstance(stop, str) else stop,
        )
        self._end_stream()
        self._stream = Stream(self._engine.generate(request, cancelled=threading.Event()))
        return self._stream

    def _end_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()
