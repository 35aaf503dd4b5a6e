"""The links on the pages of a package index, in HTML (PEP 503) or JSON (PEP 691), and where they lead."""

import os
import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import msgspec
from packaging.utils import canonicalize_name

from edgebuild.core.credentials import public_url
from edgebuild.core.errors import DownloadError

ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")


class Link(msgspec.Struct, frozen=True, rename="kebab"):
    """Its addresses may carry credentials. `url` is made absolute only on demand, since a page has thousands."""

    href: str = msgspec.field(name="url")
    hashes: dict[str, str] = {}
    requires_python: str | None = None
    yanked: bool | str | None = False
    base: str = ""

    @property
    def url(self) -> str:
        return urljoin(self.base, self.href)

    @property
    def filename(self) -> str:
        path = self.href.partition("#")[0].partition("?")[0]
        return unquote(path).rpartition("/")[2]

    @property
    def source(self) -> str:
        """The page or folder that lists it."""
        return self.base or self.href.rpartition("/")[0]

    @property
    def sha256(self) -> str | None:
        return self.hashes.get("sha256", "").lower() or None

    def belongs_to(self, project: str) -> bool:
        """Whether it is a wheel or an sdist of the project with this normalised name."""
        filename = self.filename
        return filename.endswith(ARCHIVE_SUFFIXES) and bool(re.match(rf"{project}-\d", canonicalize_name(filename)))

    def may_have(self, sha256: str | None) -> bool:
        """A hash that either side lacks rules nothing out."""
        return sha256 is None or self.sha256 in (None, sha256)


class _JsonPage(msgspec.Struct):
    files: list[Link]


class _HtmlPage(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.base = ""
        self.files: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        href, _, fragment = (attributes.get("href") or "").partition("#")
        if tag == "base":
            self.base = href
        elif tag == "a":
            link = Link(
                href,
                hashes=dict(parse_qsl(fragment)),
                requires_python=attributes.get("data-requires-python"),
                yanked="data-yanked" in attributes,
            )
            self.files.append(link)


def read_links(page: bytes, address: str) -> list[Link]:
    """Raises ValueError if the page is malformed."""
    if page.lstrip().startswith(b"{"):
        links = msgspec.json.decode(page, type=_JsonPage).files
    else:
        html = _HtmlPage()
        html.feed(page.decode(errors="replace"))
        links = html.files
        address = urljoin(address, html.base)
    return [msgspec.structs.replace(link, base=address) for link in links]


def local_path(address: str) -> Path | None:
    """The file or folder that an address names, unless it is on the network."""
    try:
        parts = urlsplit(address)
    except ValueError:
        raise DownloadError("download-failed", f"{public_url(address)} is not an address.", "Correct it.") from None
    if parts.scheme == "file":
        return Path(unquote(parts.path, errors="surrogateescape")).absolute()
    if "://" in address:
        return None
    return Path(os.path.expanduser(address)).absolute()  # noqa: PTH111 (Path's own raises for an unknown user)
