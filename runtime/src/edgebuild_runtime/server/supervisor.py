"""The queue, and keeping a healthy worker at its head."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import logging
import math
import time
from pathlib import Path
from typing import Callable, Iterator, TypeVar

from edgebuild_runtime.client import Event, Worker
from edgebuild_runtime.errors import InvalidRequestError, ModelError, WorkerError
from edgebuild_runtime.folder import RELEASE_MODEL
from edgebuild_runtime.messages import Answer, Options, Token
from edgebuild_runtime.prompts import Prompt, Prompter
from edgebuild_runtime.server.calls import RequestError, stopping
from edgebuild_runtime.server.metrics import Metrics
from edgebuild_runtime.server.settings import Settings, StartError

_Result = TypeVar("_Result")

_LOAD_TRIES = 3
_PAUSE_SECONDS = 1
_GPU_SECONDS = 60  # a Jetson's GPU can appear well after the network
_LEAST_CANCEL_SECONDS = 5

_log = logging.getLogger(__name__)


class Job:
    """One request on its way. The supervisor fills it in, sets `changed` each time, and never waits for the client."""

    def __init__(self, prompt: Prompt, options: Options) -> None:
        self.prompt = prompt
        self.options = options
        self.queued_at = time.monotonic()
        self.tries = 0
        self.started = False
        self.abandoned = False
        self.tokens: list[Token] = []
        self.outcome: Answer | RequestError | None = None
        self.changed = asyncio.Event()
        self._ended = asyncio.Event()

    def add(self, event: Event | RequestError) -> None:
        if isinstance(event, (Answer, RequestError)):
            self.outcome = event
            self._ended.set()
        elif isinstance(event, list):
            self.tokens += event
        else:
            self.started = True
        self.changed.set()

    async def answer(self) -> Answer:
        await self._ended.wait()
        if isinstance(self.outcome, RequestError):
            raise self.outcome
        assert self.outcome is not None
        return self.outcome


class Supervisor:
    """Answers one job at a time, in the order of arrival. The queue outlives any one worker."""

    def __init__(
        self, settings: Settings, prompter: Prompter, python: str, metrics: Metrics, on_ready: Callable[[str], None]
    ) -> None:
        self.worker: Worker | None = None
        self.shows_logits = False
        self._settings = settings
        # A deployment replaces only the environment's own model, so it must learn of any other.
        own_model = Path(python).parents[1] / RELEASE_MODEL
        self._has_other_model = bool(settings.model) and prompter.folder.resolve() != own_model.resolve()
        self._prompter = prompter
        self._python = python
        self._metrics = metrics
        self._on_ready = on_ready
        self._state = "loading"
        self._loaded: dict[str, object] = dict.fromkeys(("provider", "genai", "max_length"))
        self._load_seconds = 0.0
        self._arriving = 0
        self._waiting: collections.deque[Job] = collections.deque()
        self._running: Job | None = None
        self._wake = asyncio.Event()
        self._stopping = False
        self._finished = asyncio.Event()
        metrics.pending.set_function(lambda: self.pending)

    @property
    def status(self) -> str:
        return "stopping" if self._stopping else self._state

    @property
    def pending(self) -> int:
        return self._arriving + len(self._waiting) + (self._running is not None)

    def health(self) -> dict[str, object]:
        pid = self.worker.pid if self.worker and self._state == "ready" else None
        state = {"status": self.status, "pending": self.pending, "worker_pid": pid}
        return {**state, **self._loaded, "has_other_model": self._has_other_model}

    @contextlib.contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Held while a request is prepared, so that the queue's limit also bounds the memory of pictures."""
        if self._stopping:
            raise stopping()
        if self.pending > self._settings.queue:
            message = f"The queue is full: it holds {self._settings.queue} requests. Try again shortly."
            raise RequestError(429, "queue-full", message)
        self._arriving += 1
        try:
            yield
        finally:
            self._arriving -= 1
            self._end_if_drained()

    def submit(self, job: Job) -> None:
        if self._finished.is_set():
            raise stopping()
        self._waiting.append(job)
        self._wake.set()

    def abandon(self, job: Job) -> None:
        """Nobody waits for this job any more. Does nothing if it has ended."""
        job.abandoned = True
        if job is self._running and self.worker and not job.outcome:
            # A kill pays once the wait has been as long as loading the model again would be.
            self.worker.cancel(patience=max(_LEAST_CANCEL_SECONDS, self._load_seconds))
        elif job in self._waiting:
            self._waiting.remove(job)
            self._end_if_drained()

    def stop(self) -> None:
        """The first call lets the accepted requests finish. The second fails them."""
        if self._stopping:
            self._finished.set()
            return
        _log.info("Stopping. Requests to finish first: %d.", self.pending)
        self._stopping = True
        self._end_if_drained()

    async def run(self) -> None:
        """Returns after `stop`. Raises a StartError if no worker can load the model."""
        working = asyncio.ensure_future(self._work())
        working.add_done_callback(lambda _: self._finished.set())
        try:
            await self._finished.wait()
        finally:
            self._stopping = True
            working.cancel()
            for job in filter(None, [self._running, *self._waiting]):
                job.add(stopping())
            with contextlib.suppress(asyncio.CancelledError):
                await working

    def _end_if_drained(self) -> None:
        if self._stopping and not self.pending:
            self._finished.set()

    async def _work(self) -> None:
        self.worker = worker = Worker(self._python, timeout=self._settings.timeout)
        try:
            await self._load(worker)
            while True:
                try:
                    await self._run_job(await self._next_job(worker), worker)
                except WorkerError as loss:
                    self._metrics.replacements.labels(loss.reason).inc()
                    _log.warning("%s Starting another.", loss)
                    await self._reload(worker)
        except ModelError as cause:
            fix = "`edgebuild check` looks for the cause in the model, and `edgebuild doctor` in the machine."
            raise StartError(cause.code, f"{self._prompter.folder} could not be loaded.\n{cause}", fix) from cause
        finally:
            worker.close()

    async def _load(self, worker: Worker) -> None:
        """A build for CUDA never falls back to the CPU, where it would answer at a fraction of the speed."""
        installed = await self._in_thread(lambda: worker.installed)
        provider = self._settings.provider or ("cuda" if installed.cuda else "cpu")
        if provider == "cuda" and installed.cuda and not installed.gpu:
            await self._wait_for_gpu(worker)
        started = time.monotonic()
        length = self._settings.max_length
        await self._in_thread(lambda: worker.load(self._prompter, provider=provider, max_length=length))
        self._load_seconds = time.monotonic() - started
        self.shows_logits = installed.shows_logits
        self._loaded.update(provider=provider, genai=installed.genai, max_length=worker.max_length)
        self._state = "ready"
        self._on_ready(provider)

    async def _wait_for_gpu(self, worker: Worker) -> None:
        seconds = min(_GPU_SECONDS, self._settings.timeout)
        _log.warning("The CUDA driver shows no GPU. Waiting up to %d s for it.", seconds)
        deadline = time.monotonic() + seconds
        # The driver never tries again within a process.
        while not await self._in_thread(lambda: worker.installed.gpu):
            if time.monotonic() > deadline:
                raise StartError(
                    "cuda-no-gpu",
                    "This genai was built for CUDA, but the CUDA driver shows no GPU.",
                    "Check that the user is in the groups video and render. In a container, add `--runtime nvidia`. "
                    "To serve on the CPU, give --provider cpu or set EDGEBUILD_PROVIDER=cpu.",
                )
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._in_thread(worker.restart)

    async def _reload(self, worker: Worker) -> None:
        self._state = "reloading"
        for tries_left in reversed(range(_LOAD_TRIES)):
            try:
                await self._in_thread(worker.restart)
                break
            except ModelError as cause:
                if not tries_left:
                    raise
                _log.warning("The model could not be loaded again. %s", cause)
                await asyncio.sleep(_PAUSE_SECONDS)
        self._state = "ready"

    async def _next_job(self, worker: Worker) -> Job:
        while True:
            worker.require_alive()
            if self._waiting:
                return self._waiting.popleft()
            self._wake.clear()
            # Before Python 3.12, wait_for loses a cancellation that comes together with its result.
            alarm = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._wake.set)
            await self._wake.wait()
            alarm.cancel()

    async def _run_job(self, job: Job, worker: Worker) -> None:
        loop, began = asyncio.get_running_loop(), time.monotonic()

        def follow() -> None:
            for event in worker.generate(job.prompt, job.options):
                loop.call_soon_threadsafe(self._take, job, event, began)
                if job.abandoned and not job.started:  # the client left before this request had its number
                    worker.cancel(patience=math.inf)

        self._running = job
        job.tries += 1
        self._metrics.queue_seconds.observe(began - job.queued_at)
        try:
            await self._in_thread(follow)
        except InvalidRequestError as refusal:
            self._metrics.generations.labels("refused").inc()
            job.add(RequestError(400, refusal.code, str(refusal)))
        except WorkerError as loss:
            # A worker that never began may have been dying before it got the job.
            if loss.reason in ("crashed", "killed") and job.tries == 1 and not (job.started or job.abandoned):
                self._waiting.appendleft(job)
            else:
                self._metrics.generations.labels("failed").inc()
                job.add(RequestError(500, loss.code, str(loss)))
            raise
        finally:
            self._running = None
            self._end_if_drained()

    def _take(self, job: Job, event: Event, began: float) -> None:
        if isinstance(event, Answer):
            self._metrics.count(event, time.monotonic() - began)
        job.add(event)

    async def _in_thread(self, talk: Callable[[], _Result]) -> _Result:
        """Only the worker's end interrupts a thread that waits for it."""
        future = asyncio.get_running_loop().run_in_executor(None, talk)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            while self.worker and not future.done():
                self.worker.kill()
                await asyncio.wait([future], timeout=0.1)
            future.exception()  # it is of no use now
            raise
