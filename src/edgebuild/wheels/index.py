"""Asking a package index, or pip's sources, what they have of a project, and getting a file."""

import functools
import ipaddress
import re
import shutil
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from edgebuild.core import events
from edgebuild.core.credentials import public_url
from edgebuild.core.errors import DownloadError
from edgebuild.core.files import READ_BY_ALL, reach, read_limited, replacing, sha256_of
from edgebuild.wheels.links import ARCHIVE_SUFFIXES, Link, local_path, read_links
from edgebuild.wheels.pip_settings import PipSettings, read_pip_settings

if TYPE_CHECKING:
    from edgebuild.wheels.transport import Page, Transport


FILE_LIMIT = 8 * 2**30
CATALOGUE = "catalogue.json"
PAGE_LIMIT = 64 * 2**20


@dataclass(frozen=True)
class IndexFile:
    """A wheel on an index. Nothing here is secret, so it may be shown and stored."""

    name: str  # normalised
    version: str
    filename: str
    url: str
    sha256: str | None = None
    requires_python: str = ""


class IndexClient:
    """Reads each page once. An `index` is an http(s) or file address or a folder; None means pip's settings."""

    def __init__(self) -> None:
        self._pages: dict[tuple[str, str | None], list[Link]] = {}
        self._failures: dict[str, DownloadError] = {}

    def links(self, name: str, index: str | None) -> list[Link]:
        """The wheels and sdists of the project of this normalised name."""
        if (name, index) not in self._pages:
            links = self._in_index(index, name, is_named=True) if index else self._in_pips_sources(name)
            self._pages[name, index] = [link for link in links if link.belongs_to(name)]
        return self._pages[name, index]

    @property
    def pips_sources(self) -> tuple[str, ...]:
        return (*self._settings.find_links, *self._settings.indexes)

    @property
    def has_failed(self) -> bool:
        """Whether one of pip's sources is down."""
        return bool(self._failures)

    def is_restricted(self, link: Link) -> bool:
        """Whether not every user of this machine could get the file."""
        path = local_path(link.url)
        if path is None:
            return self._transport.has_login(link.base or link.url)
        return path.is_file() and path.stat().st_mode & reach(path.resolve()) & READ_BY_ALL != READ_BY_ALL

    def exists(self, index: str) -> bool:
        """A misspelt address answers for each project as an index does that only lacks it."""
        folder = local_path(index)
        if folder:
            return folder.is_dir()
        self._transport.log_in(index)
        return bool(self._transport.page(index, read=False))

    def fetch(self, link: Link, path: Path, sha256: str | None) -> None:
        source = local_path(link.url)
        if source and link.base.startswith("http"):
            raise DownloadError(
                "download-refused",
                f"{public_url(link.base)} links to {source}, a file on this machine.",
                "Correct the index, or give the wheel as a file.",
            )
        if source:
            _copy(source, path, sha256)
            return
        from edgebuild.core.http import download  # requests is slow to import

        download(link.url, path, limit=FILE_LIMIT, sha256=sha256, session=self._transport.session)

    def read_beside(self, link: Link, suffix: str) -> bytes:
        """The small file of the wheel's name with another suffix, or nothing."""
        address = link.url.partition("#")[0].partition("?")[0].removesuffix(".whl") + suffix
        return b"" if local_path(address) and link.base.startswith("http") else self._small_file(address)

    def projects_in(self, index: str) -> list[str] | None:
        """The names that its folder or its own page suggests. None if it answers in JSON, as only an index does."""
        if folder := local_path(index):
            entries = [path.name for path in sorted(folder.iterdir())]
        else:
            page = self.read_in(index, "")
            if page.lstrip().startswith(b"{"):
                return None
            entries = [link.href.rstrip("/").rpartition("/")[2] for link in _parsed(page, index)]
        names = (name.partition("-")[0] if name.endswith(".whl") else name for name in entries)
        return [canonicalize_name(name) for name in names if re.fullmatch(r"\w[\w.-]*", name)]

    def read_in(self, index: str, filename: str) -> bytes:
        """A small file in the index's own folder, or nothing."""
        folder = local_path(index)
        address = urlsplit(folder.as_uri() if folder else index)
        return self._small_file(address._replace(path=f"{address.path.rstrip('/')}/{filename}").geturl())

    def _small_file(self, address: str) -> bytes:
        path = local_path(address)
        if path is None:
            return self._transport.small_file(address)
        return read_limited(path, PAGE_LIMIT, "file of an index") if path.is_file() else b""

    @functools.cached_property
    def _settings(self) -> PipSettings:
        return read_pip_settings()

    @functools.cached_property
    def _transport(self) -> "Transport":
        from edgebuild.wheels.transport import Transport  # requests is slow to import

        return Transport(self._settings, PAGE_LIMIT)

    def _in_pips_sources(self, name: str) -> list[Link]:
        """As for pip, a source that is down does no harm while another has the project."""
        links = []
        for source in self.pips_sources:
            if source in self._failures:
                continue
            try:
                self._require_secure(source)
                if source in self._settings.indexes:
                    links += self._in_index(source, name)
                else:
                    links += self._at(source)
            except DownloadError as failure:
                self._failures[source] = failure
                events.say(f"Skipping one of pip's sources. {failure}")
        if self._failures and not any(link.belongs_to(name) for link in links):
            raise DownloadError.of(failure.findings[0] for failure in self._failures.values())
        return links

    def _in_index(self, index: str, name: str, *, is_named: bool = False) -> list[Link]:
        """Where the user named the index, a page that is no project's page is an error. pip takes it as empty."""
        folder = local_path(index)
        if folder is None:
            self._transport.log_in(index)
            parts = urlsplit(index)
            page = self._transport.page(parts._replace(path=f"{parts.path.rstrip('/')}/{name}/").geturl())
            links = _parsed(page.content, page.address) if page else []
            if page and is_named and not any(link.filename.endswith(ARCHIVE_SUFFIXES) for link in links):
                _require_page_of(name, page, index)
            return links
        if not folder.is_dir():
            raise DownloadError("download-failed", f"The index {folder} is not a folder.", "Check the path.")
        if (folder / name / "index.html").is_file():
            return self._at(str(folder / name / "index.html"))
        # The front page of a site links to the wheels of all its indexes, and knows of no yank.
        beside = [Link(path.as_uri()) for path in sorted(folder.iterdir()) if path.is_file()]
        return [*self._at(str(folder / name)), *beside]

    def _at(self, address: str) -> list[Link]:
        """The links on a page, the files in a folder, or the one file that the address names."""
        path = local_path(address)
        if path is None:
            if Link(address).filename.endswith(ARCHIVE_SUFFIXES):
                return [Link(address)]
            self._transport.log_in(address)
            page = self._transport.page(address)
            return _parsed(page.content, page.address) if page else []
        if path.is_dir():
            links = []
            for file in filter(Path.is_file, sorted(path.iterdir())):
                links += self._at(str(file))
            return links
        if not path.is_file():
            return []
        if path.suffix in (".html", ".htm"):
            return _parsed(read_limited(path, PAGE_LIMIT, "page of an index"), path.as_uri())
        return [Link(path.as_uri())]

    def _require_secure(self, source: str) -> None:
        is_plain_http = local_path(source) is None and source.startswith("http:")
        if is_plain_http and not _is_loopback(source) and not self._settings.trusts(source):
            raise DownloadError(
                "download-refused",
                f"{public_url(source)} is plain HTTP, and pip's trusted-host setting does not name it.",
                "Use its HTTPS address, or add its host to PIP_TRUSTED_HOST.",
            )


