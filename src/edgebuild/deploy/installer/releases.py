"""Numbered environments side by side, and the one link that says which is in use.

~/genai leads to ~/genai.releases/7. Turning that link is the only step that a running device sees, and it is atomic.
Every lower number once passed its tests and was in use. A higher one was rolled back, failed or was cut off.
No release is removed while a program runs in it. One that is not wanted is then marked, so that no rollback finds it.
An environment that `setup` made at the link's place becomes release 0, which has no manifest.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import shutil
from pathlib import Path
from typing import Callable, Iterator

from edgebuild.core import events
from edgebuild.core.errors import RefusalError
from edgebuild.core.files import flush_to_disk, locked
from edgebuild.core.findings import listed, note, warning
from edgebuild.core.receipts import Receipt
from edgebuild.deploy.installer import distributions, permissions, writers
from edgebuild.deploy.installer.history import Attempt, History
from edgebuild.deploy.installer.release import Access, Release
from edgebuild.deploy.installer.store import Store

KEPT_RELEASES = 3
FROM_SETUP = 0
_SPARE_BYTES = 256 * 2**20
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Releases:
    def __init__(self, venv: str) -> None:
        self.link = Path(os.path.abspath(os.path.expanduser(venv)))  # noqa: PTH100, PTH111 - the link is not followed
        self.folder = Path(f"{self.link}.releases")
        self.store = Store(self.folder / "store")
        self._lock_file = self.folder / "lock"

    @property
    def current(self) -> Release | None:
        for release in self._all():
            if release.path.resolve() == self.link.resolve():
                return release
        return None

    @property
    def earlier(self) -> list[Release]:
        current = self.current
        return [release for release in self.others if current and release.number < current.number]

    @property
    def others(self) -> list[Release]:
        """Those that the link can be turned to."""
        current = self.current
        if current is None:
            return []
        others = [release for release in self._all() if release.number != current.number and not release.is_rejected]
        return [release for release in others if release.number < current.number or release.was_in_use]

    def numbered(self, number: int | None) -> Release | None:
        return next((release for release in self._all() if release.number == number and not release.is_rejected), None)

    def history(self) -> History:
        """0.1.0 keeps none and a full disk takes none, so a move that it lacks is read from the releases."""
        history, current, earlier = History(self.folder / "history.json"), self.current, self.earlier
        if current is None:
            history.change(None, None)
        elif not history.explains(current.number):
            manifest = current.manifest or {"packages": {}, "model": ""}
            versions = {name: manifest["packages"].get(name) for name in manifest.get("applications", ())}
            move = history.local_attempt([versions, manifest["model"]], self.link.lstat().st_mtime)
            history.begin(move, current.number)
            left = [other for other in self._above_current() if other.was_in_use or other.number == history.after]
            if left:
                history.change(current.number, left[-1].number)
            else:
                history.change(earlier[-1].number if earlier else None, current.number)
        return history

    def note(self, attempt: Attempt) -> None:
        """Before anything can refuse it, so that a rollback knows that it changed nothing here."""
        if self._lock_file.exists():
            with contextlib.suppress(OSError), self.locked():
                self.begun(attempt).save()

    def begun(self, attempt: Attempt) -> History:
        history, current = self.history(), self.current
        history.begin(attempt, current.number if current else None)
        return history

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
        with locked(self._lock_file, f"Waiting for another installer that works on {self.link}"):
            yield

    def begin(self) -> Release:
        """A number above all others. Those that failed or were cut off go first."""
        numbered = [path for path in self.folder.iterdir() if path.stem.isdecimal()]
        for path in numbered:
            if path.suffix == ".discarded":
                shutil.rmtree(path, ignore_errors=True)
        for release in self._above_current():
            if not release.was_in_use:
                release.reject()
                self._retire(release)
        highest = max((int(path.stem) for path in numbered), default=0)
        return Release(self.folder / str(highest + 1))

    def advance_to(self, new: Release, history: History) -> None:
        """No release that was rolled back stays between the one in use and the new one."""
        for release in self._above_current():
            if release.number != new.number:
                release.reject()
        current = self.current
        history.change(current.number if current else FROM_SETUP if self.is_from_setup else None, new.number)
        history.save()
        self.switch_to(new)

    def switch_to(self, release: Release) -> None:
        draft, current = self.folder / "link", self.current
        if current:
            current.leave()
            for other in self._all():
                if other.number != current.number:
                    permissions.restrict(current, other)
            for other in self._all():
                permissions.limit(other, permissions.newly_private(current, release))
        permissions.open_links(release, current)
        draft.unlink(missing_ok=True)
        draft.symlink_to(Path(self.folder.name, release.path.name))
        self.require_own()  # again, since the tests can take long
        if self.is_from_setup:
            self._take_over(draft)
        else:
            if self.link.is_dir() and not self.link.is_symlink():
                self.link.rmdir()
            draft.replace(self.link)
        flush_to_disk(self.link.parent)

    def separate(self) -> None:
        """Give the release in use large files of its own, since root can write even to a read-only one.

        The others have links to the store's. So a model is on the disk twice, and its second copy is handed on.
        """
        current = self.current
        if current is None:
            return
        receipt, shared = current.receipt(), {}
        for name, sha256 in current.large_files().items():
            if self.store.shares(sha256, current.path / name) and receipt.owns(name):
                shared[name] = sha256
        with contextlib.suppress(OSError):  # each step leaves the same content under each name
            for release in self._all():
                if release.number != current.number:
                    self._give_up_copies(release, current, shared)
            for name, sha256 in list(shared.items()):
                self.store.path(sha256).chmod(self.store.path(sha256).stat().st_mode & 0o444)
                if (current.path / name).stat().st_size + _SPARE_BYTES < shutil.disk_usage(self.folder).free:
                    self._put(current, name, functools.partial(_writable_copy, self.store.path(sha256)))
                    del shared[name]
        with contextlib.suppress(OSError):
            self.store.close(lent=shared.values())
        if shared:
            message = f"There is no room for a copy of {min(shared)}, so the releases share it, read-only."
            events.report(warning("model-shared", message, "Free some space, and run the same command again."))

    def prune(self) -> None:
        rejected = [release for release in self._all() if release.is_rejected]
        for release in [*self.earlier[: 1 - KEPT_RELEASES], *rejected]:
            self._retire(release)
        self.store.keep_only({file["sha256"] for release in self._all() for file in release.files})

    def _give_up_copies(self, release: Release, current: Release, shared: dict[str, str]) -> None:
        """Those that are unchanged. Each goes to `current` if that is among the `shared` files which it needs."""
        receipt = release.receipt()
        for name, sha256 in release.large_files().items():
            path = release.path / name
            if self.store.shares(sha256, path) or not receipt.owns(name, reread=True):
                continue
            if self.store.lacks_from(sha256, path.stat().st_size) is None:
                if shared.get(name) == sha256:
                    self._put(current, name, functools.partial(os.link, path))
                    del shared[name]
                self._put(release, name, functools.partial(self.store.place, sha256))

    def _put(self, release: Release, name: str, make: Callable[[Path], object]) -> None:
        """Replace a file with another of the same content."""
        draft, receipt = self.folder / "file", release.receipt()
        was_unchanged = receipt.owns(name)
        draft.unlink(missing_ok=True)
        try:
            make(draft)
            flush_to_disk(draft)
            draft.replace(release.path / name)
        finally:
            draft.unlink(missing_ok=True)
        if was_unchanged:
            receipt.stamp(name, receipt.written(name))
            with contextlib.suppress(OSError):  # the stamp only spares reading the file
                receipt.save()

    def _take_over(self, draft: Path) -> None:
        """The new link and the environment change places in one step, so that its path never leads nowhere."""
        place = self.folder / str(FROM_SETUP)
        draft.replace(place)
        Receipt(self.link).save()  # an empty one: all of its files count as the user's, so it is never deleted
        exchange = ctypes.CDLL(None, use_errno=True).renameat2
        if exchange(_AT_FDCWD, os.fsencode(place), _AT_FDCWD, os.fsencode(self.link), _RENAME_EXCHANGE):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(self.link))

    def _retire(self, release: Release) -> None:
        """The user's work is not deleted with it."""
        if release.is_running or writers.open_for_writing(release.path) or writers.mounted_in(release.path):
            return
        edited = release.users_files(self.current)
        if not edited:
            release.discard()
            return
        if release.number == FROM_SETUP:
            message = f"The environment that `setup` made is no longer a release. It is now in {release.set_aside()}."
            events.report(note("release-kept", message, "Remove it if you need nothing from it."))
            return
        installed = distributions.installed_in(release.path)
        by_pip = {name: installed[name] for name in distributions.installed_by_others(installed, release.receipt())}
        owners = distributions.owners(by_pip, release.path)
        edited = sorted({f"the package {owners[name]}" if name in owners else name for name in edited})
        message = f"Release {release.number} is no longer needed, but you added or changed files in it."
        fix = f"They are now in {release.set_aside()}. Take what you need, and remove it."
        events.report(warning("release-kept", f"{message}\n{listed(edited)}", fix))

    def _above_current(self) -> list[Release]:
        current = self.current
        return [release for release in self._all() if current is None or release.number > current.number]

    def _all(self) -> list[Release]:
        numbered = [Release(path) for path in self.folder.glob("*") if path.name.isdecimal()]
        releases = [release for release in numbered if release.is_the_installers]
        return sorted(releases, key=lambda release: release.number)


def _writable_copy(source: Path, copy: Path) -> None:
    copy.touch(mode=0o600)
    shutil.copyfile(source, copy)
    access = Access.of(source.stat())
    permissions.give(copy, access._replace(mode=access.mode | 0o200))


def _is_absent_or_empty(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
