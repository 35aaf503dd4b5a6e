"""The index that the user named. It is asked for dependencies before pip's sources are."""

import contextlib
import functools

import msgspec
from packaging.specifiers import SpecifierSet

from edgebuild.core.errors import DownloadError, InputError
from edgebuild.wheels.index import CATALOGUE, IndexFile, Link
from edgebuild.wheels.listings import Listings


class _Entry(msgspec.Struct):
    name: str
    is_dependency: bool = False


class _Catalogue(msgspec.Struct):
    """What matters here of the one that `publish` writes."""

    entries: list[_Entry]


class OwnIndex:
    """Without an `address`, it has nothing."""

    def __init__(self, address: str | None, listings: Listings) -> None:
        self.address = address
        self._listings = listings

    def files(self, name: str, specifier: SpecifierSet) -> list[IndexFile]:
        return self._listings.meeting(specifier, self._links(name))

    def current(self, name: str) -> str | None:
        """The version that it offers first."""
        return next((file.version for file in self.files(name, SpecifierSet())), None)

    def is_yanked(self, name: str, version: str) -> bool:
        links, suitable = self._links(name), self._listings.suitable
        offered = {file.version for file in suitable(link for link in links if not link.yanked)}
        return version in {file.version for file in suitable(links)} - offered

    def is_private(self, name: str) -> bool:
        """Whether it has the package, and not just as a copy that `publish` made of a public one."""
        return bool(self._links(name)) and name not in self._public_copies

    def _links(self, name: str) -> list[Link]:
        """It is asked each time, since its owner yanks and adds wheels. The cache stands in only while it is down."""
        if not self.address:
            return []
        with contextlib.suppress(DownloadError):  # some also answer with an error for what they lack
            return self._listings.links(name, self.address)
        return self._listings.store(self.address).links(name)

    @functools.cached_property
    def _public_copies(self) -> set[str]:
        store = self._listings.store(self.address)
        if self.address and self._listings.can_reach(self.address):
            with contextlib.suppress(DownloadError, InputError, msgspec.DecodeError):
                content = self._listings.client.read_in(self.address, CATALOGUE)
                entries = msgspec.json.decode(content, type=_Catalogue).entries
                copies = {each.name for each in entries} - {each.name for each in entries if not each.is_dependency}
                store.note_public_copies(copies)
                return copies
        return store.public_copies()
