"""One release: a numbered environment, the receipt of what the installer wrote into it, and what became of that."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import stat
import sys
from pathlib import Path
from typing import Iterable, NamedTuple

from edgebuild.core.files import DRAFT, locked
from edgebuild.core.receipts import RECEIPT, Receipt, content_of, is_same, names_in, read_json
from edgebuild.deploy.installer import distributions
from edgebuild.deploy.installer.manifest import MANIFEST, File, Manifest, own_python
from edgebuild.deploy.installer.service import UNIT, is_written_by_edgebuild
from edgebuild.deploy.installer.store import LARGE_BYTES
from edgebuild.wheels.staging import run_venv, stage_wheel, uninstallable

_RELEASE_HOOK = "edgebuild-release.pth"
# A program keeps importing from the release that it started in, wherever the link is turned meanwhile.
# Its lock keeps that release from being removed until it ends. The folder above is what `edgebuild install` locks.
_STAY_IN_RELEASE = (
    "import os, sys; sys.path[:] = [os.path.realpath(p) if p.startswith(sys.prefix + '/') else p for p in sys.path]\n"
    "import fcntl, os, sys; fcntl.flock(os.open(sys.prefix + '/lib', os.O_RDONLY), fcntl.LOCK_SH)\n"
)
# Both a shell script and Python, since the kernel cannot take an interpreter with a space in its path.
_SHEBANG = b"""#!/bin/sh\n'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"\n' '''\n"""
_FIRST_SEAL = ".seal.json"  # where 0.1.0 noted each file's size and date
_LEFT = ".left.json"  # the user's changes to the installer's files, as they were when the link left the release
_REJECTED = ".rejected"
_COMPILED = re.compile(r"(^|/)__pycache__/([^/]*\.(pyc|nb[ic])(\.\w+)*)?$")  # by Python or Numba
_NOTE_OF_PIP = re.compile(rf"\.dist-info/({'|'.join(distributions.WRITTEN_BY_INSTALLERS)})$")
_NUMBER = rb"/\d+(?![\w.-])"
_RELEASE = re.compile(rb"\.releases" + _NUMBER)
_PATH_FILES = ("*.pth", "*.egg-link", "__editable__*.py")
_OWN_NOTES = (RECEIPT, f"{RECEIPT}.new", _FIRST_SEAL, _LEFT, _REJECTED)
ACTIVATE = re.compile(r"bin/[Aa]ctivate(\.(bat|csh|fish|nu|ps1|xsh)|_this\.py)?")


def create_environment(environment: Path, wheels: dict[str, Path], *, system_packages: bool) -> None:
    """`wheels` has the file for each name. Of two wheels with the same file, the later one wins."""
    site = environment / "lib" / f"python{own_python()}" / "site-packages"
    site.mkdir(parents=True)
    (site / _RELEASE_HOOK).write_text(_STAY_IN_RELEASE)  # first, since it also marks the folder as the installer's
    # Not through the environment that is active, which may be the release that this one replaces.
    python = str(Path(sys.executable).resolve())
    run_venv(python, own_python(), environment, *(["--system-site-packages"] if system_packages else []))
    folders = {"purelib": str(site), "platlib": str(site), "scripts": f"{environment}/bin", "data": str(environment)}
    staging = environment / ".staging"
    written: set[Path] = set()
    for name, wheel in wheels.items():
        staging.mkdir()
        for place, staged in stage_wheel(wheel, folders, _SHEBANG, staging, name).items():
            if place not in written and os.path.lexists(place):
                raise uninstallable(name, f"It would replace the environment's own {place.name}.")
            place.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(place)
            written.add(place)
        shutil.rmtree(staging)


def sees_system_packages(environment: Path) -> bool:
    """JetPack installs OpenCV and TensorRT for the system's Python, so many applications need this."""
    path = environment / "pyvenv.cfg"
    settings = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    return bool(re.search(r"(?im)^\s*include-system-site-packages\s*=\s*true\s*$", settings))


class Access(NamedTuple):
    mode: int
    user: int
    group: int

    @classmethod
    def of(cls, status: os.stat_result) -> Access:
        return cls(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)


