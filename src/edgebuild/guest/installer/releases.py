"""Numbered environments side by side, and the one link that says which is in use.

~/genai leads to ~/genai.releases/7. Turning that link is the only step that a running device sees, and it is atomic.
Every lower number once passed its tests and was in use. A higher one failed, was cut off or was rolled back.
No release is removed while a program runs in it. One that was rolled back is then marked, so that no rollback finds it.
An environment that `setup` made at the link's place becomes release 0, which has no manifest.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import shutil
from pathlib import Path
from typing import Dict, Iterator, List, Optional

from edgebuild.guest.installer.environment import RELEASE_HOOK
from edgebuild.guest.installer.manifest import MANIFEST, Manifest, identity
from edgebuild.guest.installer.report import InstallError, RefusalError, Report
from edgebuild.guest.installer.store import Store

KEPT_RELEASES = 3
_SEAL = ".seal.json"
_REJECTED = ".rejected"
_FROM_SETUP = "0"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

Stamps = Dict[str, List[int]]


class ReleaseFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.number = int(path.name)

    @property
    def manifest(self) -> Optional[Manifest]:
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads((self.path / MANIFEST).read_bytes()))
        return None

    @property
    def is_the_installers(self) -> bool:
        if self.path.is_symlink():
            return False
        return (self.path / _SEAL).exists() or any(self.path.glob(f"lib/*/site-packages/{RELEASE_HOOK}"))

    @property
    def is_rejected(self) -> bool:
        return (self.path / _REJECTED).exists()

    @property
    def is_running(self) -> bool:
        """Whether any Python of this release is alive. Each holds a shared lock on its lib folder."""
        if not (self.path / "lib").is_dir():
            return False
        folder = os.open(self.path / "lib", os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(folder)
        return False

    def reject(self) -> None:
        (self.path / _REJECTED).touch()

    def seal(self, manifest: Manifest) -> None:
        """Note each file's size and date, so that a change shows without reading them."""
        (self.path / _SEAL).write_text(json.dumps(self._stamps_now()))
        (self.path / MANIFEST).write_text(json.dumps(manifest))

    def holds(self, manifest: Manifest) -> bool:
        """Whether it was made from this manifest, and is unchanged. Files that were added do not count."""
        sealed, own = self._sealed_stamps(), self.manifest
        if not (own and sealed) or identity(own) != identity(manifest):
            return False
        now = self._stamps_now()
        return all(now.get(name) == stamp for name, stamp in sealed.items())

    def foreign_files(self) -> List[str]:
        """Those that were added or changed after it was made. One that was cut off was never anybody's to use."""
        if self.number and not (self.path / MANIFEST).exists() and not self._sealed_stamps():
            return []
        sealed = self._sealed_stamps()
        foreign = []
        for name, stamp in self._stamps_now().items():
            is_bytecode = Path(name).parent.name == "__pycache__"
            if sealed.get(name) != stamp and not is_bytecode and name not in (_SEAL, _REJECTED, MANIFEST):
                foreign.append(name)
        return sorted(foreign)

    def discard(self) -> None:
        """It loses its number first, so that half of it is never taken for a release."""
        discarded = self.path.with_suffix(".discarded")
        self.path.rename(discarded)
        shutil.rmtree(discarded, ignore_errors=True)

    def _sealed_stamps(self) -> Stamps:
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads((self.path / _SEAL).read_bytes()))
        return {}

    def _stamps_now(self) -> Stamps:
        stamps = {}
        for path in self.path.rglob("*"):
            if not path.is_dir():
                status = path.lstat()
                stamps[str(path.relative_to(self.path))] = [status.st_size, status.st_mtime_ns]
        return stamps


