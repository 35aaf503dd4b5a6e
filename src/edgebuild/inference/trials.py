"""Smoke tests as plain data, so that any launcher can carry one to the machine that runs it."""

import re
from dataclasses import dataclass
from pathlib import Path

from edgebuild.errors import SmokeError
from edgebuild.inference.images import red_disc
from edgebuild.inference.prompts import question_request, read_chat_format
from edgebuild.inference.protocol import Answer, Job
from edgebuild.inference.worker import Worker
from edgebuild.model.config import read_config
from edgebuild.model.exports import Provider
from edgebuild_runtime.chat import with_image_tags
from edgebuild_runtime.memory import USEFUL_LENGTH

_PICTURE_QUESTION = "What colour is the circle in this picture? Answer in one short sentence."
_TEXT_QUESTION = "What is the capital of France?"
_NEW_TOKENS = 32


@dataclass(frozen=True)
class Trial:
    """`expected` is a regular expression that a right answer contains, in any case."""

    job: Job
    expected: str

    def run(self, worker: Worker) -> Answer:
        [answer] = worker.ask(self.job)
        if not re.search(self.expected, answer.text, re.IGNORECASE):
            raise SmokeError(
                "wrong-answer",
                f"The model ran on {answer.provider}, but its answer is wrong.\n"
                f"It said {answer.text!r}, which does not match {self.expected}",
                "If `edgebuild smoke` passes without --model, the model's files are damaged: download them again. "
                "If not, build again.",
            )
        return answer


def self_test_trial(folder: Path, provider: Provider, place: str | None = None) -> Trial:
    """As `model_trial`, for the self-test model."""
    return Trial(model_trial(folder, provider, place).job, "^mostly red$")


def model_trial(folder: Path, provider: Provider, place: str | None = None) -> Trial:
    """For the model in `folder`. `place` is where the worker finds it, if that is on another machine."""
    config = read_config(folder)
    if config.takes_images:
        question, images, expected = _PICTURE_QUESTION, [red_disc()], r"\bred\b"
    else:
        question, images, expected = _TEXT_QUESTION, [], r"\bParis\b"
    questions = (with_image_tags(question, len(images)),)
    job = Job(
        model=place or str(folder),
        provider=provider,
        max_length=min(USEFUL_LENGTH, config.model.context_length),
        questions=questions,
        request=question_request(read_chat_format(folder), questions, images, max_new_tokens=_NEW_TOKENS),
    )
    return Trial(job, expected)
