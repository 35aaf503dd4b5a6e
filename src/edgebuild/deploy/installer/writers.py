"""The programs and mounts that hold on to an environment, as /proc shows them. Only root sees all programs."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from pathlib import Path
from typing import Iterable, Iterator

from edgebuild.core.errors import RefusalError
from edgebuild.core.findings import Finding, listed, warning
from edgebuild.deploy.installer.edits import Edits
from edgebuild.deploy.installer.release import Release

_OCTAL = re.compile(rb"\\([0-7]{3})")
_LOCKED_FILE = re.compile(r"POSIX .* ([0-9a-f]+):([0-9a-f]+):(\d+) ")


def refusal(copied: Edits, link: Path) -> RefusalError | None:
    """A copy of a file that is being written lacks its end, or tears a database. No way of moving one is safe."""
    now, folder = copied.since(), copied.environment.path
    if mounts := mounted_in(folder):
        message = f"Another disk or folder is mounted in {link}, and would stay behind: {listed(mounts)}"
        return RefusalError("files-in-use", message, f"Mount it outside {link}; a symbolic link to that is kept.")
    if now.reinstalled:
        message = f"These packages were changed in {link} during the deployment: {listed(now.reinstalled)}"
        return RefusalError("files-in-use", message, "Run the same command again.")
    written = {
        *now.differing_from(copied),
        *locked(folder, now.names),
        *open_for_writing(folder).intersection(now.names),
    }
    if not written:
        return None
    return RefusalError(
        "files-in-use",
        f"A program is writing these in {link}, so they cannot be copied whole: {listed(sorted(written))}",
        f"Stop it while you deploy. Or keep its data outside {link}; a symbolic link to that is kept.",
    )


def late_writes(copied: Edits, before: Release) -> Iterator[Finding]:
    """After the switch, a program may still write into the release `before`."""
    lines = []
    now = copied.since(before)
    if late := {*now.reinstalled, *now.written_since(copied), *open_for_writing(before.path)}:
        lines.append(f"A program went on writing these: {listed(sorted(late))}")
    if unseen := _out_of_sight(before.path, copied.names):
        lines.append(f"A program of another user may have these open: {listed(unseen)}")
    if programs := _working_in(before.path):
        lines.append(f"These programs have their working folder there: {listed(programs)}")
    if lines:
        message = "\n".join([f"What running programs write from now on stays in {before.path}.", *lines])
        yield warning("files-in-use", message, "Stop them, and copy what the new release lacks.")


def open_for_writing(folder: Path) -> set[str]:
    top, names = f"{folder.resolve()}/", set()
    for process in _processes():
        with contextlib.suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                target = _target(descriptor)
                with contextlib.suppress(OSError):
                    if target.startswith(top) and descriptor.lstat().st_mode & stat.S_IWUSR:
                        names.add(target[len(top) :])
    return names


def mounted_in(folder: Path) -> list[str]:
    top, places = f"{folder.resolve()}/", []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/mounts").read_bytes().splitlines():
            places.append(os.fsdecode(_OCTAL.sub(lambda code: bytes([int(code[1], 8)]), line.split(b" ")[1])))
    return [place[len(top) :] for place in places if place.startswith(top)]


def locked(folder: Path, names: Iterable[str]) -> set[str]:
    """Any user's locks can be seen, and SQLite holds one on each database that is open in WAL mode."""
    locks = set()
    with contextlib.suppress(OSError):
        for major, minor, inode in _LOCKED_FILE.findall(Path("/proc/locks").read_text()):
            locks.add((os.makedev(int(major, 16), int(minor, 16)), int(inode)))
    return {name for name, status in _statuses(folder, names) if (status.st_dev, status.st_ino) in locks}


def _out_of_sight(folder: Path, names: Iterable[str]) -> list[str]:
    """The files of other users, whose programs may have them open unseen."""
    user = os.geteuid()
    return [name for name, status in _statuses(folder, names) if user not in (0, status.st_uid)]


def _working_in(folder: Path) -> list[str]:
    """The programs whose working folder is in it."""
    top, programs = f"{folder.resolve()}/", set()
    for process in _processes():
        if f"{_target(process / 'cwd')}/".startswith(top) and process.name != str(os.getpid()):
            with contextlib.suppress(OSError):
                programs.add(f"{(process / 'comm').read_text(errors='replace').strip()} ({process.name})")
    return sorted(programs)


def _processes() -> list[Path]:
    return list(Path("/proc").glob("[0-9]*"))


def _target(link: Path) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def _statuses(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for name in names:
        with contextlib.suppress(OSError):
            status = (folder / name).lstat()
            if stat.S_ISREG(status.st_mode):
                yield name, status
