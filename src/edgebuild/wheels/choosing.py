"""Where each dependency may come from, and in what order: the user's index, the device, the cache, pip's sources."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from edgebuild.core.errors import DownloadError
from edgebuild.core.findings import listed
from edgebuild.core.versions import allows_python
from edgebuild.targets.binary.wheel import Wheel
from edgebuild.wheels.index import IndexFile
from edgebuild.wheels.listings import Listings
from edgebuild.wheels.own_index import OwnIndex
from edgebuild.wheels.resolver import Problem, ProjectVersion, UnsatisfiableError, is_requirement, resolve


class OnlyPublicError(DownloadError):
    """No version of these packages of the user's suits, and pip's sources were not asked for them."""

    def __init__(self, names: Sequence[str], failure: UnsatisfiableError) -> None:
        message = f"No public {listed(names)} is taken in place of your own, since that could be a stranger's."
        super().__init__(
            "wheel-unavailable", f"{failure}\n{message}", "Give a version that suits, by --index or --wheel."
        )
        self.names = names


class Chooser:
    def __init__(self, listings: Listings, own: OwnIndex, download: Callable[[IndexFile, str | None], Wheel]) -> None:
        self._listings = listings
        self._own = own
        self._download = download
        self._on_own_index: set[IndexFile] = set()
        self._candidates: dict[IndexFile, ProjectVersion] = {}

    def choose(self, problem: Problem, private: Collection[str]) -> list[ProjectVersion]:
        """As `search`, but without what pip's sources have withdrawn since the cache got it."""
        chosen, before = self.search(problem, private), None
        while chosen != before and self._finds_withdrawn(chosen):
            chosen, before = self.search(problem, private), chosen
        return chosen

    def wheel(self, file: IndexFile) -> Wheel:
        return self._download(file, self._own.address if file in self._on_own_index else None)

    def search(self, problem: Problem, private: Collection[str]) -> list[ProjectVersion]:
        """pip's sources are not asked for what is `private`, or is so on the user's index."""
        kept_in: set[str] = set()

        def is_private(name: str) -> bool:
            if name in private or self._own.is_private(name):
                kept_in.add(name)
            return name in kept_in

        # The cache goes first, so that a repeated command downloads nothing even where it has to backtrack.
        try:
            return resolve(problem, functools.partial(self._at_hand, problem, is_private))
        except UnsatisfiableError as failure:
            if not self._listings.can_reach(self._own.address):
                self._listings.cache.require_network(f"{' and '.join(failure.unmet)}, and perhaps more")
        try:
            return resolve(problem, functools.partial(self._anywhere, problem, is_private))
        except UnsatisfiableError as failure:
            if names := sorted(kept_in & failure.projects):
                raise OnlyPublicError(names, failure) from None
            raise

    def _finds_withdrawn(self, chosen: Iterable[ProjectVersion]) -> bool:
        """Ask pip's sources about those from the cache, which then passes over what they no longer offer."""
        files = [each.file for each in chosen if each.file and each.file not in self._on_own_index]
        for file in files:
            with contextlib.suppress(DownloadError):  # the cache stands in while they are down
                self._listings.links(file.name, None)
        store = self._listings.store(None)
        return any(
            all(link.yanked or link.filename != file.filename for link in store.links(file.name)) for file in files
        )

    def _at_hand(
        self, problem: Problem, is_private: Callable[[str], bool], name: str, specifier: SpecifierSet
    ) -> Iterable[ProjectVersion]:
        present, spare, is_online = (
            problem.installed.get(name),
            problem.spare.get(name),
            not self._listings.cache.offline,
        )
        if present and present.meets(specifier) and is_online:
            return []  # sparing a download is no reason to replace what is installed
        if own := self._from_own_index(name, specifier):
            return own
        if spare and spare.meets(specifier) and is_online:
            return [spare]
        public = [] if is_private(name) else self._listings.cached(name, specifier)
        return chain(filter(None, [spare]), map(self._candidate, public))

    def _anywhere(
        self, problem: Problem, is_private: Callable[[str], bool], name: str, specifier: SpecifierSet
    ) -> Iterator[ProjectVersion]:
        yield from self._from_own_index(name, specifier)
        yield from filter(None, [problem.spare.get(name)])
        if not is_private(name):
            yield from map(self._candidate, self._listings.cached(name, specifier))
            self._listings.cache.require_network(f"{name}{specifier}, and perhaps more")
            yield from map(self._candidate, self._listings.offered(name, specifier))

    def _from_own_index(self, name: str, specifier: SpecifierSet) -> list[ProjectVersion]:
        files = self._own.files(name, specifier)
        self._on_own_index.update(files)
        return list(map(self._candidate, files))

    def _candidate(self, file: IndexFile) -> ProjectVersion:
        if file not in self._candidates:
            requires = functools.cache(lambda: self._requirements_of(file))
            self._candidates[file] = ProjectVersion(file.name, file.version, requires, file)
        return self._candidates[file]

    def _requirements_of(self, file: IndexFile) -> Sequence[str] | None:
        """None for a wheel that pip would pass over."""
        wheel = self.wheel(file)
        if wheel.name != file.name or Version(wheel.version) != Version(file.version):
            return None
        is_for_target = allows_python(wheel.requires_python, self._listings.target.python)
        return wheel.requires if is_for_target and all(map(is_requirement, wheel.requires)) else None
