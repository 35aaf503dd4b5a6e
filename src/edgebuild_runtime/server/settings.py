"""What a server is told when it starts, and its fixed limits."""

import ipaddress
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional, Tuple

BODY_BYTES = 25 * 2**20  # as much as SageMaker passes on
BODY_SECONDS = 60
IMAGES = 8
IMAGE_PIXELS = 50_000_000
MESSAGES = 1000
PROMPT_CHARACTERS = 1_000_000
STOP_STRINGS = 4

API_KEY_VARIABLE = "EDGEBUILD_API_KEY"
_API_KEY = re.compile(r"[!-~]{1,1024}")
_API_KEY_FILE_BYTES = 4096


class StartError(Exception):
    """The server cannot start, or cannot go on."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix


class ApiKeyError(StartError):
    pass


class AddressError(StartError):
    pass


class LoadError(StartError):
    pass


@dataclass(frozen=True)
class Settings:
    model: Path
    python: str = sys.executable  # the worker's
    provider: Optional[str] = None
    max_length: Optional[int] = None
    bind: str = "127.0.0.1"
    port: int = 8000
    api_key: Optional[str] = field(default=None, repr=False)
    allowed_hosts: Tuple[str, ...] = ()  # each may be a list, with commas between
    allowed_origins: Tuple[str, ...] = ()
    queue: int = 16  # requests that may wait behind the one that is being answered
    timeout: float = 600  # the worker's longest silence
    max_growth_mb: int = 512

    @property
    def warning(self) -> Optional[str]:
        if self.api_key or is_loopback(self.bind):
            return None
        return f"The server listens on {self.bind} without an API key, so anyone who can reach it can use the model."


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_api_key(file: Optional[Path]) -> Optional[str]:
    """The file's key, else the variable's. An empty one is an error, since it would leave the server open."""
    if file:
        try:
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                key = opened.read(_API_KEY_FILE_BYTES)
        except OSError as cause:
            raise ApiKeyError(
                f"{file} cannot be read: {cause.strerror}.", "Check the path of the key's file."
            ) from cause
    elif API_KEY_VARIABLE in os.environ:
        key = os.environ[API_KEY_VARIABLE]
    else:
        return None
    if not _API_KEY.fullmatch(key.strip()) or key.lstrip().startswith(f"{API_KEY_VARIABLE}="):
        raise ApiKeyError(
            f"{file or API_KEY_VARIABLE} holds no usable API key.",
            "A key is 1 to 1,024 ASCII characters without spaces, such as the output of `openssl rand -hex 24`. "
            "Its file holds only the key, in UTF-8.",
        )
    return key.strip()
