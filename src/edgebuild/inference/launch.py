"""All that `run`, `chat` and `serve` find out and check before a worker loads the model."""

from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import has_errors, note
from edgebuild.inference import preflight
from edgebuild.inference.environment import choose_interpreter, default_venv, read_record
from edgebuild.inference.protocol import GenaiInfo
from edgebuild.inference.providers import choose_provider
from edgebuild.inference.worker import Worker
from edgebuild.model.config import CONFIG_NAME, Config, read_config
from edgebuild.model.exports import Provider, export_for
from edgebuild.model.memory import memory_findings
from edgebuild.model.obtain import obtain_model
from edgebuild.model.selftest import self_test_model
from edgebuild.system.cache import Cache
from edgebuild.targets.faults import known_faults
from edgebuild.targets.gpu import visible_sm
from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.probe_root import probe_root
from edgebuild_runtime.folder import RELEASE_MODEL, release_model
from edgebuild_runtime.memory import LONGEST_RESIDENT_LENGTH

_SELF_TEST = note(
    "model-self-test",
    "This environment was set up with only the self-test model, which knows nothing but a picture's main colour.",
)


@dataclass(frozen=True, kw_only=True)
class Launch:
    interpreter: Interpreter
    worker: Worker
    info: GenaiInfo
    provider: Provider
    folder: Path
    config: Config
    max_length: int  # of a prompt and its answer together


def prepare_launch(
    cache: Cache,
    *,
    model: str | None = None,
    python: str | None = None,
    venv: Path | None = None,
    provider: Provider | None = None,
    max_length: int | None = None,
    timeout: float | None = None,
    prompts: int | None = None,
) -> Launch:
    """`prompts` is their number, for a worker that answers once. Without it, the model is to stay loaded."""
    interpreter = choose_interpreter(python, venv)
    machine = probe_root(Path("/"))
    events.report(*known_faults(machine))
    worker = Worker.of(interpreter, timeout)
    info = worker.describe()
    gpu_present = visible_sm(interpreter) is not None
    device = choose_provider(built_with_cuda=info.cuda, gpu_present=gpu_present, requested=provider)
    if info.cuda and not gpu_present and not provider:
        events.report(note("cuda-no-gpu", "The CUDA driver shows no GPU here, so the CPU does the work."))

    if model:
        folder = obtain_model(model, cache, genai=info.genai, cuda=device == "cuda")
    else:
        environments = [Path(interpreter.prefix)]
        if not (python or venv):
            environments.append(default_venv())
        folder = _model_of(environments, device, info.genai, cache)
    footprint = preflight.require_runnable(folder, info, interpreter, cache)
    config = read_config(folder)

    if max_length:
        findings = memory_findings(footprint, machine, max_length, genai=info.genai)
        if has_errors(findings):
            raise RefusalError.of(findings)
        events.report(*findings)
    else:
        batch = prompts if prompts and not config.model.vision else 1
        max_length = preflight.choose_max_length(footprint, machine, batch=batch, genai=info.genai)
        if prompts is None:
            max_length = min(max_length, LONGEST_RESIDENT_LENGTH)
    return Launch(
        interpreter=interpreter,
        worker=worker,
        info=info,
        provider=device,
        folder=folder,
        config=config,
        max_length=max_length,
    )


def _model_of(environments: list[Path], provider: Provider, genai: str, cache: Cache) -> Path:
    """The model that `setup`, a bundle or a deployment chose for the first environment that has one."""
    for environment in environments:
        record = read_record(environment)
        if record and record.model:
            return obtain_model(record.model, cache, genai=genai, cuda=provider == "cuda")
        if record:
            events.report(_SELF_TEST)
            return self_test_model(export_for(genai), provider, cache)
        folder = release_model(environment, provider)
        if folder:
            if not (environment / RELEASE_MODEL / CONFIG_NAME).exists():
                events.report(_SELF_TEST)
            return folder
    raise InputError(
        "flag-missing",
        f"--model is required, since `setup` has chosen no model for {environments[0]}.",
        "Give it a folder, a catalogue name such as phi-3-vision, or a Hugging Face id; or run `edgebuild setup`.",
    )
