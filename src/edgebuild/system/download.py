"""HTTP downloads that retry, resume and verify. The user's proxy settings apply.

huggingface_hub's own downloader is not used: once killed, it starts a file of gigabytes again from zero.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import requests

from edgebuild import events
from edgebuild.errors import DownloadError, file_errors_as
from edgebuild.system.credentials import public_url
from edgebuild.system.files import flush_to_disk, human_size, sha256_of, size_of

ATTEMPTS = 4
FIRST_PAUSE_SECONDS = 0.25
_CONNECT_AND_READ_SECONDS = (10, 60)
_PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class HttpStatusError(DownloadError):
    """The server was reached, and said no."""

    def __init__(self, url: str, status: int) -> None:
        super().__init__(
            "download-refused", f"{public_url(url)} answered HTTP {status}.", "Check the address and your access to it."
        )
        self.status = status


@file_errors_as(DownloadError)
def download(
    url: str,
    path: Path,
    *,
    limit: int,
    sha256: str | None = None,
    headers: Mapping[str, str] | None = None,
    session: requests.Session | None = None,
) -> None:
    """Download at most `limit` bytes to `path`, which appears only when whole.

    A cut transfer carries on from `<path>.part`. Across runs it does so only with a `sha256`, which alone shows
    that both halves belong to the same file. requests drops an Authorization header on a redirect to another host.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(path.name + ".part")
    if not sha256:
        part.unlink(missing_ok=True)
    resumed = part.exists()
    _Transfer(url, part, limit, headers or {}, session).run()
    if sha256 and (found := sha256_of(part)) != sha256:
        part.unlink()
        if resumed:
            download(url, path, limit=limit, sha256=sha256, headers=headers, session=session)
            return
        raise DownloadError(
            "download-hash",
            f"{public_url(url)} is not the expected file.\nIts SHA-256 is {found}, not {sha256}.",
            "Try again. If it stays, a proxy or mirror serves another file.",
        )
    flush_to_disk(part)
    part.replace(path)


@dataclass(frozen=True)
class _Transfer:
    url: str
    part: Path
    limit: int
    headers: Mapping[str, str]
    session: requests.Session | None

    def run(self) -> None:
        failures = 0
        furthest = size_of(self.part)
        while failure := self._attempt():
            # A connection that keeps breaking but keeps delivering is worth going on with.
            if size_of(self.part) > furthest:
                failures = 0
                furthest = size_of(self.part)
            failures += 1
            if failures >= ATTEMPTS:
                raise failure
            time.sleep(FIRST_PAUSE_SECONDS * 2 ** (failures - 1))

    def _attempt(self) -> DownloadError | None:
        """A failure that may pass is returned, and any other is raised."""
        try:
            self._request_the_rest()
        except HttpStatusError as refusal:
            if refusal.status not in _PASSING_STATUSES:
                raise
            return refusal
        except requests.RequestException as cause:
            return DownloadError(
                "download-failed",
                f"Could not download {public_url(self.url)} ({type(cause).__name__}).",
                "Check the network and HTTPS_PROXY, then run the same command again.",
            )
        return None

    def _request_the_rest(self) -> None:
        done = size_of(self.part)
        # Ranges count the bytes on the wire, so those must be the file's own.
        headers = {**self.headers, "Accept-Encoding": "identity"}
        if done:
            headers["Range"] = f"bytes={done}-"
        client = self.session or requests
        with client.get(self.url, headers=headers, stream=True, timeout=_CONNECT_AND_READ_SECONDS) as response:
            if response.status_code == requests.codes.range_not_satisfiable and done:
                if response.headers.get("Content-Range") != f"bytes */{done}":
                    self.part.unlink()
                    self._request_the_rest()
            elif response.status_code == requests.codes.partial_content:
                self._receive(response, done)
            elif response.ok:
                self._receive(response, done=0)
            else:
                raise HttpStatusError(self.url, response.status_code)

    def _receive(self, response: requests.Response, done: int) -> None:
        length = response.headers.get("Content-Length", "")
        total = done + int(length) if length.isdecimal() else done
        with self.part.open("ab" if done else "wb") as file:
            for chunk in response.iter_content(2**16):
                done += len(chunk)
                if max(done, total) > self.limit:
                    self.part.unlink()
                    raise DownloadError(
                        "download-too-large",
                        f"{public_url(self.url)} is larger than the expected {human_size(self.limit)}.",
                        "Check that the address is the file's own, and that no proxy answers in its place.",
                    )
                file.write(chunk)
                events.progress(done, max(done, total))
