"""Turning what the user asks into a request for the worker."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgebuild import events
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import warning
from edgebuild_runtime.chat import ChatFormat
from edgebuild_runtime.errors import InvalidRequestError, ModelError
from edgebuild_runtime.messages import Request, Sampling

_GREEDY = Sampling()


@contextlib.contextmanager
def runtime_errors(fix: str = "Change the prompt or the flag.") -> Iterator[None]:
    """Turns edgebuild_runtime's errors into edgebuild's. `fix` is for a request that is not valid."""
    try:
        yield
    except InvalidRequestError as cause:
        raise InputError("flag-invalid", str(cause), fix) from cause
    except ModelError as cause:
        raise RefusalError("chat-format", str(cause), "Correct the file, or download the model again.") from cause


def sampling_at(temperature: float) -> Sampling:
    with runtime_errors("Give --temperature a number such as 0.7, or 0 for the likeliest answer."):
        return Sampling(temperature)


def read_chat_format(folder: Path) -> ChatFormat:
    with runtime_errors():
        chat_format = ChatFormat(folder)
    if not chat_format.known:
        message = "This model has no chat template, so the prompt goes in as it is."
        events.report(warning("chat-format", message, "Write the format's tokens into the --prompt of `run`."))
    return chat_format


def question_request(
    chat_format: ChatFormat,
    questions: Sequence[str],
    images: Sequence[bytes],
    *,
    max_new_tokens: int,
    system: str | None = None,
    sampling: Sampling = _GREEDY,
) -> Request:
    """For questions that have no history, and already hold their images' tags."""
    with runtime_errors():
        return Request(
            [chat_format.wrap(question, system) for question in questions],
            images,
            max_new_tokens=max_new_tokens,
            sampling=sampling,
        )
