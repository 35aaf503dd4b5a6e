"""Prove an installation of genai, with the self-test model or a real one."""

from edgebuild import events
from edgebuild.errors import SmokeError
from edgebuild.inference.proof import Provider, prove
from edgebuild.inference.protocol import Answer
from edgebuild.inference.trials import model_trial, self_test_trial
from edgebuild.inference.worker import Worker
from edgebuild.model.exports import export_for
from edgebuild.model.selftest import self_test_model
from edgebuild.system.cache import Cache
from edgebuild.targets.gpu import visible_sm
from edgebuild.targets.interpreter import Interpreter
from edgebuild.workflow.models import obtain_model
from edgebuild.workflow.run import require_runnable


def smoke(
    interpreter: Interpreter,
    cache: Cache,
    *,
    model: str | None = None,
    provider: Provider | None = None,
    patience: float | None = None,
) -> Answer:
    """Raises as `prove` does. A `model` that `check` refuses is a RefusalError, and says nothing about genai."""
    worker = Worker.of(interpreter, patience)
    installed = worker.describe()
    if installed.faults:
        raise SmokeError.of(installed.faults)
    gpu_present = visible_sm(interpreter) is not None
    on_cuda = provider == "cuda" or (not provider and installed.cuda and gpu_present)

    def attempt(device: Provider) -> Answer:
        # After a failure on CUDA, the self-test shows whether the CPU is right, without a second download.
        if model and on_cuda == (device == "cuda"):
            folder = obtain_model(model, cache, genai=installed.genai, cuda=on_cuda)
            require_runnable(folder, installed, interpreter, cache)
            subject, trial = model, model_trial(folder, device)
        else:
            folder = self_test_model(export_for(installed.genai), device, cache)
            subject, trial = f"genai {installed.genai}", self_test_trial(str(folder), device)
        with events.step(f"Testing {subject} on {device.upper()}"):
            return trial.run(worker)

    answer = prove(attempt, built_with_cuda=installed.cuda, gpu_present=gpu_present, requested=provider)
    events.publish("results", [answer])
    return answer
