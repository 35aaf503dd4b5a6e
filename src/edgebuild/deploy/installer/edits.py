"""What the user changed, removed or added in an environment, and carrying that into a new release."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import statistics
from pathlib import Path
from typing import NamedTuple

from edgebuild.core.findings import listed
from edgebuild.core.receipts import Receipt
from edgebuild.deploy.installer import distributions
from edgebuild.deploy.installer.manifest import Manifest, model_files
from edgebuild.deploy.installer.release import ACTIVATE, Release, Venv
from edgebuild.deploy.installer.store import LARGE_BYTES

# What a program has recorded in its environment is not copied with each deployment.
LOOSE_FILE_LIMIT = 16 * 2**20
_LOSSES_LISTED = 50
# What tools leave in any environment, and a receipt may lack. A name that ends in a slash is an empty folder.
_LEFT_BY_TOOLS = re.compile(
    r"lib64|include/(python[\d.]+/)?|share/edgebuild/setup\.json"
    r"|lib/[^/]+/site-packages/\.edgebuild-rollback/.*"
)
_LINES_OF_TOOLS = {
    ".lock": "",
    ".gitignore": r"\*|# Created by .*",
    "pyvenv.cfg": r"(home|include-system-site-packages|\S*version\S*|executable|command|implementation|uv|seed) = .*",
}
# What venv and uv make an environment of. In a release, the receipt tells those from the user's.
_MADE_BY_VENV = re.compile(
    rf"{ACTIVATE.pattern}|bin/(python[\d.]*|.thon|(deactivate|pydoc)\.bat)"
    r"|CACHEDIR\.TAG|lib/[^/]+/site-packages/_virtualenv\.(py|pth)"
)


class _Stamp(NamedTuple):
    """It changes whenever the file does."""

    inode: int = 0
    size: int = 0
    written: int = 0
    changed: int = 0


class Edits:
    """Files that were changed, removed or added, and empty folders. What pip did counts as packages instead."""

    def __init__(self, environment: Venv) -> None:
        self.environment = environment
        self._receipt = receipt = environment.receipt()
        names = _not_as_installed(environment, receipt)
        # A link in the place of one of the release's folders stands for all that was in it.
        links = [name for name in names if (environment.path / name).is_symlink()]
        self._behind = {link: [name for name in receipt.entries if name.startswith(f"{link}/")] for link in links}
        names = sorted(set(names).difference(*self._behind.values()))
        self.is_pristine = not names
        self.changed = [name for name in names if name in receipt.entries or self._behind.get(name)]
        installed = distributions.installed_in(environment.path)
        by_pip = distributions.installed_by_others(installed, receipt)
        found = _edits_in_packages(installed, by_pip, environment.path)
        self._owners = distributions.owners(installed, environment.path) if names or found else {}
        found.update(name for name in names if self._owners.get(name) not in by_pip and self._is_the_users(name))
        if not receipt.entries:
            found.update(_edited_activate_scripts(environment.path))
        self.names = sorted(found)
        self._stamps = {name: _stamp(environment.path / name) for name in self.names}
        self._packages = {name: _stamp(each.info / "RECORD") for name, each in installed.items()}
        self.reinstalled: list[str] = []  # the packages that pip has changed since the first look
        self._carried: dict[str, _Stamp] = {}  # each as it was before it was copied

    def since(self, place: Venv | None = None) -> Edits:
        """The edits as they are now, which know what these have carried. The environment may have moved to `place`."""
        later = Edits(place or self.environment)
        later._carried = self._carried
        later.reinstalled = sorted(
            {*self.reinstalled, *(name for name, _ in self._packages.items() ^ later._packages.items())}
        )
        return later

    def differing_from(self, other: Edits) -> list[str]:
        return sorted({name for name, _ in self._stamps.items() ^ other._stamps.items()})

    def written_since(self, other: Edits) -> list[str]:
        """Without those of which only the permissions changed."""
        now, then = (
            {(name, stamp._replace(changed=0)) for name, stamp in each._stamps.items()} for each in (self, other)
        )
        return sorted({name for name, _ in now ^ then})

    def exists(self, name: str) -> bool:
        path = self.environment.path / name
        return path.is_symlink() or (path.exists() and path.is_dir() == name.endswith("/"))

    def to_keep(self, sent: Manifest, manifest: Manifest) -> list[str]:
        """Those that the release with `manifest` gets. Of a wheel that is `sent`, see `still_current`."""
        before = self.environment.manifest
        return [name for name in self.names if self.exists(name) and self._stays(name, before, sent, manifest)]

    def still_current(self, names: list[str], sent: Manifest, release: Venv) -> list[str]:
        """Without the files of which a wheel that is `sent` has given `release` a new version, or none."""
        resent = {name for name in names if self._owners.get(name) in sent["packages"]}
        if not resent:
            return names
        old, new = distributions.recorded_hashes(self.environment.path), distributions.recorded_hashes(release.path)
        return [name for name in names if name not in resent or old[name] == new.get(name)]

    def carry(self, names: list[str], release: Venv) -> list[str]:
        """Copy these into the new release. Returns lines that say what became of each edit."""
        current = {name for name in names if self._carried.get(name) == self._stamps[name]}
        for name in self._carried.keys() - current:
            if not (name.endswith("/") or self._is_edit(name)):
                (release.path / name).unlink(missing_ok=True)
        kept = {name for name in names if name in current or self._copy(name, release.path / name)}
        self._carried = {name: self._stamps[name] for name in kept}
        fates = {
            "your files and edits are kept": sorted(kept),
            f"your files and edits are not kept, and stay in {self._resting_place}": [
                name for name in self.names if name not in kept and self.exists(name)
            ],
            "hard links become copies": [name for name in sorted(kept) if self._is_hard_link(name)],
            "removed files are put back": [
                name for name in self.names if not self.exists(name) and (release.path / name).exists()
            ],
        }
        return [f"{fate}: {listed(found, _LOSSES_LISTED)}" for fate, found in fates.items() if found]

    def lacking_in(self, other: Venv) -> list[str]:
        """Those that `other` does not have as they are here."""
        return [name for name in self.names if self.exists(name) and not self.environment.has_as(other, name)]

    @property
    def _resting_place(self) -> str:
        return f"release {self.environment.number if isinstance(self.environment, Release) else 0}"

    def _is_the_users(self, name: str) -> bool:
        """And not the work of venv, or of pip as it uninstalled a package."""
        if _is_as_tools_write_it(self.environment.path, name):
            return False
        if name not in self._receipt.entries:
            return bool(self._receipt.entries) or not _MADE_BY_VENV.fullmatch(name)
        return self.exists(name) or name in self._owners or not name.startswith(("lib/", "bin/"))

    def _is_edit(self, name: str) -> bool:
        """And not a file that the user added."""
        return name in self._receipt.entries or name in self._owners or bool(ACTIVATE.fullmatch(name))

    def _is_hard_link(self, name: str) -> bool:
        """Of the user's own. uv makes them too."""
        path = self.environment.path / name
        return not self._is_edit(name) and path.is_file() and path.lstat().st_nlink > 1

    def _copy(self, name: str, place: Path) -> bool:
        """A file that the user added gives way to one of the release."""
        source = self.environment.path / name
        with contextlib.suppress(PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError):
            if any(folder.suffix == ".dist-info" and not folder.is_dir() for folder in place.parents):
                return False  # its folder would pass for a package that is gone
            if name.endswith("/"):
                os.listdir(source)  # noqa: PTH208 - it fails for a folder that only looks empty
                place.mkdir(parents=True, exist_ok=True)
                return True
            if self._behind.get(name) and place.is_dir() and not place.is_symlink():
                shutil.rmtree(place)
            is_free = self._is_edit(name) or not os.path.lexists(place)
            if is_free and (source.is_symlink() or source.is_file()):  # and no socket or pipe
                place.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy2(source, f"{place}.edited", follow_symlinks=False)).replace(place)
                return True
        return False

    def _stays(self, name: str, before: Manifest | None, sent: Manifest, manifest: Manifest) -> bool:
        if behind := self._behind.get(name):
            is_sent = name.partition("/")[0] == "model" and model_files(sent)
            owners = {self._owners[each] for each in behind if each in self._owners}
            return not is_sent and owners <= manifest["packages"].keys() - sent["packages"].keys()
        database = re.sub(r"-(wal|shm|journal)$", "", name)  # SQLite's files are of use only together
        size = max(self._stamps.get(database + end, _Stamp()).size for end in ("", "-wal", "-shm", "-journal"))
        is_added = name not in self._receipt.entries
        if name in self._owners:
            owner = self._owners[name]
            return owner in manifest["packages"] and (owner not in sent["packages"] or size <= LARGE_BYTES)
        if not name.startswith("model/"):
            return (is_added or bool(ACTIVATE.fullmatch(name))) and size <= LOOSE_FILE_LIMIT
        hashes = {file["path"]: file["sha256"] for file in model_files(sent)}
        if not hashes:
            return True
        if not before or before["model"] != sent["model"] or hashes.get(name, "") != self._receipt.written(name):
            return False
        # Small files are edited. A large one that is sent again is more likely to have been damaged.
        return is_added or size <= LARGE_BYTES


