"""What is checked before genai sees a model or a prompt. Many faults make it crash, hang or talk nonsense."""

import re
from collections.abc import Sequence
from pathlib import Path

from edgebuild import events
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import forced, has_errors
from edgebuild.inference.prompts import runtime_errors
from edgebuild.inference.protocol import GenaiInfo
from edgebuild.model.compatibility import RuntimeVersions
from edgebuild.model.config import Config
from edgebuild.model.inspection import inspect_folder
from edgebuild.model.memory import cautious_length, memory_findings
from edgebuild.system.cache import Cache
from edgebuild.system.versions import satisfies
from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.target import Target
from edgebuild_runtime.chat import IMAGE_LIMIT, with_image_tags
from edgebuild_runtime.memory import USEFUL_LENGTH, Footprint

PROMPT_LIMIT = 64


def require_valid_prompts(prompts: Sequence[str], *, images: int) -> None:
    if not 1 <= len(prompts) <= PROMPT_LIMIT or images > IMAGE_LIMIT:
        message = f"One run takes 1 to {PROMPT_LIMIT} prompts, and at most {IMAGE_LIMIT} images."
        raise InputError("flag-invalid", message, "Split the work into several runs.")
    for prompt in prompts:
        if re.search("[\ud800-\udfff]", prompt):
            raise InputError("flag-invalid", "A --prompt is not valid UTF-8.", "Check the terminal's encoding.")
        with runtime_errors("Tags count from <|image_1|>, and each stands once. Give one --image for each."):
            with_image_tags(prompt, images)


def require_runnable(folder: Path, info: GenaiInfo, interpreter: Interpreter, cache: Cache) -> Footprint:
    survey = inspect_folder(folder)
    findings = RuntimeVersions(info.onnxruntime, info.genai, interpreter).judge(survey, cache) + info.faults
    if has_errors(findings) or not survey.footprint:
        raise RefusalError.of(findings)
    events.report(*findings)
    return survey.footprint


def require_image_support(config: Config, info: GenaiInfo, *, images: int) -> None:
    if images and not config.takes_images:
        message = f"edgebuild shows images only to models of type phi3v, and this one is {config.model.type}."
        raise RefusalError("model-no-vision", message, "Leave out --image, or use --model phi-3-vision.")
    if images > 1 and satisfies(info.genai, "<0.5"):
        message = f"genai {info.genai} takes one image at a time, and {images} were given."
        raise RefusalError("genai-one-image", message, "Give one --image, or build genai 0.5 or newer.")


def choose_max_length(footprint: Footprint, machine: Target, *, batch: int, genai: str) -> int:
    """Where memory is tight the estimate may be too cautious, so a useful length is tried anyway, with a warning."""
    cautious = cautious_length(footprint, machine, batch=batch, genai=genai)
    useful = min(USEFUL_LENGTH // batch, footprint.context_length)
    if cautious < useful:
        events.report(*forced(memory_findings(footprint, machine, useful, genai=genai)))
    return max(cautious, useful)
