"""`smoke`: prove the installation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import PythonFlags, flag
from edgebuild.errors import InputError

if TYPE_CHECKING:
    from edgebuild.model.exports import Provider


@dataclass(frozen=True, kw_only=True)
class WorkerFlags(PythonFlags):
    provider: str | None = flag("cuda or cpu. Default: cuda where the build and the machine have it.", None)
    timeout: int | None = flag("Seconds of silence after which the model counts as hung. Default: 600.", None)

    @property
    def requested_provider(self) -> "Provider | None":
        match self.provider and self.provider.lower():
            case None:
                return None
            case "cpu":
                return "cpu"
            case "cuda":
                return "cuda"
        raise InputError("flag-invalid", f"--provider cannot be {self.provider!r}.", "Give it cuda or cpu.")


@dataclass(frozen=True, kw_only=True)
class SmokeFlags(WorkerFlags):
    model: str | None = flag("A folder, catalogue name or Hugging Face id. Default: the built-in self-test.", None)


@command
def smoke(flags: SmokeFlags) -> Outcome:
    """Prove the installed onnxruntime-genai: run a model, and check its answer and the device that ran it."""
    from edgebuild.workflow import smoke as workflow

    answer = workflow.smoke(
        flags.cache, python=flags.python, model=flags.model, provider=flags.requested_provider, timeout=flags.timeout
    )
    return Outcome(f'genai {answer.genai} answered "{answer.text}" on {answer.provider.upper()}.\n{answer.figures}')
