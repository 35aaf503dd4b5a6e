"""Starts the model worker, reads its events, and turns each way that it can end into answers or Findings."""

import contextlib
import platform
import signal
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from edgebuild import events
from edgebuild.diagnose.log import known_causes
from edgebuild.errors import RefusalError, SmokeError
from edgebuild.findings import error, note, warning
from edgebuild.inference import protocol
from edgebuild.inference.protocol import Answer, GenerationRequest
from edgebuild.system import process
from edgebuild.system.documents import encode_json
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
        transcript = _Transcript()
        result = self._run({}, transcript)
        if not transcript.info:
            raise self._failure(transcript, result)
        return transcript.info

    def ask(self, request: GenerationRequest, on_text: Callable[[str], None] | None = None) -> list[Answer]:
        """One answer for each prompt, from the provider that was asked for. `on_text` gets them as they grow."""
        transcript = _Transcript(request, on_text)
        result = self._run(request, transcript)
        if not transcript.info or len(transcript.answers) != len(request.prompts):
            raise self._failure(transcript, result)
        if not result.ok:
            events.report(note("worker-exit", f"The worker {_ending(result)} after it had answered in full."))
        return [
            Answer(prompt=prompt, provider=transcript.device, genai=transcript.info.genai, **asdict(answer))
            for prompt, answer in zip(request.prompts, transcript.answers, strict=True)
        ]

    def _run(self, request: object, transcript: "_Transcript") -> process.Result:
        # A worker that crashes cannot remove its own scratch files.
        with tempfile.TemporaryDirectory(prefix="edgebuild-") as scratch:
            result = process.run(
                self.command,
                cwd=Path(scratch),  # an empty entry in PYTHONPATH would import from the user's folder
                env={"TMPDIR": scratch},
                stdin=encode_json(request),
                idle_timeout=self.idle_timeout,
                on_line=transcript.add,
            )
        for line in result.stderr.splitlines():
            events.log(line)
        return result

    def _failure(self, transcript: "_Transcript", result: process.Result) -> SmokeError:
        output = "\n".join(result.stderr.strip().splitlines()[-4:])
        activity = transcript.activity
        fix = "`edgebuild check` looks for the cause in the model, and `edgebuild doctor` in the machine."
        if result.timed_out:
            headline = f"The worker was stopped after {self.idle_timeout:.0f} s of silence while {activity}."
            fix = "If the machine is only slow, raise --timeout. `edgebuild check` finds the files that hang genai."
            finding = error("worker-hung", f"{headline}\n{output}", fix)
        elif result.returncode == -signal.SIGKILL:
            headline = f"The worker was killed while {activity}, as the kernel does when memory runs out."
            return SmokeError("worker-killed", headline, "Close other programs, or ask for fewer prompts and tokens.")
        elif transcript.failure and not transcript.info:
            fix = "Install it with `edgebuild build`, or name another Python with --python."
            finding = error("genai-unusable", f"onnxruntime-genai cannot be imported.\n{transcript.failure}", fix)
        elif transcript.failure:
            finding = error("worker-failed", f"genai failed while {activity}.\n{transcript.failure}", fix)
        else:
            finding = error("worker-crashed", f"The worker {_ending(result)} while {activity}.\n{output}", fix)
        return SmokeError.of([finding, *known_causes(f"{result.stderr}\n{transcript.failure}")])


@dataclass
class _Transcript:
    request: GenerationRequest | None = None
    on_text: Callable[[str], None] | None = None
    info: protocol.GenaiInfo | None = None
    device: str = ""
    answers: list[protocol.Answered] = field(default_factory=list)
    failure: str = ""

    @property
    def activity(self) -> str:
        if self.device:
            return "answering"
        return "loading the model" if self.info else "importing genai"

    def add(self, line: str) -> None:
        # A sitecustomize or a login script may print too.
        with contextlib.suppress(msgspec.DecodeError):
            event = _EVENTS.decode(line)
            if isinstance(event, protocol.GenaiInfo):
                self.info = event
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