class Venv:
    """One that `setup` made has neither a manifest nor a receipt, so all of its files count as the user's."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def manifest(self) -> Manifest | None:
        """None too where the user has a file of that name."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            manifest = dict(json.loads((self.path / MANIFEST).read_bytes()))
            if {"packages", "files", "trials"} <= manifest.keys():
                return manifest
        return None

    @property
    def files(self) -> list[File]:
        manifest = self.manifest
        return manifest["files"] if manifest else []

    @property
    def modes(self) -> dict[str, int]:
        """Those that the model came with, where they shut other users out."""
        return dict((self.manifest or {}).get("modes", {}))

    def receipt(self) -> Receipt:
        receipt = Receipt(self.path)
        if not receipt.entries:
            hashes = {file["path"]: file["sha256"] for file in self.files}
            for name, stamp in read_json(self.path / _FIRST_SEAL, 1).items():
                if self._counts(name):
                    receipt.entries[name] = [{"name": name, "content": hashes.get(name, ""), "stamp": stamp}]
        return receipt

    def edits(self, receipt: Receipt) -> list[str]:
        """The files that somebody changed, removed or added."""
        return sorted(filter(self._counts, receipt.changed() + receipt.added()))

    def has_as(self, other: Venv, name: str) -> bool:
        """Whether both have this file alike, but for the name of a release's folder, which `point_at_link` changes."""
        own, others = self.path / name, other.path / name
        with contextlib.suppress(OSError):
            return is_same(own, others) or _without_release(own) == _without_release(others) != b""
        return False

    def anchor_links(self) -> None:
        """Make each relative link that leads out of it absolute, so that it leads to the same place after a move."""
        top = self.path.resolve()
        for link in filter(Path.is_symlink, (top / name for name in names_in(top))):
            text = os.readlink(link)
            if not Path(text).is_absolute() and os.path.normpath(link.parent.relative_to(top) / text).startswith("../"):
                draft = Path(f"{link}.edited")
                draft.symlink_to(os.path.normpath(link.parent / text))
                draft.replace(link)

    def empty_folders(self, receipt: Receipt) -> list[str]:
        """Those that somebody added, each with a slash at its end."""
        empty = [parent for parent, folders, files in os.walk(self.path) if not (folders or files)]
        names = filter(self._counts, (f"{os.path.relpath(folder, self.path)}/" for folder in empty))
        return [name for name in names if not any(file.startswith(name) for file in receipt.entries)]

    def _counts(self, name: str) -> bool:
        """Whether it is more than a note of edgebuild's or a cache. The user may have files of the same names."""
        if name == MANIFEST:
            return self.manifest is None
        if name == UNIT:
            return not is_written_by_edgebuild(self.path / name)
        return name not in _OWN_NOTES and not _COMPILED.search(name) and not DRAFT.fullmatch(name)


