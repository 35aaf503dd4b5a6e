"""Wheels and sdists for a target: from the cache if they are there, else from a package index.

An `index` is an http(s) or file address or a folder, and may carry credentials. No other source answers beside it,
since that could hold a wheel of the same name for other GPUs. None stands for the sources in pip's settings.
"""

import contextlib
import dataclasses
import functools
import importlib.metadata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.credentials import public_url
from edgebuild.core.errors import DownloadError, InputError
from edgebuild.core.files import write_atomically
from edgebuild.core.findings import listed, note
from edgebuild.core.versions import allows_python
from edgebuild.targets.binary.wheel import Wheel, read_wheel
from edgebuild.targets.distributions import GPU_SPECIFIC
from edgebuild.targets.target import Target
from edgebuild.wheels.index import IndexClient, IndexFile, Link, local_path
from edgebuild.wheels.resolver import (
    Compatibility,
    Problem,
    ProjectVersion,
    UnsatisfiableError,
    is_requirement,
    parse_requirement,
    resolve,
)
from edgebuild.wheels.wheel_cache import AREA, WheelCache


class Wheelhouse:
    """`also` is an index that is asked for dependencies before pip's sources are. Only it may supply the `withheld`."""

    def __init__(
        self, target: Compatibility, cache: Cache, also: str | None = None, withheld: Collection[str] = ()
    ) -> None:
        self.target = target
        self.cache = cache
        self._also = also
        self._withheld = withheld
        self._index_of: dict[IndexFile, str | None] = {}
        self._client = IndexClient()
        self._public_copies = functools.cache(self._client.public_copies)
        self._candidates: dict[IndexFile, ProjectVersion] = {}

    @classmethod
    def of(
        cls, target: Target, cache: Cache, *, also: str | None = None, withheld: Collection[str] = ()
    ) -> "Wheelhouse":
        return cls(Compatibility.of(target), cache, also, withheld)

    @property
    def python(self) -> str:
        return self.target.python

    def listing(self, name: str, index: str | None = None) -> list[IndexFile]:
        """The project's wheels that suit the target and are not yanked, newest first. Offline, those in the cache."""
        return self._suitable(link for link in self._links(canonicalize_name(name), index) if not link.yanked)

    def require_index(self, index: str) -> None:
        if self._can_reach(index):
            self._client.require_exists(index)

    def current_on_also(self, name: str) -> str | None:
        """The version of it that the index `also` offers first."""
        return next((file.version for file in self._from_also(name, SpecifierSet())), None)

    def first_index(self, addresses: Iterable[str]) -> str | None:
        """The first that is there, or that the cache has wheels from."""
        for address in addresses:
            if WheelCache.of(self.cache, self.target, address).exists:
                return address
            with contextlib.suppress(DownloadError):
                if self._can_reach(address):
                    self._client.require_exists(address)
                    return address
        return None

    def download(self, file: IndexFile, index: str | None = None) -> Wheel:
        """The wheel that a listing named, with its hash verified."""
        store = self._store(index)
        for path, sha256 in store.files(file.name):
            if path.name == file.filename and file.sha256 in (None, sha256):
                return read_wheel(path)
        self._require_access(index, file.filename)
        # An IndexFile's address lacks credentials and signatures, so the index is asked for the whole one.
        links = [link for link in self._client.links(file.name, index) if link.filename == file.filename]
        for link in sorted(links, key=lambda link: public_url(link.url) != file.url):
            if link.may_have(file.sha256):
                return read_wheel(self._fetch(link, store, file.sha256 or link.sha256))
        raise _unavailable(file.filename, index, file.sha256)

    def obtain(self, requirement: str, index: str | None = None, *, sha256: str | None = None) -> Wheel:
        """One wheel, without its dependencies. No index is asked if one in the cache meets the requirement."""
        wanted = parse_requirement(requirement)
        name = canonicalize_name(wanted.name)
        if wheel := self._first_usable(self._cached(name, wanted.specifier, index), index, sha256):
            return wheel
        self._require_access(index, requirement)
        if wheel := self._first_usable(self._offered(name, wanted.specifier, index), index, sha256):
            return wheel
        raise _unavailable(f"{requirement} for {self.target}", index, sha256)

    def record(self, name: str, sha256: str | None, index: str | None) -> bytes:
        """The build record that `publish` put beside the wheel with this hash, or nothing. It is kept for --offline."""
        if sha256 is None:
            return b""
        kept = self.cache.entry(AREA, f"records/{fingerprint(sha256)}.json")
        if not self._can_reach(index):
            return kept.read_bytes() if kept.is_file() else b""
        for link in self._client.links(name, index):
            if (link.sha256 or self._hash_if_local(link)) == sha256:
                write_atomically(kept, content := self._client.read_beside(link, ".build.json"))
                return content
        return b""

    def sdist(self, name: str, version: str, sha256: str) -> Path:
        """The source archive with this hash, from the sources in pip's settings."""
        name = canonicalize_name(name)
        store = WheelCache.for_sdist(self.cache, sha256)
        for path, _ in store.files(name):
            return path
        self.cache.require_network(f"the source of {name} {version}")
        for link in self._client.links(name, index=None):
            if _is_sdist_of(link, version) and link.may_have(sha256):
                return self._fetch(link, store, sha256)
        raise _unavailable(f"sdist of {name} {version}", index=None, sha256=sha256)

    def dependencies(
        self,
        wheels: Sequence[Wheel],
        requirements: Iterable[str],
        installed: Mapping[str, str],
        search_path: Sequence[str] = (),
        *,
        without: Collection[str] = (),
    ) -> list[Wheel]:
        """What else `wheels` and `requirements` need. ORT is never among them, nor is anything in `without`.

        `installed` gives versions by name, and what those require is read from the environment's `search_path`.
        """
        return self.downloaded(self.choose(wheels, requirements, installed, search_path, without=without))

    def choose(
        self,
        wheels: Sequence[Wheel],
        requirements: Iterable[str],
        installed: Mapping[str, str],
        search_path: Sequence[str] = (),
        *,
        without: Collection[str] = (),
        spare: Sequence[ProjectVersion] = (),
        private: Collection[str] = (),
    ) -> list[ProjectVersion]:
        """The versions of `dependencies`. A `spare` one comes after those of `also`, and before the public ones.

        pip's sources are not asked for what is `private`, or for the own packages of `also`.
        """
        spares = {each.name: each for each in spare}
        kept = {name: _installed(name, version, search_path) for name, version in installed.items()}
        kept |= {name: _only_extras(spares[name]) for name in kept.keys() & spares.keys()}
        problem = Problem(
            self.target,
            list(requirements),
            given={wheel.name: _given(wheel) for wheel in wheels},
            installed=kept,
            without=without,
            spare=spares,
        )
        present = {name: each.version for name, each in {**problem.spare, **problem.installed, **problem.given}.items()}
        for wheel, name, versions in self.compiled_against(wheels):
            if name not in without and not (name in present and versions.contains(present[name], prereleases=True)):
                raise _other_build(wheel, name, versions, present.get(name))
        kept_in: set[str] = set()

        def may_be_public(name: str) -> bool:
            if name in private or self.is_own_on_also(name):
                kept_in.add(name)
            return name not in kept_in

        # The cache goes first, so that a repeated command asks none of pip's sources even where it has to backtrack.
        try:
            return resolve(problem, functools.partial(self._cached_candidates, problem, may_be_public))
        except UnsatisfiableError as failure:
            if not self._can_reach(self._also):
                self.cache.require_network(f"{' and '.join(failure.unmet)}, and perhaps more")
        try:
            return resolve(problem, functools.partial(self._all_candidates, problem, may_be_public))
        except UnsatisfiableError as failure:
            if names := sorted(kept_in & failure.projects):
                message = f"No public {listed(names)} is taken in place of your own, since that could be a stranger's."
                failure.findings.append(
                    note("wheel-passed-over", message, "Give a version that suits, by --index or --wheel.")
                )
            raise

    def finds_yanked(self, chosen: Iterable[ProjectVersion]) -> bool:
        """Ask pip's sources about those from the cache. If one was yanked since, `choose` now passes it over."""
        files = [each.file for each in chosen if each.file and each.file not in self._index_of]
        with contextlib.suppress(DownloadError):  # the cache stands in while they are down
            links = [link for file in files for link in self._links(file.name, None)]
            return not {link.filename for link in links if link.yanked}.isdisjoint(file.filename for file in files)
        return False

    def is_yanked_on_also(self, name: str, version: str) -> bool:
        links = self._links_on_also(name)
        offered = {file.version for file in self._suitable(link for link in links if not link.yanked)}
        return version in {file.version for file in self._suitable(links)} - offered

    def downloaded(self, chosen: Iterable[ProjectVersion]) -> list[Wheel]:
        return [self.download(each.file, self._index_of.get(each.file)) for each in chosen if each.file]

    def compiled_against(self, wheels: Sequence[Wheel]) -> Iterator[tuple[Wheel, str, SpecifierSet]]:
        """What wheels that were compiled for one machine ask of its own torch. No public build may take its place."""
        for wheel in wheels:
            if any(tag.platform.startswith("linux_") for tag in wheel.tags):
                for requirement in map(Requirement, filter(is_requirement, wheel.requires)):
                    name = canonicalize_name(requirement.name)
                    if name in GPU_SPECIFIC and self.target.applies(requirement, extra=""):
                        yield wheel, name, requirement.specifier

    def _first_usable(self, files: Iterable[IndexFile], index: str | None, sha256: str | None) -> Wheel | None:
        for file in files:
            if sha256 and file.sha256 not in (None, sha256):
                continue
            wheel = self.download(dataclasses.replace(file, sha256=sha256 or file.sha256), index)
            if allows_python(wheel.requires_python, self.python):  # not every index lists it
                return wheel
        return None

    def _cached_candidates(
        self, problem: Problem, may_be_public: Callable[[str], bool], name: str, specifier: SpecifierSet
    ) -> Iterable[ProjectVersion]:
        present, spare = problem.installed.get(name), problem.spare.get(name)
        if present and present.meets(specifier) and not self.cache.offline:
            return []  # sparing a download is no reason to replace what is installed
        if own := self._from_also(name, specifier):
            return map(self._candidate, own)
        if spare and spare.meets(specifier) and not self.cache.offline:
            return [spare]
        public = self._cached(name, specifier) if name not in self._withheld and may_be_public(name) else []
        return chain(filter(None, [spare]), map(self._candidate, public))

    def _all_candidates(
        self, problem: Problem, may_be_public: Callable[[str], bool], name: str, specifier: SpecifierSet
    ) -> Iterator[ProjectVersion]:
        yield from map(self._candidate, self._from_also(name, specifier))
        yield from filter(None, [problem.spare.get(name)])
        if name in self._withheld:
            message = f"{name}{specifier} is needed, and has a recipe of yours that is not in `depends`."
            raise InputError(
                "dependency-absent", f"{message}\nAn index's {name} could be a stranger's.", "Add it there."
            )
        if not may_be_public(name):
            return
        yield from map(self._candidate, self._cached(name, specifier))
        self.cache.require_network(f"{name}{specifier}, and perhaps more")
        yield from map(self._candidate, self._offered(name, specifier))

    def _from_also(self, name: str, specifier: SpecifierSet) -> list[IndexFile]:
        files = self._meeting(specifier, self._links_on_also(name))
        self._index_of.update(dict.fromkeys(files, self._also))
        return files

    def _links_on_also(self, name: str) -> list[Link]:
        """It is asked each time, since its owner yanks and adds wheels. The cache stands in only while it is down."""
        if not self._also:
            return []
        with contextlib.suppress(DownloadError):  # some also answer with an error for what they lack
            return self._links(name, self._also)
        return self._store(self._also).links(name)

    def is_own_on_also(self, name: str) -> bool:
        """Offline, that is not known, and no name can leak."""
        if not (self._also and self._can_reach(self._also) and self._links_on_also(name)):
            return False
        return name not in self._public_copies(self._also)

    def _candidate(self, file: IndexFile) -> ProjectVersion:
        if file not in self._candidates:
            requires = functools.cache(lambda: self._requirements_of(file))
            self._candidates[file] = ProjectVersion(file.name, file.version, requires, file)
        return self._candidates[file]

    def _requirements_of(self, file: IndexFile) -> Sequence[str] | None:
        """None for a wheel that pip would pass over."""
        wheel = self.download(file, self._index_of.get(file))
        if wheel.name != file.name or Version(wheel.version) != Version(file.version):
            return None
        if not allows_python(wheel.requires_python, self.python) or not all(map(is_requirement, wheel.requires)):
            return None
        return wheel.requires

    def _cached(self, name: str, specifier: SpecifierSet, index: str | None = None) -> list[IndexFile]:
        return self._meeting(specifier, self._store(index).links(name))

    def _offered(self, name: str, specifier: SpecifierSet, index: str | None = None) -> list[IndexFile]:
        return self._meeting(specifier, self._links(name, index))

    def _links(self, name: str, index: str | None) -> list[Link]:
        store = self._store(index)
        if not self._can_reach(index):
            return store.links(name)
        links = self._client.links(name, index)
        offered = {link.filename for link in links if not link.yanked}
        yanked = {link.filename for link in links} - offered
        # Of pip's sources one may be down, so there a file that is missing is not known to be withdrawn.
        store.note_withdrawn(name, lambda file: file not in offered if index and links else file in yanked)
        return links

    def _meeting(self, specifier: SpecifierSet, links: Sequence[Link]) -> list[IndexFile]:
        """A yanked wheel is offered only where its very version is asked for, and no other has it (PEP 592)."""
        files = _filtered(specifier, self._suitable(link for link in links if not link.yanked))
        if not files and any(clause.operator in ("==", "===") and "*" not in clause.version for clause in specifier):
            return _filtered(specifier, self._suitable(links))
        return files

    def _suitable(self, links: Iterable[Link]) -> list[IndexFile]:
        ranked = []
        for link in links:
            if not link.filename.endswith(("-any.whl", f"_{self.target.arch}.whl")):  # spares parsing most names
                continue
            try:
                name, version, build, tags = parse_wheel_filename(link.filename)
            except ValueError:
                continue
            preference = self.target.preference(tags)
            if preference and allows_python(link.requires_python or "", self.python):
                file = IndexFile(
                    name=name,
                    version=str(version),
                    filename=link.filename,
                    url=public_url(link.url),
                    sha256=link.sha256 or self._hash_if_local(link),
                    requires_python=link.requires_python or "",
                )
                ranked.append(((version, preference, build), file))
        return [file for _, file in sorted(ranked, key=lambda entry: entry[0], reverse=True)]

    def _hash_if_local(self, link: Link) -> str | None:
        """A folder lists no hashes, yet a wheel in it may be built again under the same name."""
        path = local_path(link.url)
        if path is None or not path.is_file():
            return None
        return self.cache.hashes([path])[0]

    def _can_reach(self, index: str | None) -> bool:
        return not self.cache.offline or bool(index and local_path(index))

    def _require_access(self, index: str | None, what: str) -> None:
        if not self._can_reach(index):
            self.cache.require_network(what)

    def _store(self, index: str | None) -> WheelCache:
        if index:
            return WheelCache.of(self.cache, self.target, index)
        return WheelCache.of_pips(self.cache, self.target, self._client.pips_sources)

    def _fetch(self, link: Link, store: WheelCache, sha256: str | None) -> Path:
        return store.add(link.filename, sha256, functools.partial(self._client.fetch, link, sha256=sha256))


