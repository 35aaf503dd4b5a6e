"""An Engine behind the JSON lines that protocol.py describes. It needs only genai, and the NumPy that genai needs."""

import dataclasses
import json
import os
import queue
import re
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, Dict, Iterator, NamedTuple, Optional

from edgebuild_runtime.engine import Engine
from edgebuild_runtime.errors import InvalidRequestError, PromptTooLongError
from edgebuild_runtime.genai import genai_version, import_genai, installed_version
from edgebuild_runtime.messages import Answer, Request, Text

# The reader competes for the cores that compute, so it is woken no more often than an eye can follow.
_SECONDS_BETWEEN_FLUSHES = 0.1


class _Job(NamedTuple):
    fields: Dict[str, Any]
    cancelled: threading.Event


class _Events:
    """Native libraries print too, so the events get standard output to themselves."""

    def __init__(self) -> None:
        self._file = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self._file.write("\n")  # a sitecustomize may have left a line open
        self._next_flush = 0.0

    def send(self, event: str, **fields: object) -> None:
        self._file.write(json.dumps({"event": event, **fields}) + "\n")
        now = time.monotonic()
        if event != "text":
            self._file.flush()
            self._next_flush = now  # the first text goes out at once
        elif now >= self._next_flush:
            self._file.flush()
            self._next_flush = now + _SECONDS_BETWEEN_FLUSHES


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # what Ctrl-C means is for the parent to say
    events = _Events()
    status = 1
    try:
        _serve(events)
        status = 0
    except Exception as cause:
        message = f"{type(cause).__name__}: {cause}"
        events.send(
            "failed", message=message.encode(errors="replace").decode()
        )  # it may quote a name that is not UTF-8
    finally:
        os._exit(status)  # ORT has been seen to crash while the interpreter shuts down


def _serve(events: _Events) -> None:
    og = import_genai()
    events.send(
        "installed",
        genai=genai_version(og),
        cuda=bool(og.is_cuda_available()),
        onnxruntime=installed_version("onnxruntime-gpu", "onnxruntime"),
        numpy=installed_version("numpy"),
    )
    jobs = _jobs()
    first = next(jobs, None)
    if first is None:
        return
    is_only_job = "prompts" in first.fields
    with Engine(
        Path(first.fields["model"]),
        provider=first.fields.get("provider"),
        max_length=first.fields.get("max_length"),
        resident=not is_only_job,
    ) as engine:
        events.send("loaded", device=engine.device, max_length=engine.max_length, context_length=engine.context_length)
        for job in [first] if is_only_job else jobs:
            _answer(engine, job, events)


def _jobs() -> Iterator[_Job]:
    """A thread reads the input, so that a cancellation is seen while the request before it runs."""
    jobs: queue.SimpleQueue[Optional[_Job]] = queue.SimpleQueue()

    def read() -> None:
        cancelled = threading.Event()
        try:
            for line in sys.stdin.buffer:
                fields = json.loads(line)
                if fields.get("cancel"):
                    cancelled.set()
                else:
                    cancelled = threading.Event()
                    jobs.put(_Job(fields, cancelled))
        finally:
            jobs.put(None)

    threading.Thread(target=read, daemon=True).start()
    return iter(jobs.get, None)


def _answer(engine: Engine, job: _Job, events: _Events) -> None:
    try:
        for event in engine.generate(Request.from_fields(job.fields), job.cancelled):
            if isinstance(event, Text):
                events.send("text", text=event.text, token=event.token)
            elif isinstance(event, Answer):
                memory = {"peak_memory_mb": _memory_mb("VmHWM"), "resident_memory_mb": _memory_mb("VmRSS")}
                events.send("answer", **dataclasses.asdict(event), complete=event.complete, **memory)
            else:
                events.send("started", prompt_tokens=event.prompt_tokens)
    except PromptTooLongError as refusal:
        events.send("refused", code=refusal.code, message=str(refusal), tokens=refusal.tokens, limit=refusal.limit)
    except InvalidRequestError as refusal:
        events.send("refused", code=refusal.code, message=str(refusal))


def _memory_mb(name: str) -> int:
    """getrusage would start from the peak of the process that started this one."""
    status = Path("/proc/self/status").read_text()
    # Some sandboxes' kernels keep no peak.
    found = re.search(rf"{name}:\s*(\d+)", status) or re.search(r"VmRSS:\s*(\d+)", status)
    return int(found[1]) // 1024 if found else 0