class Release(Venv):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.number = int(path.name)

    @property
    def is_the_installers(self) -> bool:
        if self.path.is_symlink():
            return False
        has_receipt = (self.path / RECEIPT).exists() or (self.path / _FIRST_SEAL).exists()
        return has_receipt or any(self.path.glob(f"lib/*/site-packages/{_RELEASE_HOOK}"))

    @property
    def is_rejected(self) -> bool:
        return (self.path / _REJECTED).exists()

    @property
    def was_in_use(self) -> bool:
        return (self.path / _LEFT).exists()

    @property
    def is_running(self) -> bool:
        """Whether any Python of this release is alive. Each holds a shared lock on its lib folder."""
        if not (self.path / "lib").is_dir():
            return False
        try:
            with locked(self.path / "lib", waiting=None):
                return False
        except BlockingIOError:
            return True

    def large_files(self) -> dict[str, str]:
        """The hash of each that is in the release itself, and not behind a link of the user's."""
        top, large = self.path.resolve(), {}
        for file in self.files:
            path = top / file["path"]
            if file["size"] > LARGE_BYTES and path.is_file() and path.resolve() == path:
                large[file["path"]] = file["sha256"]
        return large

    def access_now(self) -> dict[str, Access]:
        """Of each large file."""
        return {name: Access.of((self.path / name).stat()) for name in self.large_files()}

    def access_when_left(self) -> dict[str, Access]:
        return {name: Access(*access) for name, access in read_json(self.path / _LEFT, 1).get("access", {}).items()}

    def reject(self) -> None:
        (self.path / _REJECTED).touch()

    def seal(self, manifest: Manifest) -> None:
        """Note all that is here as the installer's. So are the files of the manifest that an edit will stand in for."""
        receipt = Receipt(self.path)
        hashes = {file["path"]: file["sha256"] for file in manifest["files"] if not file["path"].startswith("wheels/")}
        for name in filter(self._counts, names_in(self.path)):
            receipt.stamp(name, hashes.pop(name, None))
        for name, sha256 in hashes.items():
            receipt.allow(name, sha256)
        receipt.save()
        (self.path / MANIFEST).write_text(json.dumps(manifest))

    def point_at_link(self, link: Path, kept: Iterable[str]) -> list[str]:
        """Links, scripts and editable packages that were made in an earlier release name its folder, which will go.

        Returns the other files that do. Their formats are unknown, so they stay as they are.
        """
        others = []
        earlier = re.compile(re.escape(os.fsencode(self.path.resolve().parent)) + _NUMBER)
        on_the_path = [path for name in _PATH_FILES for path in self.path.glob(f"lib/*/site-packages/{name}")]
        for path in {*on_the_path, *(self.path / name for name in kept)}:
            if path.is_symlink():
                target, count = earlier.subn(lambda _: os.fsencode(link), os.readlink(os.fsencode(path)))
                if count:
                    path.unlink()
                    path.symlink_to(os.fsdecode(target))
            elif path.is_file() and path.stat().st_size <= LARGE_BYTES:
                text = changed = path.read_bytes()
                if ACTIVATE.fullmatch(str(path.relative_to(self.path))):
                    changed = _RELEASE.sub(b"", text)  # each shell's script quotes the rest its way
                elif path in on_the_path or text.startswith(b"#!"):
                    changed = earlier.sub(lambda _: os.fsencode(link), text)
                elif earlier.search(text):
                    others.append(str(path.relative_to(self.path)))
                if changed != text:
                    mode = path.stat().st_mode
                    path.unlink()  # it may be read-only
                    path.write_bytes(changed)
                    path.chmod(mode)
        return sorted(others)

    def leave(self) -> None:
        """Note what a rollback must find here. A full disk must not stop the switch."""
        edits = {name: content_of(self.path / name) for name in self.receipt().changed()}
        with contextlib.suppress(OSError):
            (self.path / _LEFT).write_text(json.dumps({"format": 1, "edits": edits, "access": self.access_now()}))

    def damage(self) -> list[str]:
        """The installer's files that are not as they were when the release was last in use. Each is read."""
        changed = self.receipt().changed(reread=True)
        edits = read_json(self.path / _LEFT, 1).get("edits")
        if edits is None:  # 0.1.0 did not note them, and let a later release write to the large files
            large = {file["path"] for file in self.files if file["size"] > LARGE_BYTES}
            return [name for name in changed if name in large]
        return [name for name in changed if edits.get(name) != content_of(self.path / name)]

    def users_files(self, successor: Release | None) -> list[str]:
        """The edits that would be lost with it. One that was cut off was never anybody's to use."""
        receipt = self.receipt()
        if self.number and not (receipt.entries or self.manifest):
            return []
        edited = {name for name in self.edits(receipt) if not _NOTE_OF_PIP.search(name)}
        edited.intersection_update(names_in(self.path))
        if successor and self.number:
            edited = {name for name in edited if not self.has_as(successor, name)}
        if edited and successor and self.number:
            edited -= distributions.superseded_files(self.path, successor.path, receipt)
        return sorted(edited)

    def discard(self) -> None:
        """It loses its number first, so that half of it is never taken for a release."""
        discarded = self.path.with_suffix(".discarded")
        self.path.rename(discarded)
        shutil.rmtree(discarded, ignore_errors=True)

    def set_aside(self) -> Path:
        """It ceases to be a release, and loses the files that are as the installer wrote them."""
        receipt = self.receipt()
        names = names_in(self.path)
        notes = [name for name in names if not self._counts(name)]
        receipt.folder = kept = self.path.with_suffix(".kept")
        self.path.rename(kept)
        if self.number:
            for name in notes:
                with contextlib.suppress(OSError):  # root may have compiled a module
                    (kept / name).unlink()
            receipt.remove(names)
        return kept


def _without_release(path: Path) -> bytes:
    """Empty for a file that `point_at_link` leaves alone."""
    if path.is_symlink():
        return _RELEASE.sub(b"", b"link to " + os.readlink(os.fsencode(path)))
    return _RELEASE.sub(b"", path.read_bytes()) if path.is_file() and path.stat().st_size <= LARGE_BYTES else b""
