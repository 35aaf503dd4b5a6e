"""Starts the model worker, listens to it, and turns each way that it can end into answers or Findings."""

import contextlib
import platform
import signal
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec

from edgebuild import events
from edgebuild.diagnose.log import known_causes
from edgebuild.errors import RefusalError, SmokeError
from edgebuild.findings import Finding, error, note, warning
from edgebuild.inference import protocol
from edgebuild.inference.protocol import Answer, GenerationRequest
from edgebuild.system import process
from edgebuild.system.resources import guest_script
from edgebuild.targets.interpreter import Interpreter

SCRIPT = guest_script("run_model.py")
# The longest silences are CUDA compiling PTX on first use, and reading an image on a small board's CPU.
IDLE_SECONDS = 600
_EMULATION_SLOWDOWN = 10

_EVENTS = msgspec.json.Decoder(protocol.Event)


@dataclass(frozen=True)
class Worker:
    """`command` runs SCRIPT, here or elsewhere. Silence for `idle_timeout` seconds counts as a hang."""

    command: Sequence[process.Argument]
    idle_timeout: float = IDLE_SECONDS

    @classmethod
    def of(cls, interpreter: Interpreter, idle_timeout: float | None = None) -> "Worker":
        slowdown = 1 if interpreter.arch == platform.machine() else _EMULATION_SLOWDOWN
        return cls([interpreter.executable, SCRIPT], idle_timeout or IDLE_SECONDS * slowdown)

    def describe(self) -> protocol.GenaiInfo:
        """What is installed, by importing it."""
        heard = _Transcript()
        result = self._converse({}, heard)
        if not heard.installed:
            raise SmokeError.of(self._explain(heard, result))
        return heard.installed

    def ask(self, request: GenerationRequest, on_text: Callable[[str], None] | None = None) -> list[Answer]:
        """One answer for each prompt, from the provider that was asked for. `on_text` hears them as they grow."""
        heard = _Transcript(request, on_text)
        result = self._converse(request, heard)
        if not (heard.installed and len(heard.answers) == len(request.prompts)):
            raise SmokeError.of(self._explain(heard, result))
        if not result.ok:
            events.report(note("worker-exit", f"The worker {_ending(result)} after it had answered in full."))
        common = {"provider": heard.device, "genai": heard.installed.genai}
        return [
            msgspec.convert({"prompt": prompt, **common, **msgspec.structs.asdict(answer)}, Answer)
            for prompt, answer in zip(request.prompts, heard.answers, strict=True)
        ]

    def _converse(self, request: object, heard: "_Transcript") -> process.Result:
        # A worker that crashes cannot remove its own scratch files.
        with tempfile.TemporaryDirectory(prefix="edgebuild-") as scratch:
            result = process.run(
                self.command,
                env={"TMPDIR": scratch},
                stdin=msgspec.json.encode(request),
                idle_timeout=self.idle_timeout,
                on_line=heard.add,
            )
        for line in result.stderr.splitlines():
            events.log(line)
        return result

    def _explain(self, heard: "_Transcript", result: process.Result) -> list[Finding]:
        output = "\n".join(result.stderr.strip().splitlines()[-4:])
        causes = known_causes(f"{result.stderr}\n{heard.failure}")
        if result.timed_out:
            headline = f"The worker was stopped after {self.idle_timeout:.0f} s of silence while {heard.activity}."
            fix = "If the machine is only slow, raise --timeout. `edgebuild check` finds the files that hang genai."
            return [error("worker-hung", f"{headline}\n{output}", fix), *causes]
        if result.returncode == -signal.SIGKILL:
            headline = f"The worker was killed while {heard.activity}, as the kernel does when memory runs out."
            return [error("worker-killed", headline, "Close other programs, or ask for fewer prompts and tokens.")]
        if not heard.installed and heard.failure:
            fix = "Install it with `edgebuild build`, or name another Python with --python."
            return [error("genai-unusable", f"onnxruntime-genai cannot be imported.\n{heard.failure}", fix), *causes]
        fix = "`edgebuild check` looks for the cause in the model, and `edgebuild doctor` in the machine."
        if heard.failure:
            return [error("worker-failed", f"genai failed while {heard.activity}.\n{heard.failure}", fix), *causes]
        return [
            error("worker-crashed", f"The worker {_ending(result)} while {heard.activity}.\n{output}", fix),
            *causes,
        ]


@dataclass
class _Transcript:
    request: GenerationRequest | None = None
    on_text: Callable[[str], None] | None = None
    installed: protocol.GenaiInfo | None = None
    device: str = ""
    answers: list[protocol.Answered] = field(default_factory=list)
    failure: str = ""

    @property
    def activity(self) -> str:
        return "answering" if self.device else "loading the model" if self.installed else "importing genai"

    def add(self, line: str) -> None:
        # A sitecustomize or a login script may print too.
        with contextlib.suppress(msgspec.DecodeError):
            event = _EVENTS.decode(line)
            if isinstance(event, protocol.GenaiInfo):
                self.installed = event
            elif isinstance(event, protocol.Failed):
                self.failure = event.message
            elif self.request:
                self._follow(event, self.request)

    def _follow(self, event: protocol.Event, request: GenerationRequest) -> None:
        match event:
            case protocol.Loaded(device) if device != request.provider:
                raise SmokeError(
                    "wrong-device",
                    f"genai loaded the model on {device}, though {request.provider} was asked for.",
                    "`edgebuild doctor` shows whether ONNX Runtime and genai both have CUDA.",
                )
            case protocol.Loaded(device):
                self.device = device
            case protocol.Text(text) if self.on_text:
                self.on_text(text)
            case protocol.Answered():
                self.answers.append(event)
                if self.on_text:
                    self.on_text("\n" if len(self.answers) == len(request.prompts) else "\n\n")
            case protocol.Unformatted():
                message = "No chat format is known for this model on this genai, so the prompt goes in as it is."
                events.report(warning("chat-format", message, "Write the format's tokens into --prompt."))
            case protocol.TooLong(tokens):
                raise RefusalError(
                    "prompt-too-long",
                    f"A prompt takes {tokens} tokens, and leaves no room for an answer.\n"
                    f"The model's context and this machine's memory allow {request.max_length}.",
                    "Use a shorter prompt, or fewer prompts or images at once.",
                )


def _ending(result: process.Result) -> str:
    if result.timed_out:
        return "hung"
    if result.returncode < 0:
        return f"crashed ({signal.strsignal(-result.returncode)})"
    return f"exited with status {result.returncode}"
