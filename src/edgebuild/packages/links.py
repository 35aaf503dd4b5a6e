"""The links on a package index's page, in its HTML form (PEP 503) or its JSON form (PEP 691)."""

import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import parse_qs, unquote, urldefrag, urljoin, urlsplit

import msgspec
from packaging.utils import canonicalize_name


class Link(msgspec.Struct, frozen=True, rename="kebab"):
    url: str
    hashes: dict[str, str] = {}
    requires_python: str | None = None
    yanked: bool | str | None = False

    @property
    def filename(self) -> str:
        return self.path.name

    @property
    def path(self) -> Path:
        """Where a file address leads."""
        return Path(unquote(urlsplit(self.url).path, errors="surrogateescape"))

    @property
    def sha256(self) -> str | None:
        return self.hashes.get("sha256", "").lower() or None

    def matches(self, filename: str, sha256: str | None) -> bool:
        """A hash that either side lacks rules nothing out."""
        return self.filename == filename and (sha256 is None or self.sha256 in (None, sha256))

    @property
    def is_archive(self) -> bool:
        return self.filename.endswith((".whl", ".tar.gz", ".zip"))

    def is_named(self, project: str) -> bool:
        """Whether it is a wheel or an sdist of the project of this normalised name."""
        return bool(re.match(rf"{project}-\d", canonicalize_name(self.filename))) and self.is_archive


class _JsonPage(msgspec.Struct):
    files: list[Link]


class _HtmlPage(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.base = ""
        self.files: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        url, fragment = urldefrag(attributes.get("href") or "")
        if tag == "base":
            self.base = url
        elif tag == "a" and url:
            hashes = {name: values[0] for name, values in parse_qs(fragment).items()}
            self.files.append(Link(url, hashes, attributes.get("data-requires-python"), "data-yanked" in attributes))


def read_links(page: bytes, address: str) -> list[Link]:
    """With absolute addresses. Raises ValueError if the page is malformed."""
    if page.lstrip().startswith(b"{"):
        links = msgspec.json.decode(page, type=_JsonPage).files
    else:
        html = _HtmlPage()
        html.feed(page.decode(errors="replace"))
        links, address = html.files, urljoin(address, html.base)
    return [msgspec.structs.replace(link, url=urljoin(address, link.url)) for link in links]