def left_behind(current: Release, target: Release) -> list[str]:
    """The target comes back as it was, since an edit may be the very thing to get away from."""
    edits = Edits(current)
    behind = edits.lacking_in(target)
    removed = [name for name in edits.names if not edits.exists(name) and (target.path / name).exists()]
    fates = {
        f"your files and edits stay behind in {current.path}": behind,
        "files and edits that you no longer had come back": sorted(
            {*removed, *Edits(target).lacking_in(current)} - {*behind}
        ),
    }
    return [f"{fate}: {listed(names, _LOSSES_LISTED)}" for fate, names in fates.items() if names]


def _not_as_installed(environment: Venv, receipt: Receipt) -> list[str]:
    """Without what tools add to any environment."""
    return [
        name
        for name in environment.edits(receipt) + environment.empty_folders(receipt)
        if not _LEFT_BY_TOOLS.fullmatch(name)
        and (name in receipt.entries or not _is_as_tools_write_it(environment.path, name))
    ]


def _edits_in_packages(installed: distributions.Distributions, by_pip: set[str], environment: Path) -> set[str]:
    """Those that no receipt shows: in what pip installed, and in what a deployment packed from that."""
    found: set[str] = set()
    for package, distribution in installed.items():
        read = distributions.edits_since_installed if package in by_pip else distributions.repacked_edits
        found.update(os.path.relpath(path, environment) for path in read(distribution))
    return found


def _is_as_tools_write_it(environment: Path, name: str) -> bool:
    """The user may write into these too."""
    if name not in _LINES_OF_TOOLS:
        return False
    with contextlib.suppress(OSError):
        lines = (environment / name).read_text(errors="replace").splitlines()
        return all(re.fullmatch(_LINES_OF_TOOLS[name], line) for line in lines)
    return False


def _edited_activate_scripts(environment: Path) -> list[str]:
    """`setup` leaves no receipt of them, but all were written in the same moment."""
    names = filter(ACTIVATE.fullmatch, (f"bin/{path.name}" for path in environment.glob("bin/*")))
    dates = {name: (environment / name).lstat().st_mtime for name in names}
    return [name for name, date in dates.items() if abs(date - statistics.median_low(dates.values())) > 1]


def _stamp(path: Path) -> _Stamp:
    with contextlib.suppress(OSError):
        status = path.lstat()
        return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _Stamp()
