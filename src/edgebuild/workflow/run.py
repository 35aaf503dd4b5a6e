"""`run`: answer prompts with a model, after checking that it can."""

from collections.abc import Sequence
from pathlib import Path

from edgebuild import events
from edgebuild.findings import note
from edgebuild.inference import preflight
from edgebuild.inference.images import read_image
from edgebuild.inference.protocol import Answer, GenerationRequest
from edgebuild.inference.providers import choose_provider
from edgebuild.inference.worker import Worker
from edgebuild.model.chat import chat_format, with_image_tags
from edgebuild.model.config import read_config
from edgebuild.model.exports import Provider
from edgebuild.model.obtain import obtain_model
from edgebuild.packages.environment import recovered_interpreter
from edgebuild.system.cache import Cache
from edgebuild.targets.faults import known_faults
from edgebuild.targets.gpu import visible_sm
from edgebuild.targets.probe_root import probe_root


def run(
    model: str,
    prompts: Sequence[str],
    cache: Cache,
    *,
    images: Sequence[Path] = (),
    max_new_tokens: int = 256,
    python: str | None = None,
    provider: Provider | None = None,
    timeout: float | None = None,
) -> list[Answer]:
    preflight.require_valid_prompts(prompts, images=len(images))
    pictures = tuple(read_image(path) for path in images)

    interpreter = recovered_interpreter(python)
    machine = probe_root(Path("/"))
    events.report(*known_faults(machine))
    worker = Worker.of(interpreter, timeout)
    info = worker.describe()
    gpu_present = visible_sm(interpreter) is not None
    device = choose_provider(built_with_cuda=info.cuda, gpu_present=gpu_present, requested=provider)
    if info.cuda and not gpu_present and not provider:
        events.report(note("cuda-no-gpu", "The CUDA driver shows no GPU here, so the CPU does the work."))

    folder = obtain_model(model, cache, genai=info.genai, cuda=device == "cuda")
    footprint = preflight.require_runnable(folder, info, interpreter, cache)
    config = read_config(folder)
    preflight.require_image_support(config, info, images=len(pictures))

    batch = 1 if config.model.vision else len(prompts)
    request = GenerationRequest(
        model=str(folder),
        provider=device,
        prompts=tuple(with_image_tags(prompt, len(pictures)) for prompt in prompts),
        images=pictures,
        chat=chat_format(folder, config),
        max_new_tokens=min(max_new_tokens, footprint.context_length),
        max_length=preflight.choose_max_length(footprint, machine, batch=batch, genai=info.genai),
    )
    answers = worker.ask(request, events.stream)
    events.publish("results", answers)
    return answers
