"""One worker process, as the server sees it."""

import asyncio
import contextlib
import json
import os
import re
import signal
import tempfile
import time
from pathlib import Path
from typing import Any, AsyncIterator, Dict, Optional

from edgebuild_runtime import protocol
from edgebuild_runtime.server.settings import API_KEY_VARIABLE, Settings

Event = Dict[str, Any]

_LONGEST_LINE_BYTES = 2**26
_LEAST_CANCEL_SECONDS = 5


class WorkerLostError(Exception):
    """`reason` is crashed, failed, hung, abandoned or leaked."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Worker:
    def __init__(self, process: asyncio.subprocess.Process, timeout: float) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self.pid = process.pid
        self.exited = asyncio.ensure_future(process.wait())
        self._process = process
        self._input = process.stdin
        self._output = process.stdout
        self._timeout = timeout
        self._load_seconds = 0.0
        self._cancel_timer: Optional[asyncio.TimerHandle] = None
        self._killed_for: Optional[WorkerLostError] = None

    async def load(self, settings: Settings) -> Event:
        """What the worker says of its genai and of the loaded model."""
        started = time.monotonic()
        self.send(protocol.load_line(settings.model, settings.provider, settings.max_length))
        facts: Event = {}
        while facts.get("event") != "loaded":
            facts.update(await self.next_event())
        self._load_seconds = time.monotonic() - started
        return facts

    def send(self, line: bytes) -> None:
        self._input.write(line)

    async def next_event(self) -> Event:
        hung = WorkerLostError("hung", f"The worker was stopped after {self._timeout:g} s of silence.")
        timer = asyncio.get_running_loop().call_later(self._timeout, self.kill, hung)
        try:
            event = await self._read_event()
        finally:
            timer.cancel()
        if event["event"] == "failed":
            raise WorkerLostError("failed", f"The worker failed: {event['message']}")
        if event["event"] in ("answer", "refused") and self._cancel_timer:
            self._cancel_timer.cancel()
        return event

    def cancel(self) -> None:
        """Only a kill ends a prefill. That pays once the wait has been as long as loading the model again would be."""
        self.send(protocol.CANCEL_LINE)
        abandoned = WorkerLostError("abandoned", "The worker was stopped, as it was busy for a client that had left.")
        patience = max(_LEAST_CANCEL_SECONDS, self._load_seconds)
        self._cancel_timer = asyncio.get_running_loop().call_later(patience, self.kill, abandoned)

    def kill(self, why: Optional[WorkerLostError] = None) -> None:
        if self._process.returncode is None:
            self._killed_for = why
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def memory_bytes(self) -> int:
        """Without mapped files, which come and go, and with swap, where leaked pages end up. 0 once it has exited."""
        try:
            status = Path(f"/proc/{self.pid}/status").read_text()
        except OSError:
            return 0
        return 1024 * sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s*(\d+)", status)))

    async def loss(self) -> WorkerLostError:
        """Why the process ended."""
        status = await asyncio.shield(self.exited)
        if self._killed_for:
            return self._killed_for
        if status == -signal.SIGKILL:
            return WorkerLostError("crashed", "The worker was killed, as the kernel does when memory runs out.")
        if status < 0:
            return WorkerLostError("crashed", f"The worker crashed ({signal.strsignal(-status)}).")
        return WorkerLostError("crashed", f"The worker exited with status {status}.")

    async def _read_event(self) -> Event:
        async for line in self._output:
            # A sitecustomize may print too.
            with contextlib.suppress(ValueError):
                event = json.loads(line)
                if isinstance(event, dict) and "event" in event:
                    return event
        raise await self.loss()


@contextlib.asynccontextmanager
async def running_worker(settings: Settings) -> AsyncIterator[Worker]:
    """The process is gone when the block ends, so two copies of the weights are never held."""
    # A worker that is killed cannot remove its own scratch files.
    with tempfile.TemporaryDirectory(prefix="edgebuild-") as scratch:
        environment = {**os.environ, "TMPDIR": scratch}
        environment.pop(API_KEY_VARIABLE, None)
        try:
            process = await asyncio.create_subprocess_exec(
                *protocol.worker_command(settings.python),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                cwd=scratch,
                env=environment,
                limit=_LONGEST_LINE_BYTES,
                start_new_session=True,  # signals for the server must not reach it
            )
        except OSError as cause:
            raise WorkerLostError("failed", f"{settings.python} cannot be started: {cause.strerror}.") from cause
        worker = Worker(process, settings.timeout)
        try:
            yield worker
        finally:
            worker.kill()
            await asyncio.shield(worker.exited)
