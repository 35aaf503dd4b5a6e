"""Answer prompts with a model, after checking that it can."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import forced, has_errors, note
from edgebuild.inference.images import read_image
from edgebuild.inference.proof import Provider, choose_provider
from edgebuild.inference.protocol import Answer, Installed, Request
from edgebuild.inference.worker import Worker
from edgebuild.model.chat import chat_format, with_image_tags
from edgebuild.model.config import Config, read_config
from edgebuild.model.inspection import inspect_folder
from edgebuild.model.memory import USEFUL_LENGTH, Footprint, memory_findings
from edgebuild.system.cache import Cache
from edgebuild.system.versions import satisfies
from edgebuild.targets.gpu import visible_sm
from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.probe_root import probe_root
from edgebuild.targets.target import Target
from edgebuild.workflow.check import Stack
from edgebuild.workflow.models import obtain_model

PROMPT_LIMIT, IMAGE_LIMIT = 64, 16


@dataclass(frozen=True)
class Question:
    prompts: Sequence[str]
    images: Sequence[Path]
    max_new_tokens: int


def run(
    model: str,
    question: Question,
    interpreter: Interpreter,
    cache: Cache,
    *,
    provider: Provider | None = None,
    patience: float | None = None,
) -> list[Answer]:
    _require_sensible(question)
    images = tuple(map(read_image, question.images))
    worker = Worker.of(interpreter, patience)
    installed = worker.describe()
    gpu_present = visible_sm(interpreter) is not None
    chosen = choose_provider(built_with_cuda=installed.cuda, gpu_present=gpu_present, requested=provider)
    if installed.cuda and not gpu_present and not provider:
        events.report(note("cuda-no-gpu", "The CUDA driver shows no GPU here, so the CPU does the work."))
    folder = obtain_model(model, cache, genai=installed.genai, cuda=chosen == "cuda")
    footprint = require_runnable(folder, installed, interpreter, cache)
    config = read_config(folder)
    _require_sight(config, installed, len(images))
    request = Request(
        model=str(folder),
        provider=chosen,
        prompts=tuple(with_image_tags(prompt, len(images)) for prompt in question.prompts),
        images=images,
        chat=chat_format(folder, config),
        max_new_tokens=min(question.max_new_tokens, footprint.context_length),
        max_length=_longest(footprint, probe_root(Path("/")), 1 if config.model.vision else len(question.prompts)),
    )
    answers = worker.ask(request, events.stream)
    events.publish("results", answers)
    return answers


def require_runnable(folder: Path, installed: Installed, interpreter: Interpreter, cache: Cache) -> Footprint:
    """Many faults in a model make genai crash, hang or talk nonsense instead of raising, so `check` goes first."""
    survey = inspect_folder(folder)
    findings = [*Stack(installed.onnxruntime, installed.genai, interpreter).judge(survey, cache), *installed.faults]
    if has_errors(findings) or not survey.footprint:
        raise RefusalError.of(findings)
    events.report(*findings)
    return survey.footprint


def _longest(footprint: Footprint, machine: Target, batch: int) -> int:
    """Where memory is tight the estimate may be too cautious, so a useful length is tried anyway, with a warning."""
    cautious = footprint.cautious_length(machine, batch)
    least = min(USEFUL_LENGTH // batch, footprint.context_length)
    if cautious < least:
        events.report(*forced(memory_findings(footprint, machine, least)))
    return max(cautious, least)


def _require_sensible(question: Question) -> None:
    if len(question.prompts) > PROMPT_LIMIT or len(question.images) > IMAGE_LIMIT:
        message = f"One run takes at most {PROMPT_LIMIT} prompts and {IMAGE_LIMIT} images."
        raise InputError("flag-invalid", message, "Split the work into several runs.")
    for prompt in question.prompts:
        if any("\ud800" <= character <= "\udfff" for character in prompt):
            raise InputError("flag-invalid", "A --prompt is not valid UTF-8.", "Check the terminal's encoding.")
        highest = max(map(int, re.findall(r"<\|image_(\d{1,9})\|>", prompt)), default=0)
        if highest > len(question.images):
            message = f"A prompt has the tag <|image_{highest}|>, but {len(question.images)} images were given."
            raise InputError("flag-invalid", message, "Give one --image for each tag.")


def _require_sight(config: Config, installed: Installed, images: int) -> None:
    if images and not config.takes_images:
        message = f"edgebuild shows images only to models of type phi3v, and this one is {config.model.type}."
        raise RefusalError("model-no-vision", message, "Leave out --image, or use --model phi-3-vision.")
    if images > 1 and satisfies(installed.genai, "<0.5"):
        message = f"genai {installed.genai} takes one image at a time, and {images} were given."
        raise RefusalError("genai-one-image", message, "Give one --image, or build genai 0.5 or newer.")
