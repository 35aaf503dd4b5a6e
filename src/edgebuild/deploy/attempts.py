"""Which deployment was a fleet's last. A device knows of those that reached it, and this machine of its own."""

import contextlib
import dataclasses
import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.errors import EdgebuildError, RefusalError
from edgebuild.core.files import write_atomically
from edgebuild.deploy.hosts import Fleet, HostReport
from edgebuild.deploy.installer.history import MOST_RETRIES, Attempt
from edgebuild.deploy.protocol import Status

_FOLDER = "deployments"
_NOT_BEGUN = "not-begun"
_FOLLOWS_WITHIN = 60  # seconds, in which a script gets from `deploy` to its `rollback`


def note_asked_for(cache: Cache) -> None:
    """Before its flags are read, since a mistake in those leaves its hosts unknown."""
    with contextlib.suppress(OSError, EdgebuildError):  # the deployment says what is wrong with the cache
        cache.entry(_FOLDER, _NOT_BEGUN).touch()


def require_begun(cache: Cache) -> None:
    """Otherwise `deploy || rollback` would answer a mistyped flag by undoing the deployment before."""
    with contextlib.suppress(OSError):
        age = time.time() - (cache.managed / _FOLDER / _NOT_BEGUN).stat().st_mtime
        if abs(age) < _FOLLOWS_WITHIN:
            raise RefusalError(
                "deployment-not-begun",
                "`deploy` has just stopped before it tried any device, so there is nothing of it to undo.",
                f"Correct that command. To undo the deployment before it, wait {_FOLLOWS_WITHIN} s, or give --to.",
            )


class Run:
    """One run of `deploy` or `rollback --to`. It counts as a deployment if it changes a device or fails on one."""

    def __init__(self, fleet: Fleet, venv: str, cache: Cache) -> None:
        self._fleet, self._venv, self._cache = fleet, venv, cache
        self._earlier = {host: _read(_note_of(host, fleet, venv, cache)) for host in fleet.hosts}
        name, now = uuid.uuid4().hex, time.time()
        self.attempts = {host: Attempt(name, now, note.retries if note else ()) for host, note in self._earlier.items()}

    def begin(self) -> None:
        """It counts as failed until `end` finds otherwise."""
        for host, attempt in self.attempts.items():
            self._note(host, attempt, retries=(*attempt.retries[-MOST_RETRIES:], attempt.time))
        self._cache.entry(_FOLDER, _NOT_BEGUN).unlink(missing_ok=True)

    def end(self, reports: Sequence[HostReport]) -> None:
        """A device that had all already has forgotten the run, since only the others can show that it counts."""
        unchanged = tuple(report.host for report in reports if report.release and not report.release.changed)
        counts = len(unchanged) < len(reports)
        if all(report.release for report in reports):
            for host, attempt in self.attempts.items():
                self._note(host, attempt if counts else self._earlier[host], retries=())
        if counts and unchanged:
            others = dataclasses.replace(self._fleet, hosts=unchanged)
            others.ask(lambda installer: installer.status(self._venv, self.attempts[installer.place]))

    def _note(self, host: str, attempt: Attempt | None, *, retries: tuple[float, ...]) -> None:
        """`retries` are for the next run."""
        self._cache.folder(_FOLDER)
        path = _note_of(host, self._fleet, self._venv, self._cache)
        if attempt:
            write_atomically(path, msgspec.json.encode(dataclasses.replace(attempt, retries=retries)))
        else:
            path.unlink(missing_ok=True)


def last_deployment(fleet: Fleet, venv: str, statuses: Iterable[object], cache: Cache) -> Attempt | None:
    """Of `statuses`, those of devices that could not be asked are passed over."""
    known = [_read(_note_of(host, fleet, venv, cache)) for host in fleet.hosts]
    known += [status.attempt for status in statuses if isinstance(status, Status)]
    return max(filter(None, known), key=lambda attempt: attempt.time, default=None)


def _note_of(host: str, fleet: Fleet, venv: str, cache: Cache) -> Path:
    return cache.managed / _FOLDER / fingerprint([host, fleet.ssh_config, venv])


def _read(path: Path) -> Attempt | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Attempt)
    return None
