"""`serve`: check the model as `run` does, and keep it loaded behind HTTP, with the worker in the user's Python."""

import contextlib
import logging
from collections.abc import Iterator

from edgebuild import events
from edgebuild.errors import InputError, SmokeError
from edgebuild.findings import warning
from edgebuild.inference.launch import prepare_launch
from edgebuild.option_values import parse_provider
from edgebuild.options import ServeOptions
from edgebuild.system.cache import Cache
from edgebuild_runtime.server import lifecycle
from edgebuild_runtime.server.settings import (
    API_KEY_VARIABLE,
    AddressError,
    ApiKeyError,
    LoadError,
    Settings,
    read_api_key,
)


def serve(options: ServeOptions, cache: Cache) -> None:
    try:
        settings = _settings(options, cache)
        if settings.warning:
            events.report(warning("serve-unprotected", settings.warning, f"Set {API_KEY_VARIABLE}."))
        with _log_as_events():
            lifecycle.serve(settings, on_ready=lambda url: events.publish("url", url))
    except ApiKeyError as cause:
        raise InputError("api-key-invalid", str(cause), cause.fix) from cause
    except AddressError as cause:
        raise InputError("address-unusable", str(cause), cause.fix) from cause
    except LoadError as cause:
        raise SmokeError("worker-failed", str(cause), cause.fix) from cause


def _settings(options: ServeOptions, cache: Cache) -> Settings:
    api_key = read_api_key(options.api_key_file)
    launch = prepare_launch(
        cache,
        model=options.model,
        python=options.python,
        venv=options.venv,
        provider=parse_provider(options.provider),
        max_length=options.max_length,
        timeout=options.timeout,
    )
    return Settings(
        model=launch.folder,
        python=str(launch.interpreter.executable),
        provider=launch.provider,
        max_length=launch.max_length,
        bind=options.bind,
        port=options.port,
        api_key=api_key,
        allowed_hosts=options.allow_host,
        allowed_origins=options.allow_origin,
        queue=options.queue,
        timeout=options.timeout,
        max_growth_mb=options.max_growth,
    )


class _EventHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            events.say(self.format(record))
        else:
            events.log(self.format(record))


@contextlib.contextmanager
def _log_as_events() -> Iterator[None]:
    log, handler = logging.getLogger("edgebuild_runtime.server"), _EventHandler()
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