def _require_page_of(name: str, page: "Page", index: str) -> None:
    """One with no files still names its project. A proxy's sign-in page must not pass for an index that lacks it."""
    is_there = canonicalize_name(urlsplit(page.address).path.rstrip("/").rpartition("/")[2]) == name
    text = canonicalize_name(page.content.decode(errors="replace"))
    if not (is_there and name in text and "<form" not in text):
        raise DownloadError(
            "download-refused",
            f"Asked for {name}, {public_url(index)} answered with a page that is no index's, such as one to sign in.",
            "Check the address and your access to it.",
        )


def is_forbidden(failure: DownloadError) -> bool:
    """A bucket answers so for what it lacks."""
    return getattr(failure, "status", None) == HTTPStatus.FORBIDDEN


def _is_loopback(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _parsed(page: bytes, address: str) -> list[Link]:
    try:
        return read_links(page, address)
    except ValueError:
        raise DownloadError(
            "download-failed", f"{public_url(address)} is not a page of a package index.", "Check the address."
        ) from None


def _copy(source: Path, path: Path, sha256: str | None) -> None:
    with replacing(path) as draft:
        shutil.copyfile(source, draft)
        if sha256 and (found := sha256_of(draft)) != sha256:
            raise DownloadError(
                "download-hash",
                f"{source} is not the expected file.\nIts SHA-256 is {found}, not {sha256}.",
                "Put the right file there, or make the index again.",
            )
