"""Starts the model worker, reads its events, and turns each way that it can end into answers or Findings."""

import contextlib
import os
import platform
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import asdict

from edgebuild import events
from edgebuild.diagnose.log import known_causes
from edgebuild.errors import EdgebuildError, InputError, RefusalError, SmokeError
from edgebuild.findings import error, note
from edgebuild.inference import protocol
from edgebuild.inference.protocol import Answer, Job
from edgebuild.model.exports import Provider
from edgebuild.system import process
from edgebuild.system.documents import encode_json
from edgebuild.targets.interpreter import Interpreter
from edgebuild_runtime.errors import PromptTooLongError
from edgebuild_runtime.messages import Request
from edgebuild_runtime.protocol import CANCEL_LINE, load_line, worker_command

# The longest silences are CUDA compiling PTX on first use, and reading an image on a small board's CPU.
IDLE_SECONDS = 600
_EMULATION_SLOWDOWN = 10

_EVENTS = msgspec.json.Decoder(protocol.Event)


@dataclass(frozen=True)
class Worker:
    """`command` runs edgebuild_runtime's worker. Silence for `idle_timeout` seconds counts as a hang."""

    command: Sequence[process.Argument]
    idle_timeout: float = IDLE_SECONDS

    @classmethod
    def of(cls, interpreter: Interpreter, idle_timeout: float | None = None) -> "Worker":
        slowdown = 1 if interpreter.arch == platform.machine() else _EMULATION_SLOWDOWN
        return cls(worker_command(interpreter.executable), idle_timeout or IDLE_SECONDS * slowdown)

    def describe(self) -> protocol.GenaiInfo:
        """What is installed, by importing it."""
        transcript = _Transcript()
        result = self._run(b"", transcript)
        if not transcript.info:
            raise self.failure(transcript, result)
        return transcript.info

    def ask(self, job: Job, on_text: Callable[[str], None] | None = None) -> list[Answer]:
        """One answer for each prompt, from the provider that was asked for. `on_text` gets them as they grow."""
        transcript = _Transcript(provider=job.provider)
        transcript.expect(job.questions, on_text)
        result = self._run(encode_json(job.to_fields()), transcript)
        if not transcript.is_complete:
            raise self.failure(transcript, result)
        if not result.ok:
            events.report(note("worker-exit", f"The worker {_ending(result)} after it had answered in full."))
        return transcript.results()

    @contextlib.contextmanager
    def loaded(self, folder: Path, provider: Provider, max_length: int) -> Iterator["ResidentWorker"]:
        """Keep the model in memory for the block."""
        reader, writer = os.pipe()
        with contextlib.ExitStack() as stack:
            requests = stack.enter_context(os.fdopen(writer, "wb", buffering=0))
            # Only the worker may keep this end, or a write would wait for ever once it has died.
            with os.fdopen(reader, "rb") as stdin:
                scratch = stack.enter_context(_scratch())
                running = process.running(self.command, cwd=scratch, env={"TMPDIR": str(scratch)}, stdin=stdin)
                resident = ResidentWorker(self, stack.enter_context(running), requests, _Transcript(provider=provider))
            with events.step(f"Loading the model on {provider.upper()}"):
                resident.load(load_line(folder, provider, max_length))
            yield resident

    def _run(self, requests: bytes, transcript: "_Transcript") -> process.Result:
        with _scratch() as scratch:
            result = process.run(
                self.command,
                cwd=scratch,
                env={"TMPDIR": str(scratch)},
                stdin=requests,
                idle_timeout=self.idle_timeout,
                on_line=transcript.add,
            )
        for line in result.stderr.splitlines():
            events.log(line)
        return result

    def failure(self, transcript: "_Transcript", result: process.Result) -> SmokeError:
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
            fix = "Install it with `edgebuild setup` or `edgebuild build`, or name another Python with --python."
            finding = error("genai-unusable", f"onnxruntime-genai cannot be imported.\n{transcript.failure}", fix)
        elif transcript.failure:
            finding = error("worker-failed", f"genai failed while {activity}.\n{transcript.failure}", fix)
        else:
            finding = error("worker-crashed", f"The worker {_ending(result)} while {activity}.\n{output}", fix)
        causes = known_causes(f"{result.stderr}\n{transcript.failure}")
        if finding.code == "genai-unusable":  # which already says that it is not installed
            causes = [cause for cause in causes if cause.code != "genai-not-installed"]
        elif causes:  # their fixes are better than a search for the cause
            finding = msgspec.structs.replace(finding, fix="")
        return SmokeError.of([finding, *causes])


