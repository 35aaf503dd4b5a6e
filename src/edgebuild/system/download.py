"""HTTP downloads that retry, resume and verify. The user's proxy settings apply."""

import time
from collections.abc import Mapping
from pathlib import Path

import requests

from edgebuild import events
from edgebuild.errors import DownloadError, file_errors_as
from edgebuild.system.credentials import public_url
from edgebuild.system.files import flush_to_disk, human_size, sha256_of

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

    A cut transfer carries on from `<path>.part`. Across runs it does so only with a `sha256`, the one proof that
    both halves belong to the same file. requests drops an Authorization header on a redirect to another host.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(path.name + ".part")
    if not sha256:
        part.unlink(missing_ok=True)
    resumed = part.exists()
    _transfer_with_retries(url, part, limit, headers or {}, session)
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


def _transfer_with_retries(
    url: str, part: Path, limit: int, headers: Mapping[str, str], session: requests.Session | None
) -> None:
    failures, furthest = 0, _size(part)
    while True:
        try:
            _transfer(url, part, limit, headers, session)
            return
        except HttpStatusError as refusal:
            if refusal.status not in _PASSING_STATUSES:
                raise
            failure: DownloadError = refusal
        except requests.RequestException as cause:
            failure = DownloadError(
                "download-failed",
                f"Could not download {public_url(url)} ({type(cause).__name__}).",
                "Check the network and HTTPS_PROXY, then run the same command again.",
            )
        # A connection that keeps breaking but keeps delivering is worth going on with.
        failures, furthest = (1, _size(part)) if _size(part) > furthest else (failures + 1, furthest)
        if failures >= ATTEMPTS:
            raise failure
        time.sleep(FIRST_PAUSE_SECONDS * 2 ** (failures - 1))


def _transfer(url: str, part: Path, limit: int, headers: Mapping[str, str], session: requests.Session | None) -> None:
    done = _size(part)
    # Ranges count the bytes on the wire, so those must be the file's own.
    asked = {**headers, "Accept-Encoding": "identity", **({"Range": f"bytes={done}-"} if done else {})}
    with (session or requests).get(url, headers=asked, stream=True, timeout=_CONNECT_AND_READ_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable and done:
            if response.headers.get("Content-Range") != f"bytes */{done}":
                part.unlink()
                _transfer(url, part, limit, headers, session)
            return
        if not response.ok:
            raise HttpStatusError(url, response.status_code)
        if response.status_code != requests.codes.partial_content:
            done = 0
        length = response.headers.get("Content-Length", "")
        total = done + int(length) if length.isdecimal() else done
        with part.open("ab" if done else "wb") as file:
            for chunk in response.iter_content(2**16):
                done += len(chunk)
                if max(done, total) > limit:
                    part.unlink()
                    raise DownloadError(
                        "download-too-large",
                        f"{public_url(url)} is larger than the expected {human_size(limit)}.",
                        "Check that the address is the file's own, and that no proxy answers in its place.",
                    )
                file.write(chunk)
                events.progress(done, max(done, total))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
