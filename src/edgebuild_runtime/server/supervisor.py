"""The queue, and keeping a healthy worker at its head."""

import asyncio
import collections
import contextlib
import logging
import time
from typing import Callable, Deque, Iterator, Optional

from edgebuild_runtime.server import failures
from edgebuild_runtime.server.failures import RequestError
from edgebuild_runtime.server.job import Answer, Job, Token
from edgebuild_runtime.server.leaks import LeakMeter
from edgebuild_runtime.server.metrics import Metrics
from edgebuild_runtime.server.settings import LoadError, Settings
from edgebuild_runtime.server.worker import Event, Worker, WorkerLostError, running_worker

_LOAD_TRIES = 3
_LOAD_PAUSE_SECONDS = 1

_log = logging.getLogger(__name__)


class Supervisor:
    """Answers one job at a time, in the order of arrival. The queue outlives any one worker."""

    def __init__(self, settings: Settings, metrics: Metrics, on_ready: Callable[[Event], None]) -> None:
        self.loaded: Event = {}  # what the latest worker said of its model
        self.worker: Optional[Worker] = None
        self._settings = settings
        self._metrics = metrics
        self._on_ready = on_ready
        self._arriving = 0
        self._waiting: Deque[Job] = collections.deque()
        self._running: Optional[Job] = None
        self._wake = asyncio.Event()
        self._stopping = False
        self._finished = asyncio.Event()
        metrics.pending.set_function(lambda: self.pending)

    @property
    def status(self) -> str:
        if self._stopping:
            return "stopping"
        if self.worker:
            return "ready"
        return "reloading" if self.loaded else "loading"

    @property
    def pending(self) -> int:
        return self._arriving + len(self._waiting) + (self._running is not None)

    @contextlib.contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Held while a request is read and prepared, so that the queue's limit also bounds the memory of bodies."""
        if self._stopping:
            raise failures.stopping()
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
            raise failures.stopping()
        self._waiting.append(job)
        self._wake.set()

    def abandon(self, job: Job) -> None:
        """Nobody waits for this job any more. Does nothing if it has ended."""
        job.abandoned = True
        if job is self._running and self.worker:
            self.worker.cancel()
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
        """Returns after `stop`. Raises LoadError if no worker can load the model."""
        working = asyncio.ensure_future(self._keep_a_worker())
        working.add_done_callback(lambda _: self._finished.set())
        try:
            await self._finished.wait()
        finally:
            self._stopping = True
            working.cancel()
            while self._waiting:
                self._waiting.popleft().end(failures.stopping())
            with contextlib.suppress(asyncio.CancelledError):
                await working

    def _end_if_drained(self) -> None:
        if self._stopping and not self.pending:
            self._finished.set()

    async def _keep_a_worker(self) -> None:
        failed_loads = 0
        while True:
            try:
                await self._use_one_worker()
                failed_loads = 0
            except WorkerLostError as loss:
                failed_loads += 1
                if not self.loaded or failed_loads == _LOAD_TRIES:
                    fix = "`edgebuild check` looks for the cause in the model, and `edgebuild doctor` in the machine."
                    raise LoadError(f"{self._settings.model} could not be loaded.\n{loss}", fix) from loss
                _log.warning("The model could not be loaded again. %s", loss)
                await asyncio.sleep(_LOAD_PAUSE_SECONDS)

    async def _use_one_worker(self) -> None:
        """Returns when the worker needs replacing. Raises WorkerLostError only if it cannot load the model."""
        async with running_worker(self._settings) as worker:
            is_first = not self.loaded
            self.loaded = await worker.load(self._settings)
            self.worker = worker
            if is_first:
                self._on_ready(self.loaded)
            try:
                await self._work(worker)
            except WorkerLostError as loss:
                self._metrics.replacements.labels(loss.reason).inc()
                _log.warning("%s Starting another.", loss)
            finally:
                self.worker = None

    async def _work(self, worker: Worker) -> None:
        worker.exited.add_done_callback(lambda _: self._wake.set())
        leaks = LeakMeter(worker.memory_bytes(), self.loaded["max_length"])
        while leaks.leaked_bytes <= self._settings.max_growth_mb * 2**20:
            job = await self._next_job(worker)
            answer = await self._run_job(job, worker)
            if answer:
                memory = worker.memory_bytes()
                self._metrics.worker_memory.set(memory)
                leaks.record(memory, prompt_tokens=answer.prompt_tokens, max_new_tokens=job.max_new_tokens)
        raise WorkerLostError("leaked", f"The worker has leaked {leaks.leaked_bytes // 2**20} MiB.")

    async def _next_job(self, worker: Worker) -> Job:
        while not worker.exited.done():
            if self._waiting:
                return self._waiting.popleft()
            self._wake.clear()
            await self._wake.wait()
        raise await worker.loss()

    async def _run_job(self, job: Job, worker: Worker) -> Optional[Answer]:
        self._running = job
        job.tries += 1
        self._metrics.queue_seconds.observe(time.monotonic() - job.queued_at)
        try:
            return await self._follow(job, worker)
        except WorkerLostError as loss:
            # A worker that never began may have been dying before it got the job.
            if loss.reason == "crashed" and job.tries == 1 and not (job.started or job.abandoned):
                self._waiting.appendleft(job)
            else:
                self._metrics.generations.labels("failed").inc()
                job.end(RequestError(500, f"worker-{loss.reason}", str(loss)))
            raise
        except asyncio.CancelledError:
            job.end(failures.stopping())
            raise
        finally:
            self._running = None
            self._end_if_drained()

    async def _follow(self, job: Job, worker: Worker) -> Optional[Answer]:
        """None if the worker refuses the job."""
        began = time.monotonic()
        worker.send(job.line)
        while True:
            event = await worker.next_event()
            if event["event"] == "started":
                job.start()
            elif event["event"] == "text":
                job.add(Token(event["token"], event["text"]))
            elif event["event"] == "refused":
                self._metrics.generations.labels("refused").inc()
                job.end(failures.invalid(event["message"], code=event["code"]))
                return None
            elif event["event"] == "answer":
                self._count(event, time.monotonic() - began)
                answer = Answer(event["text"], event["finish_reason"], event["prompt_tokens"], event["new_tokens"])
                job.end(answer)
                return answer

    def _count(self, answer: Event, seconds: float) -> None:
        self._metrics.generations.labels(answer["finish_reason"]).inc()
        self._metrics.prompt_tokens.inc(answer["prompt_tokens"])
        self._metrics.generated_tokens.inc(answer["new_tokens"])
        self._metrics.generation_seconds.observe(seconds)
        if answer["first_token_seconds"] is not None:
            self._metrics.first_token_seconds.observe(answer["first_token_seconds"])
