"""`run`: answer prompts with a model, after checking that it can."""

from collections.abc import Sequence
from pathlib import Path

from edgebuild import events
from edgebuild.inference import preflight
from edgebuild.inference.images import read_image
from edgebuild.inference.launch import prepare_launch
from edgebuild.inference.prompts import question_request, read_chat_format, sampling_at
from edgebuild.inference.protocol import Answer, Job
from edgebuild.model.exports import Provider
from edgebuild.system.cache import Cache
from edgebuild_runtime.chat import with_image_tags


def run(
    model: str | None,
    prompts: Sequence[str],
    cache: Cache,
    *,
    images: Sequence[Path] = (),
    system: str | None = None,
    temperature: float = 0.0,
    max_new_tokens: int = 256,
    python: str | None = None,
    venv: Path | None = None,
    provider: Provider | None = None,
    timeout: float | None = None,
) -> list[Answer]:
    preflight.require_valid_prompts(prompts, images=len(images))
    sampling = sampling_at(temperature)
    pictures = [read_image(path) for path in images]

    launch = prepare_launch(
        cache, model=model, python=python, venv=venv, provider=provider, timeout=timeout, prompts=len(prompts)
    )
    preflight.require_image_support(launch.config, launch.info, images=len(pictures))

    questions = tuple(with_image_tags(prompt, len(pictures)) for prompt in prompts)
    chat_format = read_chat_format(launch.folder)
    job = Job(
        model=str(launch.folder),
        provider=launch.provider,
        max_length=launch.max_length,
        questions=questions,
        request=question_request(
            chat_format, questions, pictures, max_new_tokens=max_new_tokens, system=system, sampling=sampling
        ),
    )
    answers = launch.worker.ask(job, events.stream)
    events.publish("results", answers)
    return answers
