"""The routes, and the way of a request from its body to its reply."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import pkgutil
import time
from concurrent.futures import Executor
from typing import Awaitable, Callable, Sequence

import prometheus_client
from aiohttp import web

from edgebuild_runtime.errors import InvalidRequestError, ModelError
from edgebuild_runtime.prompts import Prompter
from edgebuild_runtime.server import openai, tgi
from edgebuild_runtime.server.calls import (
    BODY_BYTES,
    Call,
    ErrorReply,
    Json,
    RequestError,
    StreamEvent,
    invalid,
    parse_json,
)
from edgebuild_runtime.server.guards import Guards, client_of, is_preflight
from edgebuild_runtime.server.metrics import Metrics
from edgebuild_runtime.server.supervisor import Job, Supervisor

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_ErrorShape = Callable[[RequestError], ErrorReply]

_BODY_SECONDS = 60
_UPLOADING_BYTES = 8 * BODY_BYTES  # of all bodies that are still arriving
_KEEP_ALIVE_SECONDS = 10
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_PAGE_FILES = {
    "index.html": "text/html",
    "page.css": "text/css",
    "page.js": "text/javascript",
    "server.js": "text/javascript",
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}

_log = logging.getLogger(__name__)


class Routes:
    """`decoder` prepares the requests, since decoding their images would hold up the event loop."""

    def __init__(
        self, guards: Guards, prompter: Prompter, supervisor: Supervisor, metrics: Metrics, decoder: Executor
    ) -> None:
        self._name = prompter.folder.name
        self._created = int(time.time())
        self._guards = guards
        self._prompter = prompter
        self._uploading = 0
        self._supervisor = supervisor
        self._metrics = metrics
        self._decoder = decoder

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._guarded])
        application.on_response_prepare.append(self._add_cors_headers)
        application.add_routes(
            [
                web.get("/", _page),
                web.get("/page/{name}", _page),
                web.post("/v1/chat/completions", self._chat_completions),
                web.post("/v1/completions", self._completions),
                web.get("/v1/models", self._models),
                web.get("/v1/models/{name:.+}", self._model),
                web.post("/invocations", self._invocations),
                web.get("/ping", self._ping),
                web.post("/ping", self._ping),
                web.get("/health", self._health),
                web.get("/metrics", self._scrape),
            ]
        )
        return application

    @web.middleware
    async def _guarded(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        try:
            self._guards.check(request)
            response = web.Response(status=204) if is_preflight(request) else await handler(request)
        except RequestError as failure:
            response = _refusal(failure, _error_shape(request))
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as cause:
            message = f"The server has no route for {request.method} at this path. OpenAI's routes start with /v1."
            response = _refusal(RequestError(cause.status, "route-unknown", message), _error_shape(request))
        # Only the route is recorded: the rest of an address is the client's text, and may hold a key.
        resource = request.match_info.route.resource
        route = resource.canonical if resource else "unknown"
        self._metrics.requests.labels(route, response.status).inc()
        _log.debug("%s %s: %d", request.remote, route, response.status)
        return response

    async def _add_cors_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(self._guards.cors_headers(request))

    async def _chat_completions(self, request: web.Request) -> web.StreamResponse:
        return await self._generate(request, lambda body: openai.ChatCall(body, self._name))

    async def _completions(self, request: web.Request) -> web.StreamResponse:
        return await self._generate(request, lambda body: openai.CompletionCall(body, self._name))

    async def _invocations(self, request: web.Request) -> web.StreamResponse:
        return await self._generate(request, self._invocation)

    def _invocation(self, body: Json) -> Call:
        """SageMaker has one route, so the body tells the API, as it does in TGI."""
        if "inputs" in body:
            return tgi.GenerateCall(body, has_logits=self._supervisor.shows_logits)
        if "messages" in body:
            return openai.ChatCall(body, self._name)
        if "prompt" in body:
            return openai.CompletionCall(body, self._name)
        raise invalid("The body needs one of the fields inputs, messages and prompt.")

    async def _models(self, request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [openai.model_entry(self._prompter, self._created)]})

    async def _model(self, request: web.Request) -> web.Response:
        """As in a completion, any name stands for the one model."""
        return web.json_response(openai.model_entry(self._prompter, self._created))

    async def _ping(self, request: web.Request) -> web.Response:
        return web.Response(status=self._health_status())

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response(self._supervisor.health(), status=self._health_status())

    def _health_status(self) -> int:
        """Requests wait while a worker is replaced, so that is no reason to replace the whole server."""
        return 200 if self._supervisor.status in ("ready", "reloading") else 503

    async def _scrape(self, request: web.Request) -> web.Response:
        body = prometheus_client.generate_latest(self._metrics.registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _generate(self, request: web.Request, parse: Callable[[Json], Call]) -> web.StreamResponse:
        try:
            body = await asyncio.wait_for(self._read_body(request), _BODY_SECONDS)
        except asyncio.TimeoutError as cause:
            raise RequestError(408, "body-too-slow", f"The body did not arrive within {_BODY_SECONDS} s.") from cause
        except (ConnectionError, web.RequestPayloadError) as cause:
            raise invalid("The body was cut off.") from cause
        with self._supervisor.place_in_queue():
            document = parse_json(body)
            call = parse(document)
            job = await self._prepare(call, client_of(request, document))
            self._supervisor.submit(job)
        try:
            if call.stream:
                return await _stream(request, call, job)
            answer = await job.answer()
            return web.json_response(call.reply(answer, job.tokens))
        finally:
            self._supervisor.abandon(job)  # aiohttp cancels this handler when the client leaves

    async def _read_body(self, request: web.Request) -> bytes:
        """Only bytes that have arrived count against the others, so an upload that stalls keeps nobody out."""
        too_large = RequestError(413, "body-too-large", f"The body is larger than {BODY_BYTES // 2**20} MiB.")
        if (request.content_length or 0) > BODY_BYTES:
            raise too_large
        body = bytearray()
        try:
            async for chunk in request.content.iter_any():
                body += chunk
                self._uploading += len(chunk)
                if len(body) > BODY_BYTES:
                    raise too_large
                if self._uploading > _UPLOADING_BYTES and not request.content.at_eof():
                    raise RequestError(429, "queue-full", "Too many large bodies are arriving. Try again shortly.")
        finally:
            self._uploading -= len(body)
        return bytes(body)

    async def _prepare(self, call: Call, client: str) -> Job:
        loop = asyncio.get_running_loop()
        try:
            prompt, options = await loop.run_in_executor(self._decoder, call.request, self._prompter)
            return Job(dataclasses.replace(prompt, client=client), options)
        except InvalidRequestError as cause:
            raise invalid(str(cause), code=cause.code) from cause
        except ModelError as cause:
            raise RequestError(500, cause.code, str(cause)) from cause
        except RequestError:
            raise
        except Exception as cause:  # a model's template or an image's decoder can raise anything
            _log.exception("A request could not be prepared.")
            raise RequestError(500, "internal-error", "The server failed. Its log has the cause.") from cause


async def _page(request: web.Request) -> web.Response:
    name = request.match_info.get("name", "index.html")
    if name not in _PAGE_FILES:
        raise web.HTTPNotFound
    content = pkgutil.get_data(__package__, f"page/{name}")
    return web.Response(body=content, content_type=_PAGE_FILES[name], charset="utf-8", headers=_PAGE_HEADERS)


async def _stream(request: web.Request, call: Call, job: Job) -> web.StreamResponse:
    # The headers wait a while for the worker's verdict, so that a refusal gets its own status.
    await _has_changed(job)
    if job.outcome and not job.started:
        await job.answer()
    response = web.StreamResponse(headers=_STREAM_HEADERS)
    with contextlib.suppress(ConnectionError):  # the client has left
        await response.prepare(request)
        sent = 0
        while not job.outcome or sent < len(job.tokens):
            if sent < len(job.tokens):
                tokens = job.tokens[sent:]
                sent += len(tokens)
                await _send(response, call.events(tokens))
            elif not await _has_changed(job):
                await response.write(b": waiting\n\n")
        try:
            ending = call.last_events(await job.answer())
        except RequestError as failure:
            # Without this event, clients take a stream that ends early for a whole answer.
            shape = tgi.error_reply if isinstance(call, tgi.GenerateCall) else openai.error_reply
            ending = [shape(failure).body]
        await _send(response, ending)
    return response


async def _has_changed(job: Job) -> bool:
    """False if the job did not change for so long that a proxy might close the connection."""
    try:
        await asyncio.wait_for(job.changed.wait(), _KEEP_ALIVE_SECONDS)
    except asyncio.TimeoutError:
        return False
    job.changed.clear()
    return True


async def _send(response: web.StreamResponse, events: Sequence[StreamEvent]) -> None:
    texts = [event if isinstance(event, str) else json.dumps(event) for event in events]
    await response.write("".join(f"data: {text}\n\n" for text in texts).encode())


def _error_shape(request: web.Request) -> _ErrorShape:
    return tgi.error_reply if request.path == "/invocations" else openai.error_reply


def _refusal(failure: RequestError, shape: _ErrorShape) -> web.Response:
    reply = shape(failure)
    return web.json_response(reply.body, status=reply.status, headers=failure.headers)
