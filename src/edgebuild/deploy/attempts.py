"""Which deployment was a fleet's last. A device knows of those that reached it, and this machine of its own."""

import contextlib
import dataclasses
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.errors import EdgebuildError, RefusalError
from edgebuild.core.files import write_atomically
from edgebuild.deploy.hosts import Fleet, HostReport
from edgebuild.deploy.installer.history import Attempt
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


def new_attempt(fleet: Fleet) -> Attempt:
    return Attempt(uuid.uuid4().hex, time.time(), fingerprint(sorted(fleet.hosts)))


def begin_deployment(fleet: Fleet, venv: str, cache: Cache) -> dict[str, Attempt]:
    """The attempt to tell each host of. It counts as failed until `end_deployment` finds otherwise."""
    attempt, attempts = new_attempt(fleet), {}
    cache.folder(_FOLDER)
    for host in fleet.hosts:
        path = _note_of(host, fleet, venv, cache)
        earlier = _read(path) or Attempt("", 0)
        attempts[host] = dataclasses.replace(attempt, follows=earlier.time)
        failed = dataclasses.replace(attempt, failing_since=earlier.failing_since or attempt.time)
        write_atomically(path, msgspec.json.encode(failed))
    cache.entry(_FOLDER, _NOT_BEGUN).unlink(missing_ok=True)
    return attempts


def end_deployment(
    attempts: Mapping[str, Attempt], reports: Sequence[HostReport], fleet: Fleet, venv: str, cache: Cache
) -> None:
    """A device that had all already takes the run for a repeat. Only the others can show that it was none."""
    changed = {report.host: report.release.changed for report in reports if report.release}
    unchanged = tuple(host for host in changed if not changed[host])
    if unchanged and any(changed.values()):
        begun = {host: _read(_note_of(host, fleet, venv, cache)) or attempts[host] for host in unchanged}
        dataclasses.replace(fleet, hosts=unchanged).ask(
            lambda installer: installer.forget_before(venv, begun[installer.place].failing_since)
        )
    if len(changed) == len(reports):
        for host, attempt in attempts.items():
            write_atomically(_note_of(host, fleet, venv, cache), msgspec.json.encode(attempt))


def last_deployment(fleet: Fleet, venv: str, statuses: Iterable[object], cache: Cache) -> Attempt | None:
    """Of `statuses`, those of devices that could not be asked are passed over."""
    known = [_read(_note_of(host, fleet, venv, cache)) for host in fleet.hosts]
    known += [status.attempt for status in statuses if isinstance(status, Status)]
    # Of equal ones the first is taken, and only this machine's note tells whether it failed.
    return max(filter(None, known), key=lambda attempt: attempt.time, default=None)


def _note_of(host: str, fleet: Fleet, venv: str, cache: Cache) -> Path:
    return cache.managed / _FOLDER / fingerprint([host, fleet.ssh_config, venv])


def _read(path: Path) -> Attempt | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Attempt)
    return None
