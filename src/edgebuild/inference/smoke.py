"""The smoke test: run a model whose answer is known, and check the answer and the device that gave it."""

from pathlib import Path

from edgebuild import events
from edgebuild.errors import SmokeError
from edgebuild.inference.preflight import require_runnable
from edgebuild.inference.protocol import Answer
from edgebuild.inference.providers import run_on_best_provider
from edgebuild.inference.trials import model_trial, self_test_trial
from edgebuild.inference.worker import Worker
from edgebuild.model.exports import Provider, export_for
from edgebuild.model.obtain import obtain_model
from edgebuild.model.selftest import self_test_model
from edgebuild.system.cache import Cache
from edgebuild.targets.faults import known_faults
from edgebuild.targets.gpu import visible_sm
from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.probe_root import probe_root


def smoke_test(
    interpreter: Interpreter,
    cache: Cache,
    *,
    model: str | None = None,
    provider: Provider | None = None,
    timeout: float | None = None,
) -> Answer:
    """Test the installed genai with `model`, or with the self-test model.

    Raises as `run_on_best_provider` does. A model that `check` refuses is a RefusalError, and says nothing about genai.
    """
    if model:
        events.report(*known_faults(probe_root(Path("/"))))
    worker = Worker.of(interpreter, timeout)
    info = worker.describe()
    if info.faults:
        raise SmokeError.of(info.faults)
    gpu_present = visible_sm(interpreter) is not None
    first_choice = provider or ("cuda" if info.cuda and gpu_present else "cpu")

    def attempt(device: Provider) -> Answer:
        # After a failure on CUDA, the self-test shows whether the CPU is right, without a second download.
        if model and device == first_choice:
            folder = obtain_model(model, cache, genai=info.genai, cuda=device == "cuda")
            require_runnable(folder, info, interpreter, cache)
            subject, trial = model, model_trial(folder, device)
        else:
            folder = self_test_model(export_for(info.genai), device, cache)
            subject, trial = f"genai {info.genai}", self_test_trial(folder, device)
        with events.step(f"Testing {subject} on {device.upper()}"):
            return trial.run(worker)

    answer = run_on_best_provider(attempt, built_with_cuda=info.cuda, gpu_present=gpu_present, requested=provider)
    events.publish("results", [answer])
    return answer
