"""The one client of the worker.

The model lives in a process of its own, since genai holds the GIL while it reads a prompt, ends its process on some
faults, and gives CUDA's memory back only at exit.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from pathlib import Path
from typing import Generator, Iterator, List, Union

from edgebuild_runtime import memory, protocol
from edgebuild_runtime.errors import Error, ModelError, WrongDeviceError, require
from edgebuild_runtime.messages import Answer, Options, Token
from edgebuild_runtime.process import Process
from edgebuild_runtime.prompts import Prompt, Prompter, shrunk

# The longest silences are CUDA compiling PTX on first use, and reading a picture on a small board's CPU.
SILENT_SECONDS = 600
_ROOM_FOR_AN_ANSWER = 512  # what a picture at auto detail leaves free, unless fewer tokens are asked for

Event = Union[protocol.Started, List[Token], Answer]


class Worker:
    """Starts `python`, which needs only genai, or else this Python. The keywords are those of `Process`."""

    def __init__(self, python: str | None = None, *, timeout: float = SILENT_SECONDS, lent: Path | None = None) -> None:
        self._lent = lent
        self._python = python
        self._timeout = timeout
        self._number = 0
        self._installed: protocol.Installed | None
        self._process: Process
        self._load: protocol.Load | None = None
        self._start()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def installed(self) -> protocol.Installed:
        """The first thing that the worker says."""
        if not self._installed:
            with self._closed_on_failure():
                self._installed = self._process.receive()
        assert self._installed is not None
        return self._installed

    def require_alive(self) -> None:
        if not self._process.is_alive:
            raise self._process.loss()

    def load(
        self, prompter: Prompter, *, provider: str | None = None, max_length: int | None = None, resident: bool = True
    ) -> None:
        """Sets `provider` and `max_length`, which by default are the best that the build and the machine allow."""
        folder, config = prompter.folder, prompter.config
        self.provider = provider or self.installed.best_provider
        if self.provider not in ("cuda", "cpu"):
            raise ModelError(f"The provider is cuda or cpu, and not {provider!r}.")
        fault = self.installed.numpy_fault(vision=prompter.family is not None)
        if fault:
            raise ModelError(f"{fault} Install 'numpy<2'.")
        if prompter.family:
            prompter.family.use_with(protocol.release(self.installed.genai))
        if max_length is None:
            on_cuda = self.provider == "cuda"
            footprint = memory.Footprint.of(folder, config, prompter.family, on_cuda=on_cuda)
            max_length = memory.default_length(footprint, on_cuda=on_cuda, genai=self.installed.genai)
            max_length = min(max_length, prompter.search.max_length or max_length)
            if resident:
                max_length = min(max_length, memory.LONGEST_RESIDENT_LENGTH)
        if not 0 < max_length <= config["model"]["context_length"]:
            raise ModelError(f"max_length must be from 1 to {config['model']['context_length']}, the model's context.")
        self.max_length = prompter.max_length = max_length
        load = protocol.Load(str(folder.absolute()), self.provider, max_length, resident, prompter.template.chat_format)
        if resident and self.provider == "cuda":
            heaviest = prompter.heaviest()
            load = dataclasses.replace(load, warm_up=self._request(heaviest, Options()))
        self._load_model(load)

    def restart(self) -> None:
        """Starts another process, and loads the same model. Two copies of the weights are never held."""
        self.close()
        self._start()
        if self._load:
            self._load_model(self._load)

    def close(self) -> None:
        self._process.close()

    def try_processor(self, png: bytes) -> None:
        self._process.ask(png)

    def count(self, prompt: Prompt) -> int:
        tokens: int = self._process.ask(protocol.Count(prompt.segments(), prompt.with_start))
        return tokens

    def generate(self, prompt: Prompt, options: Options) -> Generator[Event, None, None]:
        """Closing the iterator cancels the answer, and waits for its end."""
        self._number += 1
        request = self._request(self._fitted(prompt, options), options)
        event = None
        try:
            event = self._process.ask(request)
            while not isinstance(event, Answer):
                yield event
                event = self._process.receive()
        except (GeneratorExit, KeyboardInterrupt) as reason:
            self.cancel(patience=1 if isinstance(reason, KeyboardInterrupt) else math.inf)
            with contextlib.suppress(Error):
                while not isinstance(event, Answer):
                    event = self._process.receive()
            raise
        finally:
            self._process.give_up_at = math.inf
        yield event

    def cancel(self, patience: float = math.inf) -> None:
        """Ends the answer that is being made at its next token. A signal handler or another thread may call this.

        Only a kill ends a pass of the model. That comes after `patience` seconds.
        """
        self._process.give_up_at = time.monotonic() + patience
        self._process.tell(self._number.to_bytes(protocol.NUMBER_BYTES, "little"))

    def kill(self) -> None:
        """Another thread may call this. Whoever waits for the worker gets a WorkerError."""
        self._process.kill()

    def _start(self) -> None:
        self._installed = None
        self._process = Process("worker", self._python, "importing genai", timeout=self._timeout, lent=self._lent)

    def _load_model(self, load: protocol.Load) -> None:
        with self._closed_on_failure():
            if not self.installed.cuda and load.provider == "cuda":
                raise ModelError("This genai was built without CUDA. Leave the provider out, or run `edgebuild setup`.")
            self._process.activity = "loading the model"
            device = self._process.ask(load).device
            if device != load.provider:
                raise WrongDeviceError(f"genai loaded the model on {device}, though {load.provider} was asked for.")
        self._process.activity = "answering"
        self._load = load

    def _request(self, prompt: Prompt, options: Options) -> protocol.Generate:
        require(not (prompt.continues and options.has_form), "A schema cannot hold a message that is continued.")
        return protocol.Generate(
            number=self._number,
            question=prompt.question,
            segments=prompt.segments(),
            with_start=prompt.with_start,
            pictures=prompt.pixels(),
            options=options,
            strip=(prompt.is_chat or options.has_form) and options.regex is None,
            tools=prompt.tools,
            client=prompt.client,
        )

    def _fitted(self, prompt: Prompt, options: Options) -> Prompt:
        if not (prompt.family and prompt.views):
            return prompt
        room = self.max_length
        if prompt.can_shrink:
            room -= self.count(prompt) - sum(views[0].tokens for views in prompt.views)
            room -= min(options.max_new_tokens or _ROOM_FOR_AN_ANSWER, _ROOM_FOR_AN_ANSWER)
        return dataclasses.replace(prompt, views=shrunk(prompt.family, prompt.views, room, self.max_length))

    @contextlib.contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise
