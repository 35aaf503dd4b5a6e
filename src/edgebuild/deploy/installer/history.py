"""A device's last change, and the last deployment that it saw. A rollback undoes the one if it is part of the other."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import shlex
import time
from pathlib import Path
from typing import Any, Sequence

from edgebuild.core.files import drafting, flush_to_disk
from edgebuild.core.receipts import read_json
from edgebuild.deploy.installer.permissions import give
from edgebuild.deploy.installer.release import Access, Release

_HISTORY_FORMAT = 1
_MOMENT = 0.001
MOST_RETRIES = 100  # that are remembered


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One run of `deploy`, of a bundle, or of `rollback --to`."""

    id: str
    time: float  # on the operator's clock
    retries: tuple[float, ...] = ()  # the times of those before it, since the operator's last that succeeded everywhere

    def covers(self, seen: Attempt, runs: Sequence[float]) -> bool:
        """Whether undoing this undoes the change that `runs` made, on a device whose own last attempt is `seen`."""
        return (seen if seen.id == self.id or seen.time >= self.time else self).time in runs


class History:
    """`before` and `after` are the numbers of the releases on either side of the last change."""

    def __init__(self, path: Path) -> None:
        self._path = path
        stored = read_json(path, _HISTORY_FORMAT)
        self._counted = _attempt(stored.get("attempt"))
        self._begun = _attempt(stored.get("begun"))  # it counts too, unless it ends well and has changed nothing
        self.before: int | None = stored.get("before")
        self.after: int | None = stored.get("after")
        self._found: int | None = stored.get("found", self.after)  # in use when the last attempt began
        # The times of the attempt that made the change, and of its retries.
        self.runs: list[float] = stored.get("runs", [self._counted.time] if self._counted else [])
        self.private: list[str] = stored.get("private", [])  # the user's own packages that any release has had
        self.doubtful: dict[str, list[str]] = stored.get("doubtful", {})  # and those of which that is not known
        self._checks: dict[str, list[str]] = stored.get("checks", {})  # the last --check that each release passed

    @property
    def attempt(self) -> Attempt | None:
        return self._begun or self._counted

    def is_undone_with(self, last: Attempt | None) -> bool:
        """Whether the change is part of `last`, the fleet's last deployment; by default, of this device's own last."""
        seen = self.attempt
        return self.before != self.after and (seen is None or (last or seen).covers(seen, self.runs))

    def explains(self, current: int) -> bool:
        """Whether that release can be in use without a move that is missing here."""
        return current in ((self.before, self.after) if self.is_undone_with(None) else (self._found,))

    def local_attempt(self, content: object, when: float | None = None) -> Attempt:
        """For one that no operator's machine made. Devices that were given the same `content` go back together."""
        name = hashlib.sha256(json.dumps(content, sort_keys=True, default=sorted).encode()).hexdigest()[:16]
        earliest = self.attempt.time + _MOMENT if self.attempt else 0  # a Jetson's clock restarts with each boot
        return Attempt(name, max(when or time.time(), earliest))

    def begin(self, attempt: Attempt, current: int | None) -> None:
        """From here on, there is nothing to roll back until the attempt changes something."""
        if self._begun and self._begun.time != attempt.time:
            self._counted = self._begun
        self._begun, self._found = attempt, current

    def confirm(self) -> None:
        """The device has what is asked for. If a run that this one retries did that, the two are one deployment."""
        if self._begun and set(self._begun.retries) & set(self.runs):
            self.runs = [*self.runs[-MOST_RETRIES:], self._begun.time]

    def end_unchanged(self) -> None:
        """If the attempt changes another device or fails there, the operator's machine says so afterwards."""
        self._begun = None

    def change(self, before: int | None, after: int | None) -> None:
        self.before, self.after, self._found = before, after, after
        self._counted, self._begun = self.attempt, None
        self.runs = [self._counted.time] if self._counted else []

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
            "attempt": self._counted and vars(self._counted),
            "begun": self._begun and vars(self._begun),
            "before": self.before,
            "after": self.after,
            "found": self._found,
            "runs": self.runs,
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

    def save_if_possible(self) -> None:
        """A full disk must stop neither a rollback nor a run that changes nothing."""
        with contextlib.suppress(OSError):
            self.save()


def _attempt(stored: dict[str, Any] | None) -> Attempt | None:
    return Attempt(stored["id"], stored["time"]) if stored else None
