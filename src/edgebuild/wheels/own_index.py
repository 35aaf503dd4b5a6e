"""The index that the user named. It is asked for dependencies before pip's sources are."""

import contextlib
import functools
import re
from collections.abc import Iterable

import msgspec
from packaging.specifiers import SpecifierSet

from edgebuild.core import events
from edgebuild.core.credentials import public_url
from edgebuild.core.errors import DownloadError
from edgebuild.core.findings import forced
from edgebuild.targets.distributions import OPENCV_DISTRIBUTIONS, WATCHED_DISTRIBUTIONS
from edgebuild.wheels.index import CATALOGUE, IndexFile, is_forbidden
from edgebuild.wheels.links import Link, read_links
from edgebuild.wheels.listings import Listings

_INDEX_IN_SITE = re.compile(r"(jp\d|linux-)[\w.-]*")
_PROJECTS_TRIED = 20
# Users compile these for some machines, and take the public ones for the others.
KNOWN_PUBLIC = {*WATCHED_DISTRIBUTIONS, *OPENCV_DISTRIBUTIONS}


class _Entry(msgspec.Struct):
    name: str
    is_dependency: bool = False


class _Current(msgspec.Struct):
    wheels: list[str] = []
    dependencies: list[str] = []


class _Catalogue(msgspec.Struct):
    """What matters here of the one that `publish` writes."""

    entries: list[_Entry] = []
    current: dict[str, _Current] = {}  # by the version of Python

    @property
    def own(self) -> set[str]:
        return {entry.name for entry in self.entries if not entry.is_dependency}

    @property
    def copies(self) -> set[str]:
        return {entry.name for entry in self.entries} - self.own


class OwnIndex:
    """Without an `address`, it has nothing."""

    def __init__(self, address: str | None, listings: Listings) -> None:
        self.address = address
        self._listings = listings
        self._failure: DownloadError | None = None

    def files(self, name: str, specifier: SpecifierSet) -> list[IndexFile]:
        """The one that `publish` made current comes first, though it may be a pre-release or not the highest."""
        links = self._links(name)
        current = self._listings.suitable(
            link for link in links if not link.yanked and link.filename in self.current_files
        )
        current = [file for file in current if specifier.contains(file.version, prereleases=True)]
        return list(dict.fromkeys([*current, *self._listings.meeting(specifier, links)]))

    @functools.cached_property
    def current_files(self) -> list[str]:
        """Those of its requirements.txt, if `publish` made it."""
        store = self._listings.store(self.address)
        with contextlib.suppress(DownloadError):  # the cache stands in
            if self._answers:
                current = self._own_catalogue.current.get(self._listings.target.python, _Current())
                store.keep_note("current", "\n".join([*current.wheels, *current.dependencies]))
                return [*current.wheels, *current.dependencies]
        return (store.note("current") or "").split()

    def current(self, name: str) -> str | None:
        """The version that it offers first."""
        return next((file.version for file in self.files(name, SpecifierSet())), None)

    def is_yanked(self, name: str, version: str) -> bool:
        links, suitable = self._links(name), self._listings.suitable
        offered = {file.version for file in suitable(link for link in links if not link.yanked)}
        return version in {file.version for file in suitable(links)} - offered

    def is_private(self, name: str) -> bool:
        """Whether it has the package, or its site has for another machine, and not just as a copy of a public one.

        While it is down, its last answer holds. Without one, its silence does not make a name public.
        """
        if not self.address:
            return False
        store, is_listed = self._listings.store(self.address), bool(self._links(name))
        if self._answers:
            is_private = name not in self._own_catalogue.copies if is_listed else name in self._elsewhere_in_site
            store.keep_note(f"{name}.privacy", "private" if is_private else "")
            return is_private
        known = store.note(f"{name}.privacy")
        if known is None and self._failure and not is_listed:
            raise self._failure
        return is_listed if known is None else bool(known)

    def require_real(self, names: Iterable[str]) -> None:
        """An address that is nearly right also answers that it lacks each package. An index has at least one."""
        if not self.address or any(map(self._links, names)) or not self._answers or self._site:
            return
        projects = self._listings.client.projects_in(self.address)
        for name in (projects or [])[:_PROJECTS_TRIED]:
            with contextlib.suppress(DownloadError):
                if self._listings.links(name, self.address):
                    return
        if projects is not None:
            raise DownloadError(
                "download-failed",
                f"{public_url(self.address)} offers no package, so it is not the index that you meant.",
                "Give the site that `publish` made, without index.html; a PEP 503 index; or a local folder of wheels.",
            )

    def _links(self, name: str) -> list[Link]:
        """It is asked each time, since its owner yanks and adds wheels. The cache stands in only while it is down."""
        if not self.address:
            return []
        if not self._failure:
            try:
                return self._listings.links(name, self.address)
            except DownloadError as failure:
                if is_forbidden(failure):
                    return []
                self._failure = failure
                events.report(*forced(failure.findings))
        return self._listings.store(self.address).links(name)

    @property
    def _answers(self) -> bool:
        return self._listings.can_reach(self.address) and not self._failure

    @functools.cached_property
    def _own_catalogue(self) -> _Catalogue:
        return self._catalogue(str(self.address), CATALOGUE)

    @functools.cached_property
    def _site(self) -> list[_Catalogue]:
        """All its indexes. The address is that of one of them, or the site's own if none is for the target."""
        address = str(self.address).rstrip("/")
        parent, _, last = address.rpartition("/")
        site, indexes = (parent or ".") if _INDEX_IN_SITE.fullmatch(last) else address, set()
        with contextlib.suppress(ValueError):
            links = read_links(self._listings.client.read_in(site, "index.html"), site)
            indexes = {link.href.partition("/")[0] for link in links}
        return [self._catalogue(site, f"{each}/{CATALOGUE}") for each in filter(_INDEX_IN_SITE.fullmatch, indexes)]

    @functools.cached_property
    def _elsewhere_in_site(self) -> set[str]:
        return {name for catalogue in self._site for name in catalogue.own} - KNOWN_PUBLIC

    def _catalogue(self, folder: str, name: str) -> _Catalogue:
        """Empty where `publish` did not make the index."""
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(self._listings.client.read_in(folder, name), type=_Catalogue)
        return _Catalogue()