def _given(wheel: Wheel) -> ProjectVersion:
    return ProjectVersion(wheel.name, wheel.version, lambda: wheel.requires)


def spare_version(name: str, version: str, requires: Iterable[str]) -> ProjectVersion:
    valid = list(filter(is_requirement, requires))
    return ProjectVersion(name, version, lambda: valid)


def _only_extras(kept: ProjectVersion) -> ProjectVersion:
    """It has all else that it needs, perhaps from the system."""
    return dataclasses.replace(
        kept, requires=lambda: [text for text in kept.requires() or () if "extra" in text.partition(";")[2]]
    )


def _installed(name: str, version: str, search_path: Sequence[str]) -> ProjectVersion:
    def requires() -> list[str]:
        for distribution in importlib.metadata.distributions(name=name, path=list(search_path)):
            return list(filter(is_requirement, distribution.requires or ()))
        return []

    return ProjectVersion(name, version, requires)


def _filtered(specifier: SpecifierSet, files: Sequence[IndexFile]) -> list[IndexFile]:
    """Pre-releases count only if the specifier names one, or if nothing else meets it."""
    versions = set(specifier.filter(file.version for file in files))
    return [file for file in files if file.version in versions]


def _is_sdist_of(link: Link, version: str) -> bool:
    try:
        return parse_sdist_filename(link.filename)[1] == Version(version)
    except ValueError:
        return False


def _other_build(wheel: Wheel, name: str, versions: SpecifierSet, present: str | None) -> DownloadError:
    return DownloadError(
        "wheel-unavailable",
        f"{wheel.name} {wheel.version} was compiled against {name}{versions}, and there is {present or 'none'}.\n"
        f"The public index's {name} has no code for a Jetson's GPU.",
        f"Give that {name} too, with --wheel; or build {wheel.name} for the one that is installed.",
    )


def _unavailable(what: str, index: str | None, sha256: str | None) -> DownloadError:
    source = public_url(index) if index else "the sources in pip's settings"
    pinned = f" with the SHA-256 {sha256}" if sha256 else ""
    return DownloadError(
        "wheel-unavailable",
        f"There is no {what}{pinned} at {source}.",
        "Check the version and the index; or give the wheel as a file.",
    )