@dataclass(frozen=True)
class ResidentWorker:
    """A worker that answers one request after another."""

    _worker: Worker
    _process: process.Running
    _requests: IO[bytes]
    _transcript: "_Transcript"

    def load(self, line: bytes) -> None:
        self._send(line)
        while not self._transcript.device:
            self._listen()

    def ask(self, question: str, request: Request, on_text: Callable[[str], None]) -> Answer:
        """After a refusal, the worker is ready for the next request."""
        self._transcript.expect([question], on_text)
        self._send(request.encode())
        self._transcript.is_sent = True
        while not self._transcript.is_complete:
            self._listen()
        return self._transcript.results()[0]

    def cancel(self) -> None:
        """End the answer that is being made at its next token. A signal handler or another thread may call this."""
        if self._transcript.is_sent:  # and not half written
            self._send(CANCEL_LINE)

    def _send(self, line: bytes) -> None:
        unsent = memoryview(line)
        with contextlib.suppress(BrokenPipeError):  # listening finds out what became of the worker
            while unsent:
                unsent = unsent[self._requests.write(unsent) :]

    def _listen(self) -> None:
        heard = self._process.read_lines(self._worker.idle_timeout)
        if isinstance(heard, process.Result):
            raise self._worker.failure(self._transcript, heard)
        for line in heard:
            self._transcript.add(line)


@dataclass
class _Transcript:
    provider: Provider | None = None
    info: protocol.GenaiInfo | None = None
    device: str = ""
    failure: str = ""
    # Of the latest request.
    questions: Sequence[str] = ()
    on_text: Callable[[str], None] | None = None
    is_sent: bool = False
    answers: list[protocol.Answered] = field(default_factory=list)

    @property
    def activity(self) -> str:
        if self.device:
            return "answering"
        return "loading the model" if self.info else "importing genai"

    @property
    def is_complete(self) -> bool:
        return len(self.answers) == len(self.questions)

    def expect(self, questions: Sequence[str], on_text: Callable[[str], None] | None) -> None:
        self.questions = questions
        self.on_text = on_text
        self.is_sent = False
        self.answers = []

    def results(self) -> list[Answer]:
        assert self.info is not None
        return [
            Answer(prompt=question, provider=self.device, genai=self.info.genai, **asdict(answer))
            for question, answer in zip(self.questions, self.answers, strict=True)
        ]

    def add(self, line: str) -> None:
        try:
            event = _EVENTS.decode(line)
        except msgspec.DecodeError:  # an event of no use here, or what a sitecustomize prints
            return
        match event:
            case protocol.GenaiInfo():
                self.info = event
            case protocol.Failed(message):
                self.failure = message
            case protocol.Loaded(device) if device != self.provider:
                raise SmokeError(
                    "wrong-device",
                    f"genai loaded the model on {device}, though {self.provider} was asked for.",
                    "`edgebuild doctor` shows whether ONNX Runtime and genai both have CUDA.",
                )
            case protocol.Loaded(device):
                self.device = device
            case protocol.Text(text):
                self._show(text)
            case protocol.Answered():
                self.answers.append(event)
                self._show("\n" if self.is_complete else "\n\n")
            case protocol.Refused():
                raise _refusal(event)

    def _show(self, text: str) -> None:
        if text and self.on_text:
            self.on_text(text)


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    """A worker that crashes cannot remove its own scratch files.

    It also starts in this folder, since an empty entry in PYTHONPATH would import from the user's.
    """
    with tempfile.TemporaryDirectory(prefix="edgebuild-") as folder:
        yield Path(folder)


def _refusal(refused: protocol.Refused) -> EdgebuildError:
    if refused.code != PromptTooLongError.code:
        return InputError("flag-invalid", refused.message, "Change the prompt or the images.")
    return RefusalError(
        "prompt-too-long",
        f"A prompt takes {refused.tokens} tokens, and leaves no room for an answer.\n"
        f"The model's context and this machine's memory allow {refused.limit}.",
        "Use a shorter prompt, or fewer prompts or images at once.",
    )


def _ending(result: process.Result) -> str:
    if result.timed_out:
        return "hung"
    if result.returncode < 0:
        return f"crashed ({signal.strsignal(-result.returncode)})"
    return f"exited with status {result.returncode}"
