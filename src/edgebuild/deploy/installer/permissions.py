"""The modes and owners of files and folders, from one release to another."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path
from typing import Iterator, Mapping

from edgebuild.core.files import reach
from edgebuild.deploy.installer.manifest import MANIFEST
from edgebuild.deploy.installer.release import Access, Release, Venv

_OTHERS_ACCESS = 0o066


def private_modes(files: Mapping[str, Path]) -> dict[str, int]:
    """Of these files and of the folders in their names, those that not all may read. The owner always may."""
    modes = {}
    for name, source in files.items():
        for place, path in zip([Path(name), *list(Path(name).parents)[:-1]], [source, *source.parents]):
            mode = path.stat().st_mode
            if len(place.parts) == 1 or path.is_symlink():
                mode &= reach(path.resolve())
            if stat.S_ISDIR(mode) and mode & 0o055 != 0o055:
                modes[str(place)] = mode & 0o055 | 0o700
            elif mode & 0o044 != 0o044:
                modes[str(place)] = mode & 0o044 | 0o600
    return dict(sorted(modes.items()))


def newly_private(old: Venv | None, new: Venv) -> dict[str, int]:
    """Where a mode came with `old` too, what the user has made of it on the device counts."""
    known = old.modes if old else {}
    return {name: mode for name, mode in new.modes.items() if known.get(name) != mode}


def limit(release: Venv, modes: Mapping[str, int]) -> None:
    """Take from other users what `modes` denies them."""
    for name, mode in modes.items():
        path = release.path / name
        if path.exists() and path.resolve() == release.path.resolve() / name and not _is_shared(path.stat()):
            access = Access.of(path.stat())
            give(path, access._replace(mode=access.mode & (mode | ~0o077)))


def carry_over(old: Venv, new: Venv) -> None:
    """The top folder comes last, so it can keep others out until then."""
    old_receipt, new_receipt, private = old.receipt(), new.receipt(), newly_private(old, new)
    for name, before, now in _in_both(old, new):
        path, mode = new.path / name, stat.S_IMODE(before.st_mode)
        if stat.S_ISDIR(now.st_mode):
            mode |= stat.S_IRWXU  # the installer has to write there
        elif now.st_mode & ~mode & stat.S_IXUSR and old_receipt.written(name) != new_receipt.written(name):
            mode |= (mode & 0o444) >> 2  # its new version is a program, for all who may read it
        _copy_acls(old.path / name, path)
        give(path, Access.of(before)._replace(mode=mode & (private.get(name, mode) | ~0o077)))


def restrict(old: Venv, new: Venv) -> None:
    """What others may not read or write in `old`, they may not in `new` either."""
    for name, before, now in _in_both(old, new):
        if now.st_mode & ~before.st_mode & _OTHERS_ACCESS:
            bits = 0o077 if stat.S_ISDIR(now.st_mode) else _OTHERS_ACCESS
            give(
                new.path / name, Access.of(before)._replace(mode=stat.S_IMODE(now.st_mode) & ~(bits & ~before.st_mode))
            )


def open_links(release: Release, previous: Release | None) -> None:
    """Its links to the store's files get the stricter of their own last access and that in `previous`, read-only."""
    own, earlier = release.access_when_left(), previous.access_now() if previous else {}
    modes, new_modes = release.modes, newly_private(previous, release)
    for name in release.large_files():
        path = release.path / name
        if _is_shared(path.stat()):
            # The manifest is a file that the installer made with no special wish.
            known = [each[name] for each in (earlier, own) if name in each] or [
                Access.of((release.path / MANIFEST).stat())
            ]
            allowed = (new_modes if name in earlier or name in own else modes).get(name, 0o444)
            give(path, known[0]._replace(mode=known[0].mode & known[-1].mode & allowed & 0o444 | stat.S_IRUSR))


def give(path: Path, access: Access) -> None:
    with contextlib.suppress(PermissionError):  # only root can give a file away, or change another's
        if Access.of(path.stat())[1:] != access[1:]:
            os.chown(path, access.user, access.group)
    with contextlib.suppress(PermissionError):
        if Access.of(path.stat()).mode != access.mode:  # it would count as a change of the file
            path.chmod(access.mode)


def _copy_acls(source: Path, path: Path) -> None:
    """With one, the mode's bits for the group are its mask. Alone, they would let the whole group in."""
    for kind in ("system.posix_acl_access", "system.posix_acl_default"):
        with contextlib.suppress(OSError):
            os.setxattr(path, kind, os.getxattr(source, kind))


def _in_both(old: Venv, new: Venv) -> Iterator[tuple[str, os.stat_result, os.stat_result]]:
    """Each file and folder that both have of their own, with its status in each."""
    sent = {file["path"] for file in old.files}
    for parent, _, files in os.walk(new.path, topdown=False):
        for path in (*(Path(parent, file) for file in files), Path(parent)):
            name = os.path.relpath(path, new.path)
            try:
                before, now = os.lstat(f"{old.path}/{name}"), path.lstat()
            except OSError:
                continue
            is_alike = stat.S_IFMT(before.st_mode) == stat.S_IFMT(now.st_mode) != stat.S_IFLNK
            if is_alike and not ((name in sent and _is_shared(before)) or _is_shared(now)):
                yield name, before, now


def _is_shared(status: os.stat_result) -> bool:
    """A link to the store's file has the store's mode."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1
