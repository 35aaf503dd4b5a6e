"""The Hugging Face Hub. huggingface_hub lists a repository; edgebuild's downloader, which can resume, gets files.

Both are imported only when the Hub is asked: loading them would slow every `plan --model`.
"""

import base64
import contextlib
import contextvars
import functools
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

import msgspec

from edgebuild.errors import DownloadError
from edgebuild.system.cache import Cache
from edgebuild.system.credentials import public_url

if TYPE_CHECKING:
    from huggingface_hub import HfApi, RepoFile

_SECONDS = 30
_is_guarded = contextvars.ContextVar("is_guarded", default=False)
_NOT_ALLOWED = (401, 403)


class RemoteFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The Hub gives a SHA-256 for a large file, and only git's blob id for a small one."""

    path: str
    size: int
    sha256: str | None
    blob_id: str

    def is_at(self, local: Path, cache: Cache) -> bool:
        if not local.is_file() or local.stat().st_size != self.size:
            return False
        if self.sha256:
            return cache.hashes([local]) == [self.sha256]
        return hashlib.sha1(b"blob %d\0" % self.size + local.read_bytes()).hexdigest() == self.blob_id


@dataclass(frozen=True)
class Repository:
    """One commit, so that a push during a download cannot mix two versions."""

    name: str
    commit: str
    files: tuple[RemoteFile, ...]

    def fetch(self, file: RemoteFile, local: Path, cache: Cache) -> None:
        from edgebuild.system.download import HttpStatusError, download

        url = f"{_endpoint()}/{self.name}/resolve/{self.commit}/{quote(file.path)}"
        try:
            download(url, local, limit=file.size, sha256=file.sha256, headers=_authorization())
        except HttpStatusError as refusal:
            if refusal.status in _NOT_ALLOWED:
                raise _failure(self.name, refusal.status, refusal) from refusal
            raise
        # For a large file this repeats the hash, so that the cache remembers it and later commands need not.
        if not file.is_at(local, cache):
            local.unlink()
            raise DownloadError(
                "download-hash",
                f"{file.path} of {self.name} is not the file that the Hub lists.",
                "Try again. If it stays, a proxy or mirror serves another file.",
            )


def list_repository(name: str, cache: Cache) -> Repository:
    cache.require_network(f"the model {name}")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import HfApi

    api = HfApi(endpoint=_endpoint())
    try:
        with guarded_requests():
            commit, entries = _newest_listing(api, name)
    except Exception as cause:  # its HTTP library, and with it the classes of its errors, changes between releases
        response = getattr(cause, "response", None)
        raise _failure(name, getattr(response, "status_code", None), cause) from cause
    files = []
    for entry in entries:
        if {"..", ""} & set(entry.path.split("/")) or "\0" in entry.path:
            message = f"{name} lists {entry.path}, which is outside the model's folder."
            raise DownloadError("model-path-escapes", message, "Check HF_ENDPOINT; the Hub itself allows no such name.")
        sha256 = entry.lfs.sha256 if entry.lfs else None
        files.append(RemoteFile(path=entry.path, size=entry.size, sha256=sha256, blob_id=entry.blob_id))
    return Repository(name, commit, tuple(files))


def _newest_listing(api: "HfApi", name: str) -> tuple[str, list["RepoFile"]]:
    from huggingface_hub import hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    commit = api.model_info(name).sha or "main"
    try:
        return commit, _files_at(api, name, commit)
    except HfHubHTTPError as refusal:
        if refusal.response.status_code != 404:
            raise
    # A mirror can name the Hub's newest commit while it holds an older one. Each of its files says which.
    any_file = _files_at(api, name, "main")[0]
    url = hf_hub_url(name, any_file.path, endpoint=api.endpoint)
    commit = api.get_hf_file_metadata(url=url).commit_hash or "main"
    return commit, _files_at(api, name, commit)


def _files_at(api: "HfApi", name: str, revision: str) -> list["RepoFile"]:
    from huggingface_hub import RepoFile

    tree = api.list_repo_tree(name, recursive=True, revision=revision)
    return [entry for entry in tree if isinstance(entry, RepoFile)]


def _configured_endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _endpoint() -> str:
    """Without its login, which goes in a header: huggingface_hub prints the address when it tries again."""
    return public_url(_configured_endpoint())


def _authorization() -> dict[str, str]:
    from huggingface_hub import constants, get_token

    address = urlsplit(_configured_endpoint())
    if address.username:
        login = unquote_to_bytes(f"{address.username}:{address.password or ''}")
        return {"Authorization": f"Basic {base64.b64encode(login).decode()}"}
    token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
    return {"Authorization": f"Bearer {token}"} if token else {}


@contextlib.contextmanager
def guarded_requests() -> Iterator[None]:
    """Only these: a program that calls edgebuild shares huggingface_hub's client, and has keys of its own to send."""
    _guard_every_client()
    before = _is_guarded.set(True)
    try:
        yield
    finally:
        _is_guarded.reset(before)


@functools.cache
def _guard_every_client() -> None:
    """huggingface_hub replaces its HTTP client after a failed connection, so a hook on one client would be lost."""
    from huggingface_hub import get_session, set_client_factory

    stock = get_session()
    hooks = {"request": [*stock.event_hooks["request"], _guard]}
    set_client_factory(lambda: type(stock)(event_hooks=hooks, follow_redirects=True))


def _guard(request: Any) -> None:
    """huggingface_hub follows a listing's next page to any host with the token, and waits for it for ever."""
    if not _is_guarded.get():
        return
    wanted, hub = request.url, request.url.join(_endpoint())
    if wanted.scheme == hub.scheme and wanted.netloc == hub.netloc:
        request.headers.update(_authorization())
    else:
        request.headers.pop("Authorization", None)
    request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), _SECONDS)


def _failure(name: str, status: int | None, cause: Exception) -> DownloadError:
    hub = _endpoint()
    if status in _NOT_ALLOWED:
        # Without a token, the Hub answers 401 for a repository that does not exist too.
        token = "the token that was sent" if _authorization() else "no token"
        return DownloadError(
            "model-not-allowed",
            f"{hub} does not allow access to {name} with {token} (HTTP {status}).\n"
            "The repository is gated or private, its name is misspelt, or a proxy forbids it.",
            f"Accept its terms at {hub}/{name}, and set HF_TOKEN to a token that may read it.",
        )
    if status == 404:
        message = f"{hub} has no model {name}, and there is no such folder here."
        return DownloadError("model-not-found", message, "Check the spelling.")
    reason = f"HTTP {status}" if status else type(cause).__name__
    return DownloadError(
        "hub-unreachable",
        f"Could not list {name} at {hub} ({reason}).",
        "Check the network, HTTPS_PROXY, HF_ENDPOINT and HF_HUB_OFFLINE, then run the same command again.",
    )
