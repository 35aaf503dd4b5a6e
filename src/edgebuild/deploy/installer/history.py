"""The last deployment that a device saw, and what that did to it. A rollback undoes just this."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import shlex
import time
from pathlib import Path

from edgebuild.core.files import drafting, flush_to_disk
from edgebuild.core.receipts import read_json
from edgebuild.deploy.installer.permissions import give
from edgebuild.deploy.installer.release import Access, Release

_HISTORY_FORMAT = 1
_MOMENT = 0.001


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One run of `deploy`, of a bundle, or of `rollback --to`."""

    id: str
    time: float  # on the operator's clock
    hosts: str = ""  # a hash of their names
    follows: float = 0  # the time of the one before it on the operator's machine
    failing_since: float = 0  # unless it succeeded everywhere: the time of the first in this run of failures

    def covers(self, attempt: Attempt, changed_at: float) -> bool:
        """Whether undoing this undoes a device's last change. A failed repeat does not undo what had succeeded."""
        return self.time < attempt.time if self.id != attempt.id else self.failing_since <= changed_at


class History:
    """`before` and `after` are the numbers of releases. They are equal if the attempt changed nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        stored = read_json(path, _HISTORY_FORMAT)
        self.attempt = Attempt(**stored["attempt"]) if stored.get("attempt") else None
        self.before: int | None = stored.get("before")
        self.after: int | None = stored.get("after")
        self.changed_at: float = stored.get("changed_at", self._now)  # the time of the attempt that made the change
        self.private: list[str] = stored.get("private", [])  # the user's own packages that any release has had
        self.doubtful: dict[str, list[str]] = stored.get("doubtful", {})  # and those of which that is not known
        self._checks: dict[str, list[str]] = stored.get("checks", {})  # the last --check that each release passed
        self._repeated = stored.get("repeated")  # the change that the attempt takes over, if it proves to be a rerun

    @property
    def _now(self) -> float:
        return self.attempt.time if self.attempt else 0

    def is_latest(self, latest: Attempt | None) -> bool:
        """Whether this device's last change is part of `latest`, the last deployment that the fleet knows of."""
        return not (latest and self.attempt) or latest.covers(self.attempt, self.changed_at)

    def local_attempt(self, content: object, when: float | None = None) -> Attempt:
        """For one that no operator's machine made. Devices that were given the same `content` go back together."""
        name = hashlib.sha256(json.dumps(content, sort_keys=True, default=sorted).encode()).hexdigest()[:16]
        earliest = self.attempt.time + _MOMENT if self.attempt else 0  # a Jetson's clock restarts with each boot
        return Attempt(name, max(when or time.time(), earliest))

    def begin(self, attempt: Attempt, current: int | None) -> None:
        """From here on, there is nothing to roll back until the attempt changes something."""
        last = self.attempt
        if not last or last.id != attempt.id:
            self._repeated = None
            if last and last.hosts == attempt.hosts and attempt.follows <= last.time:
                self._repeated = [self.before, self.after, self.changed_at]
            self.before = self.after = current
        self.attempt = attempt

    def repeat(self) -> None:
        """The device has what is asked for. If the run just before, on the same hosts, did that, the two are one."""
        if self._repeated:
            self.change(*self._repeated)

    def forget_before(self, when: float, current: int | None) -> None:
        """The attempt changed other devices, so it was no rerun of one that had succeeded before `when`."""
        if self.changed_at < when:
            self.before = self.after = current

    def change(self, before: int | None, after: int | None, when: float | None = None) -> None:
        self.before, self.after, self._repeated = before, after, None
        self.changed_at = when or self._now

    def check_of(self, release: Release | None) -> list[str]:
        return self._checks.get(str(release.number), []) if release else []

    def passed(self, release: Release, check: list[str]) -> None:
        lasting = {number: own for number, own in self._checks.items() if self._path.with_name(number).exists()}
        self._checks = {**lasting, str(release.number): check}

    def carry_check(self, current: Release, target: Release) -> list[str]:
        """A release comes back with its own check, and keeps the one in force if it has none. Says what changes."""
        own, in_force = self.check_of(target), self.check_of(current)
        self.passed(target, own or in_force)
        return [f"the check becomes: {shlex.join(own)}"] if own and own != in_force else []

    def save(self) -> None:
        stored = {
            "format": _HISTORY_FORMAT,
            "attempt": self.attempt and vars(self.attempt),
            "before": self.before,
            "after": self.after,
            "changed_at": self.changed_at,
            "repeated": self._repeated,
            "private": self.private,
            "doubtful": self.doubtful,
            "checks": self._checks,
        }
        with drafting(self._path) as draft:
            draft.touch(0o600)  # a check may hold a secret
            give(draft, Access.of(self._path.parent.stat())._replace(mode=0o600))  # also after a rollback by root
            draft.write_text(json.dumps(stored))
            flush_to_disk(draft)
            draft.replace(self._path)