class Releases:
    def __init__(self, venv: str, report: Report) -> None:
        self.link = Path(os.path.abspath(os.path.expanduser(venv)))  # noqa: PTH100, PTH111 - the link is not followed
        self.folder = Path(f"{self.link}.releases")
        self.store = Store(self.folder / "store")
        self._lock_file = self.folder / "lock"
        self._report = report

    @property
    def current(self) -> Optional[ReleaseFolder]:
        for release in self._all():
            if release.path.resolve() == self.link.resolve():
                return release
        return None

    @property
    def earlier(self) -> List[ReleaseFolder]:
        current = self.current
        if current is None:
            return []
        return [release for release in self._all() if release.number < current.number and not release.is_rejected]

    @property
    def is_from_setup(self) -> bool:
        """Whether the link's place is taken by an environment into which edgebuild has installed genai."""
        if self.link.is_symlink() or not (self.link / "pyvenv.cfg").is_file():
            return False
        marks = (".edgebuild-rollback", "onnxruntime_genai")
        return all(any(self.link.glob(f"lib/*/site-packages/{mark}")) for mark in marks)

    def require_own(self) -> None:
        if self.link.is_symlink():
            is_free = self.link.resolve().parent == self.folder.resolve()
        else:
            is_free = _is_absent_or_empty(self.link) or self.is_from_setup
        if not is_free:
            taken = self.link
        elif not self._lock_file.exists() and not _is_absent_or_empty(self.folder):
            taken = self.folder
        else:
            return
        message = f"{taken} exists, and neither `setup` nor a bundle or deployment made it."
        raise RefusalError("venv-in-use", message, "Move it away, or give another --venv.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One installer at a time. The kernel frees the lock of one that is killed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock_file.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._report.step(f"Waiting for another installer that works on {self.link}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def begin(self) -> ReleaseFolder:
        """A number above all others, with no release left between it and the one in use."""
        numbered = [path for path in self.folder.iterdir() if path.stem.isdecimal()]
        for path in numbered:
            if path.suffix == ".discarded":
                shutil.rmtree(path, ignore_errors=True)
        current = self.current
        for release in self._all():
            if current is None or release.number > current.number:
                if release.is_running:
                    release.reject()
                else:
                    self._retire(release)
        highest = max((int(path.stem) for path in numbered), default=0)
        return ReleaseFolder(self.folder / str(highest + 1))

    def switch_to(self, release: ReleaseFolder) -> None:
        draft = self.folder / "link"
        if draft.is_symlink():
            draft.unlink()
        draft.symlink_to(Path(self.folder.name, release.path.name))
        self.require_own()  # again, since the tests can take long
        if self.is_from_setup:
            self._take_over(draft)
        else:
            if self.link.is_dir() and not self.link.is_symlink():
                self.link.rmdir()
            draft.replace(self.link)
        parent = os.open(self.link.parent, os.O_RDONLY)
        try:
            os.fsync(parent)
        finally:
            os.close(parent)

    def roll_back(self) -> ReleaseFolder:
        if self.current:  # else even the lock would be a file in someone else's folder
            with self.locked():
                earlier = self.earlier
                if earlier:
                    self.switch_to(earlier[-1])
                    return earlier[-1]
        message = f"{self.link} has no earlier release to go back to."
        raise InstallError("nothing-to-roll-back", message, "Check --venv.")

    def prune(self) -> None:
        rejected = [release for release in self._all() if release.is_rejected]
        for release in [*self.earlier[: 1 - KEPT_RELEASES], *rejected]:
            if not release.is_running:
                self._retire(release)
        needed = set()
        for release in self._all():
            manifest = release.manifest
            if manifest:
                needed |= {file["sha256"] for file in manifest["files"]}
        self.store.keep_only(needed)

    def _take_over(self, draft: Path) -> None:
        """The new link and the environment change places in one step, so that its path never leads nowhere."""
        place = self.folder / _FROM_SETUP
        draft.replace(place)
        (self.link / _SEAL).write_text("{}")  # all of its files count as the user's, so it is never deleted
        exchange = ctypes.CDLL(None, use_errno=True).renameat2
        if exchange(_AT_FDCWD, os.fsencode(place), _AT_FDCWD, os.fsencode(self.link), _RENAME_EXCHANGE):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(self.link))

    def _retire(self, release: ReleaseFolder) -> None:
        """One that holds someone's work is not deleted. It only ceases to be a release."""
        foreign = release.foreign_files()
        if not foreign:
            release.discard()
            return
        kept = release.path.with_suffix(".kept")
        release.path.rename(kept)
        self._report.warning(
            "release-kept",
            f"Release {release.number} is no longer needed, but has files that were added or changed: "
            f"{foreign[0]} is the first of {len(foreign)}.",
            f"It is now {kept}. Take what you need, and remove it.",
        )

    def _all(self) -> List[ReleaseFolder]:
        numbered = [ReleaseFolder(path) for path in self.folder.glob("*") if path.name.isdecimal()]
        releases = [release for release in numbered if release.is_the_installers]
        return sorted(releases, key=lambda release: release.number)


def _is_absent_or_empty(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
