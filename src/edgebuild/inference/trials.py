"""Smoke tests as plain data, so that any launcher can carry one to the machine that runs it."""

import re
from pathlib import Path

import msgspec

from edgebuild.errors import SmokeError
from edgebuild.inference.images import red_disc
from edgebuild.inference.protocol import Answer, GenerationRequest
from edgebuild.inference.worker import Worker
from edgebuild.model.chat import PHI3, Chat, chat_format, with_image_tags
from edgebuild.model.config import read_config
from edgebuild.model.exports import Provider
from edgebuild.model.memory import USEFUL_LENGTH

_PICTURE_QUESTION = "What colour is the circle in this picture? Answer in one short sentence."
_TEXT_QUESTION = "What is the capital of France?"
_NEW_TOKENS = 32


class Trial(msgspec.Struct, frozen=True):
    """`expected` is a regular expression that a right answer contains, in any case."""

    request: GenerationRequest
    expected: str

    def run(self, worker: Worker) -> Answer:
        [answer] = worker.ask(self.request)
        if not re.search(self.expected, answer.text, re.IGNORECASE):
            raise SmokeError(
                "wrong-answer",
                f"The model ran on {answer.provider}, but its answer is wrong.\n"
                f"It said {answer.text!r}, which does not match {self.expected}",
                "If `edgebuild smoke` passes without --model, the model's files are damaged: download them again. "
                "If not, build again.",
            )
        return answer


def self_test_trial(place: str, provider: Provider) -> Trial:
    """For the self-test model, which is at `place` on the worker's machine."""
    return Trial(_question(place, provider, PHI3, max_length=USEFUL_LENGTH, with_picture=True), "^mostly red$")


def model_trial(folder: Path, provider: Provider, place: str | None = None) -> Trial:
    """For the real model in `folder`. `place` is where the worker finds it, if that is on another machine."""
    config = read_config(folder)
    request = _question(
        place or str(folder),
        provider,
        chat_format(folder, config),
        max_length=min(USEFUL_LENGTH, config.model.context_length),
        with_picture=config.takes_images,
    )
    return Trial(request, r"\bred\b" if config.takes_images else r"\bParis\b")


def _question(place: str, provider: Provider, chat: Chat, *, max_length: int, with_picture: bool) -> GenerationRequest:
    prompt = with_image_tags(_PICTURE_QUESTION, images=1) if with_picture else _TEXT_QUESTION
    return GenerationRequest(
        model=place,
        provider=provider,
        prompts=(prompt,),
        images=(red_disc(),) if with_picture else (),
        chat=chat,
        max_new_tokens=_NEW_TOKENS,
        max_length=max_length,
    )
