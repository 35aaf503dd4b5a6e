"""Wheels and sdists for a target: from the cache if they are there, else from a package index.

An `index` is an http(s) or file address or a folder, and may carry credentials. No other source answers beside it,
since that could hold a wheel of the same name for other GPUs. None stands for the sources in pip's settings.
"""

import contextlib
import dataclasses
import functools
import importlib.metadata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from edgebuild.core import events
from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.credentials import public_url
from edgebuild.core.errors import DownloadError, InputError
from edgebuild.core.files import write_atomically
from edgebuild.core.findings import listed, warning
from edgebuild.core.versions import allows_python
from edgebuild.targets.binary.wheel import Wheel, read_wheel
from edgebuild.targets.distributions import GPU_SPECIFIC
from edgebuild.targets.target import Target
from edgebuild.wheels.builds import identity_of
from edgebuild.wheels.choosing import Chooser, OnlyPublicError
from edgebuild.wheels.companions import info_of
from edgebuild.wheels.index import IndexFile, is_forbidden
from edgebuild.wheels.links import Link
from edgebuild.wheels.listings import Listings
from edgebuild.wheels.own_index import OwnIndex
from edgebuild.wheels.resolver import (
    Compatibility,
    Problem,
    ProjectVersion,
    is_requirement,
    parse_requirement,
)
from edgebuild.wheels.wheel_cache import AREA, WheelCache


class Wheelhouse:
    """`also` is an index that is asked for dependencies before pip's sources are. Only it may supply the `withheld`."""

    def __init__(
        self, target: Compatibility, cache: Cache, also: str | None = None, withheld: Collection[str] = ()
    ) -> None:
        self.target = target
        self.cache = cache
        self._withheld = withheld
        self._listings = Listings(target, cache)
        self._client = self._listings.client
        self.own_index = OwnIndex(also, self._listings)
        self._chooser = Chooser(self._listings, self.own_index, self.download)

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
        return self._listings.suitable(
            link for link in self._listings.links(canonicalize_name(name), index) if not link.yanked
        )

    def current_on(self, index: str | None) -> list[str]:
        return OwnIndex(index, self._listings).current_files if index else []

    def require_index(self, index: str) -> None:
        if self._listings.can_reach(index) and not self._client.exists(index):
            raise DownloadError("download-failed", f"There is no index at {public_url(index)}.", "Check the address.")

    def first_index(self, addresses: Sequence[str]) -> str | None:
        """The first that is there, or that the cache has wheels from. One that is down is not taken to be absent."""
        cached = [address for address in addresses if WheelCache.of(self.cache, self.target, address).exists]
        for address in addresses:
            try:
                if address in cached or (self._listings.can_reach(address) and self._client.exists(address)):
                    return address
            except DownloadError as failure:
                if is_forbidden(failure):
                    continue
                if not cached:
                    raise
                return cached[0]
        return None

    def download(self, file: IndexFile, index: str | None = None) -> Wheel:
        """The wheel that a listing named, with its hash verified."""
        store = self._listings.store(index)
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
        if wheel := self._first_usable(self._listings.cached(name, wanted.specifier, index), index, sha256):
            return wheel
        self._require_access(index, requirement)
        if wheel := self._first_usable(self._listings.offered(name, wanted.specifier, index), index, sha256):
            return wheel
        raise _unavailable(f"{requirement} for {self.target}", index, sha256)

    def record(self, name: str, sha256: str | None, index: str | None) -> bytes:
        """The build record that `publish` put beside the wheel with this hash, or nothing. It is kept for --offline."""
        if sha256 is None:
            return b""
        kept = self.cache.entry(AREA, f"records/{fingerprint(sha256)}.json")
        if not self._listings.can_reach(index):
            return kept.read_bytes() if kept.is_file() else b""
        for link in self._client.links(name, index):
            if self._listings.hash_of(link) == sha256:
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
        trusts_cache: bool = False,
    ) -> list[Wheel]:
        """What else `wheels` and `requirements` need. ORT is never among them, nor is anything in `without`.

        `installed` gives versions by name, and what those require is read from the environment's `search_path`.
        Unless it `trusts_cache`, pip's sources are asked whether they still offer what the cache has.
        """
        chosen = self.choose(wheels, requirements, installed, search_path, without=without, trusts_cache=trusts_cache)
        return self.downloaded(chosen)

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
        trusts_cache: bool = False,
    ) -> list[ProjectVersion]:
        """The versions of `dependencies`. A `spare` one comes after those of `also`, and before the public ones."""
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
        try:
            choose = self._chooser.search if trusts_cache else self._chooser.choose
            return choose(problem, {*private, *self._withheld})
        except OnlyPublicError as failure:
            if names := listed([name for name in failure.names if name in self._withheld]):
                message = f"{names} is needed, and has a recipe of yours that is not in `depends`."
                raise InputError(
                    "dependency-absent", f"{message}\nAn index's {names} could be a stranger's.", "Add it there."
                ) from None
            raise

    def has_beside(self, file: IndexFile, version: str, identity: str) -> bool:
        """Whether the one of pip's sources that has this file also has that build of the project."""
        with contextlib.suppress(DownloadError, InputError):
            links = self._listings.links(file.name, None)
            sources = {link.source for link in links if link.filename == file.filename}
            others = self._listings.suitable(link for link in links if link.source in sources)
            return any(
                identity_of(info_of(self.download(each))) == identity for each in others if each.version == version
            )
        return False

    def downloaded(self, chosen: Iterable[ProjectVersion]) -> list[Wheel]:
        wheels = [self._chooser.wheel(each.file) for each in chosen if each.file]
        store = self._listings.store(None)
        if names := [f"{wheel.name} {wheel.version}" for wheel in wheels if store.borrows(wheel.path)]:
            message = f"The cache has these only from other pip sources than the present ones: {listed(names)}"
            fix = "If those were another project's, run this once without --offline."
            events.report(warning("wheel-other-source", message, fix))
        return wheels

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

    def _require_access(self, index: str | None, what: str) -> None:
        if not self._listings.can_reach(index):
            self.cache.require_network(what)

    def _fetch(self, link: Link, store: WheelCache, sha256: str | None) -> Path:
        path = store.add(link.filename, sha256, functools.partial(self._client.fetch, link, sha256=sha256))
        if self._client.is_restricted(link):
            store.restrict(link.filename)
        return path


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
