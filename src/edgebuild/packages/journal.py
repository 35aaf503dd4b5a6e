"""One change to an environment, written down before it is made, so that it can be undone from any point.

A change is a folder: journal.json, `new/` with the files to put in place, and `old/` with those that made way.
Its name is its state, because renaming works on a full disk: "7.draft" has touched nothing, "7.unfinished" is
being made or undone, and "7" is complete.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgebuild.system import documents
from edgebuild.system.files import flush_to_disk, remove

FORMAT = 1
FOLDER = ".edgebuild-rollback"
DRAFT, UNFINISHED, COMPLETE = ".draft", ".unfinished", ""


class Journal(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Paths are relative to site-packages, so the journal survives a move of the environment."""

    format: int = FORMAT
    installed: dict[str, str]  # distribution to version
    removed: dict[str, str]
    created: tuple[str, ...]
    displaced: tuple[str, ...]  # the n-th is kept as old/n
    made_folders: tuple[str, ...]


@dataclass
class Change:
    folder: Path

    @property
    def site(self) -> Path:
        return self.folder.parent.parent

    @property
    def number(self) -> int:
        return int(self.folder.stem)

    @property
    def state(self) -> str:
        return self.folder.suffix

    def read(self) -> Journal:
        return documents.load(self.folder / "journal.json", Journal, "rollback journal", newest_format=FORMAT)

    def make(self, journal: Journal, staged: Iterable[Path]) -> None:
        """`staged` has the new content of each of `journal.created`, as paths below this change's folder."""
        staged = [path.relative_to(self.folder) for path in staged]
        (self.folder / "old").mkdir()
        documents.save(self.folder / "journal.json", journal)
        for path in staged:
            flush_to_disk(self.folder / path)
        self._become(UNFINISHED)
        for number, name in enumerate(journal.displaced):
            _move(self._path(name), self.folder / "old" / str(number))
        self._prune(journal.displaced)
        for name, path in zip(journal.created, staged, strict=True):
            _move(self.folder / path, self._path(name))
        remove(self.folder / "new")
        self._become(COMPLETE)

    def undo(self) -> Journal:
        """Safe to repeat: a file is taken back only while old/ still has it."""
        journal = self.read()
        self._become(UNFINISHED)
        for name in journal.created:
            for bytecode in bytecode_of(self._path(name)):
                bytecode.unlink()
            if name not in journal.displaced:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    self._path(name).unlink()
        for number, name in enumerate(journal.displaced):
            if os.path.lexists(kept := self.folder / "old" / str(number)):
                _move(kept, self._path(name))
        self._prune(journal.created)
        for name in sorted(journal.made_folders, reverse=True):
            _remove_if_empty(self._path(name))
        self.discard()
        return journal

    def discard(self) -> None:
        self._become(DRAFT)
        remove(self.folder)
        _remove_if_empty(self.folder.parent)

    def _become(self, state: str) -> None:
        self.folder = self.folder.rename(self.folder.with_suffix(state))
        flush_to_disk(self.folder.parent)

    def _path(self, name: str) -> Path:
        return Path(os.path.normpath(self.site / name))

    def _prune(self, names: Iterable[str]) -> None:
        """An empty folder left in site-packages would still import, as a namespace package."""
        inside = (Path(name) for name in names if not name.startswith(".."))
        for folder in sorted({folder for name in inside for folder in name.parents if folder.parts}, reverse=True):
            _remove_if_empty(self.site / folder / "__pycache__")
            _remove_if_empty(self.site / folder)


def changes_in(site: Path) -> list[Change]:
    return [Change(folder) for folder in (site / FOLDER).glob("*") if folder.stem.isdecimal()]


def bytecode_of(path: Path) -> list[Path]:
    if path.suffix != ".py" or not (path.parent / "__pycache__").is_dir():
        return []
    return [file for file in (path.parent / "__pycache__").iterdir() if file.name.startswith(f"{path.stem}.")]


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, destination)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
