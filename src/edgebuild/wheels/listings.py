"""Which of an index's files suit a target. Offline, the cache stands in for the index."""

from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from edgebuild.core.cache import Cache
from edgebuild.core.credentials import public_url
from edgebuild.core.versions import allows_python
from edgebuild.wheels.index import IndexClient, IndexFile
from edgebuild.wheels.links import Link, local_path
from edgebuild.wheels.resolver import Compatibility
from edgebuild.wheels.wheel_cache import WheelCache


class Listings:
    """An `index` of None stands for the sources in pip's settings."""

    def __init__(self, target: Compatibility, cache: Cache) -> None:
        self.target = target
        self.cache = cache
        self.client = IndexClient()

    def can_reach(self, index: str | None) -> bool:
        return not self.cache.offline or bool(index and local_path(index))

    def store(self, index: str | None) -> WheelCache:
        if index:
            return WheelCache.of(self.cache, self.target, index)
        return WheelCache.of_pips(self.cache, self.target, self.client.pips_sources)

    def links(self, name: str, index: str | None) -> list[Link]:
        """The cache follows them, so that neither it nor --offline brings back what was withdrawn or built again."""
        store = self.store(index)
        if not self.can_reach(index):
            return store.links(name)
        links = self.client.links(name, index)

        def offers(filename: str, sha256: str) -> list[Link] | None:
            same = [link for link in links if link.filename == filename and self.hash_of(link) in (None, sha256)]
            if same and all(map(self.client.is_restricted, same)):
                store.restrict(filename)
            # The one of pip's sources that is down may have it.
            return same if same or index or not self.client.has_failed else None

        store.follow(name, offers)
        return links

    def cached(self, name: str, specifier: SpecifierSet, index: str | None = None) -> list[IndexFile]:
        return self.meeting(specifier, self.store(index).links(name))

    def offered(self, name: str, specifier: SpecifierSet, index: str | None = None) -> list[IndexFile]:
        return self.meeting(specifier, self.links(name, index))

    def meeting(self, specifier: SpecifierSet, links: Sequence[Link]) -> list[IndexFile]:
        """A yanked wheel is offered only where its very version is asked for, and no other has it (PEP 592)."""
        files = _filtered(specifier, self.suitable(link for link in links if not link.yanked))
        if not files and any(clause.operator in ("==", "===") and "*" not in clause.version for clause in specifier):
            return _filtered(specifier, self.suitable(links))
        return files

    def suitable(self, links: Iterable[Link]) -> list[IndexFile]:
        """The best comes first."""
        ranked = []
        for link in links:
            if not link.filename.endswith(("-any.whl", f"_{self.target.arch}.whl")):  # spares parsing most names
                continue
            try:
                name, version, build, tags = parse_wheel_filename(link.filename)
            except ValueError:
                continue
            preference = self.target.preference(tags)
            if preference and allows_python(link.requires_python or "", self.target.python):
                file = IndexFile(
                    name=name,
                    version=str(version),
                    filename=link.filename,
                    url=public_url(link.url),
                    sha256=self.hash_of(link),
                    requires_python=link.requires_python or "",
                )
                ranked.append(((version, preference, build), file))
        return [file for _, file in sorted(ranked, key=lambda entry: entry[0], reverse=True)]

    def hash_of(self, link: Link) -> str | None:
        """A folder lists no hashes, yet a wheel in it may be built again under the same name."""
        path = None if link.sha256 else local_path(link.url)
        return self.cache.hashes([path])[0] if path and path.is_file() else link.sha256


def _filtered(specifier: SpecifierSet, files: Sequence[IndexFile]) -> list[IndexFile]:
    """Pre-releases count only if the specifier names one, or if nothing else meets it."""
    versions = set(specifier.filter(file.version for file in files))
    return [file for file in files if file.version in versions]
