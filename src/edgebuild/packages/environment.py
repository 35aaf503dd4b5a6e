"""A Python environment, changed by one edgebuild at a time and never left half-way.

Wheels are unpacked by edgebuild itself: the environment may have no pip, and pip cannot undo a finished install.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.binary.wheel import Wheel
from edgebuild.errors import InstallError, file_errors_as
from edgebuild.findings import Finding, error, note
from edgebuild.packages.installed import Installed, installed_in
from edgebuild.packages.journal import COMPLETE, DRAFT, FOLDER, UNFINISHED, Change, Journal, changes_in
from edgebuild.system.process import command_line
from edgebuild.targets.distributions import GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS
from edgebuild.targets.interpreter import Interpreter, Scheme

KEPT_CHANGES = 5


@contextlib.contextmanager
def opened(interpreter: Interpreter) -> Iterator["Environment"]:
    """Lock the environment, and first undo any change that was cut off."""
    descriptor = os.open(interpreter.prefix, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with events.step(f"Waiting for another edgebuild that works on {interpreter.prefix}"):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        environment = Environment(interpreter)
        environment.recover()
        yield environment
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Environment:
    interpreter: Interpreter

    def versions(self) -> dict[str, str]:
        """All that can be imported, from any folder on the path."""
        folders = [*map(Path, self.interpreter.path), *self._sites()]
        return {found.name: found.version for folder in reversed(folders) for found in installed_in(folder)}

    def obstacle(self) -> Finding | None:
        """Why nothing may be installed here, if there is a reason."""
        python = self.interpreter.executable
        ort = "Give it your ONNX Runtime with --ort." if self.interpreter.in_venv else "It sees the packages you have."
        way_on = (
            f"{command_line([python, '-m', 'venv', '--without-pip', '--system-site-packages'])} ~/genai\n"
            f"then add --python ~/genai. {ort}"
        )
        if self.interpreter.externally_managed:
            return error("externally-managed", f"{python} is externally managed: its packages belong to apt.", way_on)
        if not _writable(site := Path(self._scheme().purelib)):
            return error("environment-read-only", f"You may not write to {site}.", way_on)
        return None

    @file_errors_as(InstallError)
    def install(self, wheels: Sequence[Wheel]) -> Change | None:
        """All of the wheels or none. Returns None if they were there already."""
        present = [found for site in self._sites() for found in installed_in(site)]
        rivals = {wheel.name: [found for found in present if found.name in _family(wheel.name)] for wheel in wheels}
        wheels = [wheel for wheel in wheels if [found.holds(wheel) for found in rivals[wheel.name]] != [True]]
        if not wheels:
            return None
        number = max((change.number for change in self._changes()), default=0) + 1
        change = Change(Path(self._scheme().purelib, FOLDER, f"{number}{DRAFT}"))
        named, others = ", ".join(f"{wheel.name} {wheel.version}" for wheel in wheels[:2]), len(wheels[2:])
        try:
            with events.step(f"Installing {named}{f' and {others} more' if others else ''}"):
                self._make(change, wheels, [found for wheel in wheels for found in rivals[wheel.name]])
        except BaseException:
            self.recover()
            raise
        for old in self._changes()[:-KEPT_CHANGES]:
            old.discard()
        return change

    @file_errors_as(InstallError)
    def roll_back(self) -> Journal:
        changes = self._changes()
        if not changes:
            raise InstallError(
                "nothing-to-roll-back",
                f"There is no change of edgebuild's to undo in {self.interpreter.prefix}.",
                "Check --python.",
            )
        present = {found.name: found.version for found in installed_in(changes[-1].site)}
        for name, version in changes[-1].read().installed.items():
            if present.get(name) != version or len(present.keys() & _family(name)) > 1:
                raise InstallError(
                    "changed-since",
                    f"{name} {version} was changed by another tool, so rolling back would mix two versions.",
                    f"Install that version again first; or forget the change by removing {changes[-1].folder}.",
                )
        return changes[-1].undo()

    def needs_recovery(self) -> bool:
        return any(change.state == UNFINISHED for change in self._changes())

    @file_errors_as(InstallError)
    def recover(self) -> None:
        for change in reversed(self._changes()):
            if change.state == UNFINISHED:
                change.undo()
                events.report(note("environment-restored", "A change that did not finish has been undone."))
            elif change.state != COMPLETE:
                change.discard()

    def _make(self, change: Change, wheels: Sequence[Wheel], replaced: list[Installed]) -> None:
        from edgebuild.packages.unpack import unpack

        change.folder.mkdir(parents=True)
        staged: dict[Path, Path] = {}
        for wheel in wheels:
            staged |= unpack(wheel, self._scheme(), self.interpreter.executable, change.folder / "new" / wheel.name)
        # A RECORD can name any file; only those of the environment are its to give up.
        tops = [folder for scheme in self._schemes() for folder in (scheme.data, scheme.purelib, scheme.platlib)]
        owned = (path for found in replaced for path in found.files() if any(map(path.is_relative_to, tops)))
        displaced = dict.fromkeys([*owned, *filter(os.path.lexists, staged)])
        folders = {folder for path in staged for folder in path.parents if not folder.exists()}

        def relative(path: Path) -> str:
            return os.path.relpath(path, change.site)

        journal = Journal(
            installed={wheel.name: wheel.version for wheel in wheels},
            removed={found.name: found.version for found in replaced},
            created=tuple(map(relative, staged)),
            displaced=tuple(map(relative, displaced)),
            made_folders=tuple(sorted(map(relative, folders))),
        )
        change.make(journal, staged.values())

    def _scheme(self) -> Scheme:
        """The user site if ORT is there, or if the interpreter's own is closed to this user."""
        own, user = self.interpreter.scheme, self.interpreter.user_scheme
        if user is None or self.interpreter.in_venv:
            return own
        has_ort = any(found.name in ORT_DISTRIBUTIONS for found in installed_in(Path(user.platlib)))
        return user if has_ort or not _writable(Path(own.purelib)) else own

    def _schemes(self) -> list[Scheme]:
        own, user = self.interpreter.scheme, self.interpreter.user_scheme
        return [own] if user is None or self.interpreter.in_venv else [user, own]

    def _sites(self) -> list[Path]:
        """The folders that may be changed."""
        folders = (Path(folder) for scheme in self._schemes() for folder in (scheme.purelib, scheme.platlib))
        distinct = {folder.resolve(): folder for folder in reversed(list(folders))}  # lib64 is often a link to lib
        return [folder for folder in reversed(distinct.values()) if _writable(folder)]

    def _changes(self) -> list[Change]:
        return sorted((change for site in self._sites() for change in changes_in(site)), key=lambda c: c.number)


def _family(name: str) -> tuple[str, ...]:
    return next((family for family in (ORT_DISTRIBUTIONS, GENAI_DISTRIBUTIONS) if name in family), (name,))


def _writable(folder: Path) -> bool:
    return os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK)
