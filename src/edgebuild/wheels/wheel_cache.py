"""The wheels and sdists that were downloaded, apart by where they came from."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from edgebuild.core import events
from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.credentials import public_url
from edgebuild.core.errors import DownloadError, file_errors_as
from edgebuild.core.files import READ_BY_ALL, write_atomically
from edgebuild.wheels.links import Link, local_path
from edgebuild.wheels.resolver import Compatibility

AREA = "wheels"
_YANKED, _GONE, _RESTRICTED = ".yanked", ".gone", ".restricted"


@dataclass(frozen=True)
class WheelCache:
    """What one index gave for one kind of target. The first folder is written, and the others stand in for it."""

    cache: Cache
    folders: tuple[str, ...]

    @classmethod
    def of(cls, cache: Cache, target: Compatibility, index: str | None) -> "WheelCache":
        """A saved plan knows an index without its credentials. An older cache named the folder with them."""
        spellings = [index]
        if index:
            spellings.insert(0, _address(index))
        digests = dict.fromkeys(fingerprint([target.glibc, spelling])[:8] for spelling in spellings)
        return cls(cache, tuple(f"{target.arch}-py{target.python}-{digest}" for digest in digests))

    @classmethod
    def of_pips(cls, cache: Cache, target: Compatibility, sources: Iterable[str]) -> "WheelCache":
        """One project's private fork must not reach another. But an offline cache may come from another machine."""
        [stem] = cls.of(cache, target, None).folders
        own = f"{stem}-{fingerprint(sorted(map(_address, sources)))[:8]}"
        others = [path.name for path in sorted((cache.managed / AREA).glob(f"{stem}*"))] if cache.offline else []
        return cls(cache, tuple(dict.fromkeys([own, *others])))

    @classmethod
    def for_sdist(cls, cache: Cache, sha256: str) -> "WheelCache":
        return cls(cache, (f"sdist-{fingerprint(sha256)}",))

    @property
    def exists(self) -> bool:
        return any((self.cache.managed / AREA / folder).is_dir() for folder in self.folders)

    def files(self, project: str) -> list[tuple[Path, str]]:
        """The project's files that are still intact, each with its SHA-256."""
        own, *others = self.folders
        return self._in(own, project) or [file for folder in others for file in self._in(folder, project)]

    def borrows(self, path: Path) -> bool:
        return path.parent.name in self.folders[1:]

    @file_errors_as(DownloadError)
    def add(self, filename: str, sha256: str | None, fetch: Callable[[Path], None]) -> Path:
        path = self.cache.entry(AREA, f"{self.folders[0]}/{filename}")
        with self.cache.lock(f"{AREA}/{self.folders[0]}"):
            # Another edgebuild may have fetched it while this one waited.
            present = self._verified_hash(path)
            if present is None or sha256 not in (None, present):
                with events.step(f"Downloading {filename}"):
                    fetch(path)
                write_atomically(path.with_suffix(".sha256"), self.cache.hashes([path])[0])
                _mark(path, _GONE, is_so=False)
        return path

    def links(self, project: str) -> list[Link]:
        return [
            Link(path.as_uri(), hashes={"sha256": sha256}, yanked=path.with_suffix(_YANKED).exists())
            for path, sha256 in self.files(project)
        ]

    def follow(self, project: str, offers: Callable[[str, str], list[Link] | None]) -> None:
        """Mark what the index has yanked, removed or built again. It `offers` each file by its name and its hash.

        None means that it is not known. No file is deleted, since another edgebuild may be reading it.
        """
        with contextlib.suppress(OSError):  # a cache may be read-only
            for path, sha256 in self._intact(self.folders[0], project):
                if (links := offers(path.name, sha256)) is not None:
                    _mark(path, _GONE, is_so=not links)
                    _mark(path, _YANKED, is_so=bool(links) and all(link.yanked for link in links))

    def restrict(self, filename: str) -> None:
        path = self.cache.managed / AREA / self.folders[0] / filename
        with contextlib.suppress(OSError):
            if path.stat().st_mode & READ_BY_ALL:
                path.chmod(0o600)
            _mark(path, _RESTRICTED, is_so=True)

    def keep_note(self, name: str, text: str) -> None:
        """Something that the index said, for when it cannot be asked."""
        if self.note(name) != text:
            with contextlib.suppress(OSError):
                write_atomically(self.cache.entry(AREA, f"{self.folders[0]}/{name}"), text)

    def note(self, name: str) -> str | None:
        path = self.cache.managed / AREA / self.folders[0] / name
        return path.read_text(errors="replace") if path.is_file() else None

    def _in(self, folder: str, project: str) -> list[tuple[Path, str]]:
        return [
            (path, sha256) for path, sha256 in self._intact(folder, project) if not path.with_suffix(_GONE).exists()
        ]

    def _intact(self, folder: str, project: str) -> list[tuple[Path, str]]:
        paths = sorted((self.cache.managed / AREA / folder).glob("*"))
        paths = [path for path in paths if Link(path.as_uri()).belongs_to(project)]
        return [(path, sha256) for path in paths if (sha256 := self._verified_hash(path))]

    def _verified_hash(self, path: Path) -> str | None:
        try:
            noted = path.with_suffix(".sha256").read_text(errors="replace")
            return noted if [noted] == self.cache.hashes([path]) else None
        except OSError:
            return None


def is_restricted(path: Path) -> bool:
    """Whether this file of the cache needed a login, or was closed to other users where it came from."""
    return path.with_suffix(_RESTRICTED).exists()


def _mark(path: Path, suffix: str, *, is_so: bool) -> None:
    if is_so:
        path.with_suffix(suffix).touch()
    else:
        path.with_suffix(suffix).unlink(missing_ok=True)


def _address(index: str) -> str:
    return str(local_path(index) or public_url(index))
