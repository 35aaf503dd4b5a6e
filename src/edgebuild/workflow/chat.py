"""`chat`: load a model once, for a conversation."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from edgebuild.inference.conversation import Conversation
from edgebuild.inference.launch import prepare_launch
from edgebuild.inference.prompts import read_chat_format, sampling_at
from edgebuild.model.exports import Provider
from edgebuild.system.cache import Cache


@contextlib.contextmanager
def chat(
    model: str | None,
    cache: Cache,
    *,
    system: str | None = None,
    temperature: float = 0.0,
    max_new_tokens: int = 256,
    python: str | None = None,
    venv: Path | None = None,
    provider: Provider | None = None,
    timeout: float | None = None,
) -> Iterator[Conversation]:
    sampling = sampling_at(temperature)
    launch = prepare_launch(cache, model=model, python=python, venv=venv, provider=provider, timeout=timeout)
    chat_format = read_chat_format(launch.folder)
    with launch.worker.loaded(launch.folder, launch.provider, launch.max_length) as worker:
        yield Conversation(launch, worker, chat_format, system=system, sampling=sampling, max_new_tokens=max_new_tokens)
