"""What edgebuild wrote into a folder that is the user's. It overwrites or deletes a file only if a receipt shows it.

A published site, a staged ORT home, a converted model and a device's release each have one.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Any, Iterable, Sequence

from edgebuild.core.errors import InputError
from edgebuild.core.files import flush_to_disk, remove_abandoned_drafts, sha256_of, write_atomically

RECEIPT = ".edgebuild-receipt.json"
FORMAT = 1
ABSENT = ""


class InTheWayError(Exception):
    def __init__(self, names: list[str]) -> None:
        super().__init__(", ".join(names))


def content_of(path: Path) -> str:
    """A file's SHA-256, or what else is there."""
    if path.is_symlink():
        return f"-> {os.readlink(path)}"
    if path.is_file():
        return sha256_of(path)
    return "no file" if path.exists() else ABSENT


def is_same(path: Path, other: Path) -> bool:
    """What cannot be read is not known to be."""
    with contextlib.suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            return other.is_dir() and not any(path.iterdir())
        return os.path.lexists(other) and content_of(path) == content_of(other)
    return False


def names_in(folder: Path) -> list[str]:
    """Its files and links at any depth. A folder that cannot be read stands for its own, with a slash at its end."""
    names: list[str] = []

    def note_unreadable(cause: OSError) -> None:
        if isinstance(cause, PermissionError):
            names.append(f"{os.path.relpath(cause.filename, folder)}/")

    for parent, folders, files in os.walk(folder, onerror=note_unreadable):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        names += [os.path.relpath(Path(parent, name), folder) for name in (*files, *links)]
    return sorted(names)


def write_json(path: Path, document: object) -> None:
    write_atomically(path, json.dumps(document))


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """One that is missing or damaged is empty."""
    try:
        document = dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}
    version = document.get("format")
    if isinstance(version, int) and version > newest_format:
        message = f"{path} has format {version}; this edgebuild reads up to {newest_format}."
        raise InputError("format-too-new", message, "Upgrade edgebuild.")
    return document


class Receipt:
    """An entry has a file's `name`, its `content`, and perhaps a `stamp`: the size and date that it had with it.

    A name has two entries while its file is being replaced, so a kill leaves no file unaccounted for.
    """

    def __init__(self, folder: Path, name: str = RECEIPT) -> None:
        self.folder = folder
        self.path = folder / name
        self.entries: dict[str, list[dict[str, Any]]] = {}
        with contextlib.suppress(KeyError, TypeError):
            for entry in read_json(self.path, FORMAT)["files"]:
                self.entries.setdefault(entry["name"], []).append(entry)

    def written(self, name: str) -> str:
        """The content that edgebuild last gave this name."""
        return str(self.entries[name][-1]["content"]) if name in self.entries else ABSENT

    def owns(self, name: str, *, reread: bool = False) -> bool:
        """Whether the file is as edgebuild wrote it. Its stamp spares reading it, unless `reread` is asked for."""
        path, entries = self.folder / name, self.entries.get(name)
        if not (entries and os.path.lexists(path)):
            return False
        for entry in entries:
            if entry.get("stamp") == _stamp(path) and not (reread and entry["content"]):
                return True
        if all("stamp" in entry and entry["stamp"][0] != path.lstat().st_size for entry in entries):
            return False
        return content_of(path) in [entry["content"] for entry in entries]

    def changed(self, *, reread: bool = False) -> list[str]:
        """The files that edgebuild wrote, and that were edited or removed since."""
        return [name for name in self.entries if not self.owns(name, reread=reread)]

    def added(self) -> list[str]:
        return [name for name in names_in(self.folder) if name not in self.entries and name != self.path.name]

    def allow(self, name: str, content: str) -> None:
        """With this content too, the file is edgebuild's."""
        self.entries.setdefault(name, []).append({"name": name, "content": content})

    def stamp(self, name: str, content: str | None = None) -> None:
        """Note a file that edgebuild has just written in place."""
        path = self.folder / name
        self.entries[name] = [{"name": name, "content": content or content_of(path), "stamp": _stamp(path)}]

    def save(self) -> None:
        files = [entry for name in sorted(self.entries) for entry in self.entries[name]]
        write_json(self.path, {"format": FORMAT, "files": files})

    def move_in(self, draft: Path, *steps: Sequence[str]) -> None:
        """Move all files of `draft` into the folder, or none if one would replace a file of the user's.

        Those that `steps` name go last, and each step is on the disk before the next begins.
        A file that is there with the same content stays untouched, and so does its owner.
        """
        wanted = {name: content_of(draft / name) for name in names_in(draft)}
        moving = {name for name, content in wanted.items() if content != content_of(self.folder / name)}
        in_the_way = {obstacle for name in moving for obstacle in self._obstacles(name)}
        if in_the_way:
            raise InTheWayError(sorted(in_the_way))
        if not moving:
            remove_abandoned_drafts(self.path)  # of a run that was killed as it saved the receipt
            return
        for name in moving:
            self.allow(name, wanted[name])
        self.save()
        for step in (moving.difference(*steps), *steps):
            self._move(draft, sorted(moving.intersection(step)))
        for name in moving:
            del self.entries[name][:-1]
        self.save()

    def remove(self, names: Iterable[str]) -> None:
        """Delete those that are as edgebuild wrote them, and the folders that this leaves empty."""
        for name in list(names):
            if self.owns(name):
                (self.folder / name).unlink()
            with contextlib.suppress(OSError):
                for parent in list(Path(name).parents)[:-1]:
                    (self.folder / parent).rmdir()
            self.entries.pop(name, None)

    def _obstacles(self, name: str) -> list[str]:
        if os.path.lexists(self.folder / name):
            return [] if self.owns(name) else [name]
        parents = [parent for parent in Path(name).parents if os.path.lexists(self.folder / parent)]
        return [str(parent) for parent in parents if not (self.folder / parent).is_dir()]

    def _move(self, draft: Path, names: list[str]) -> None:
        folders = {self.folder / parent for name in names for parent in Path(name).parents}
        for name in names:
            place = self.folder / name
            place.parent.mkdir(parents=True, exist_ok=True)
            if not (draft / name).is_symlink():
                flush_to_disk(draft / name)
            shutil.move(str(draft / name), str(place))  # a folder on the way may be a link to another disk
        for folder in folders:
            flush_to_disk(folder)


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]
