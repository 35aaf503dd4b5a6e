"""`smoke`: test the installation."""

from dataclasses import dataclass

from edgebuild import api
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import USUAL_PYTHON_HELP, PythonFlags, flag


@dataclass(frozen=True, kw_only=True)
class WorkerFlags(PythonFlags):
    provider: str | None = flag("cuda or cpu. Default: cuda where the build and the machine have it.", None)
    timeout: int | None = flag("Seconds of silence after which the model counts as hung. Default: 600.", None)


@dataclass(frozen=True, kw_only=True)
class SmokeFlags(WorkerFlags):
    python: str | None = flag(USUAL_PYTHON_HELP, None)
    model: str | None = flag("A folder, catalogue name or Hugging Face id. Default: the built-in self-test.", None)


@command
def smoke(flags: SmokeFlags) -> Outcome:
    """Test the installed onnxruntime-genai: run a model, and check its answer and the device that ran it."""
    answer = api.smoke(
        python=flags.python, model=flags.model, provider=flags.provider, timeout=flags.timeout, cache=flags.cache
    )
    return Outcome(
        text=f'genai {answer.genai} answered "{answer.text}" on {answer.provider.upper()}.\n{answer.figures}'
    )
