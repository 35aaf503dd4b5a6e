"""`edgebuild-serve`: the server without edgebuild, as the systemd unit and the runtime image start it."""

import argparse
import logging
import os
import socket
import sys
from pathlib import Path
from typing import Any, Optional, Sequence

from edgebuild_runtime.errors import ModelError
from edgebuild_runtime.folder import environment_model
from edgebuild_runtime.server.lifecycle import serve
from edgebuild_runtime.server.settings import API_KEY_VARIABLE, LoadError, Settings, StartError, read_api_key

# As edgebuild's.
_WRONG_USAGE = 2
_MODEL_FAILED = 7

# A deployment turns the link that the server was started through. Each later worker still gets this release.
_ENVIRONMENT = Path(sys.prefix).resolve()

_log = logging.getLogger("edgebuild_runtime.server")


def main(argv: Optional[Sequence[str]] = None) -> int:
    flags = _parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    _log.setLevel(logging.DEBUG if flags.verbose else logging.INFO)
    try:
        settings = _settings(flags)
        if settings.warning:
            _log.warning("warning: %s Set %s.", settings.warning, API_KEY_VARIABLE)
        serve(settings, on_ready=_tell_systemd)
    except StartError as failure:
        _log.error("error: %s\n  fix: %s", failure, failure.fix)
        return _MODEL_FAILED if isinstance(failure, LoadError) else _WRONG_USAGE
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="edgebuild-serve",
        description="Keep a genai model loaded behind OpenAI's and SageMaker's HTTP routes.",
        epilog=f"A flag with a value is also read from a variable, as --max-length is from EDGEBUILD_MAX_LENGTH. "
        f"The API key is read from {API_KEY_VARIABLE} unless a file is given.",
    )

    def add(flag: str, description: str, default: object = None, **options: Any) -> None:
        parser.add_argument(flag, help=description, default=_variable(flag) or default, **options)

    add("--model", "The folder that holds genai_config.json. Default: this environment's model.", type=Path)
    add("--provider", "cuda or cpu. Default: cuda where the build and the machine have it.", type=provider)
    add("--max-length", "The most tokens of a prompt and its answer. Default: what memory allows.", type=positive)
    add("--bind", "The address to listen on. Default: %(default)s.", Settings.bind)
    add("--port", "Default: %(default)s.", Settings.port, type=positive)
    add("--api-key-file", "A file with the key that clients must send.", type=Path)
    add("--allow-host", "More host names to answer under, with commas between, or *.", "")
    add("--allow-origin", "Origins of web pages that may call, with commas between, or *.", "")
    add("--queue", "How many requests may wait. Default: %(default)s.", Settings.queue, type=positive)
    add("--timeout", "Seconds of silence that count as a hang. Default: %(default)s.", Settings.timeout, type=positive)
    add("--max-growth", "MiB that a worker may leak. Default: %(default)s.", Settings.max_growth_mb, type=positive)
    parser.add_argument("--verbose", action="store_true", help="Log each request.")
    return parser


def _variable(flag: str) -> Optional[str]:
    return os.environ.get("EDGEBUILD_" + flag.lstrip("-").replace("-", "_").upper())


# argparse names these two functions in its messages.
def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def provider(text: str) -> str:
    if text not in ("cuda", "cpu"):
        raise ValueError(text)
    return text


def _model(flags: argparse.Namespace) -> Path:
    if flags.model:
        return Path(flags.model).absolute()
    try:
        return environment_model(_ENVIRONMENT, flags.provider or "cuda")
    except ModelError as cause:
        raise LoadError(str(cause), "Give --model the folder that holds genai_config.json.") from cause


def _settings(flags: argparse.Namespace) -> Settings:
    return Settings(
        model=_model(flags),
        python=str(_ENVIRONMENT / "bin" / Path(sys.executable).name),
        provider=flags.provider,
        max_length=flags.max_length,
        bind=flags.bind,
        port=flags.port,
        api_key=read_api_key(flags.api_key_file),
        allowed_hosts=(flags.allow_host,),
        allowed_origins=(flags.allow_origin,),
        queue=flags.queue,
        timeout=flags.timeout,
        max_growth_mb=flags.max_growth,
    )


def _tell_systemd(url: str) -> None:
    """A unit of Type=notify counts as started only after this message, so `systemctl start` tells of a failed load."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # an abstract socket
        address = "\0" + address[1:]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.sendto(f"READY=1\nSTATUS=Serving at {url} from {_ENVIRONMENT}".encode(errors="replace"), address)


if __name__ == "__main__":
    sys.exit(main())
