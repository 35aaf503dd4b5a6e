"""Turning the link to a release that was in use before. Each way of doing so is harmless twice."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from edgebuild.core import events
from edgebuild.core.errors import InstallError, RefusalError
from edgebuild.core.findings import listed, note, warning
from edgebuild.deploy.installer import distributions, keeping, private, status
from edgebuild.deploy.installer.edits import left_behind
from edgebuild.deploy.installer.history import Attempt, History
from edgebuild.deploy.installer.install import TEST_SECONDS, unless_forced
from edgebuild.deploy.installer.release import Release
from edgebuild.deploy.installer.releases import Releases
from edgebuild.deploy.installer.service import RESTART, Service

_BY_NAME = "To go to another release, name it with --to. `edgebuild status` lists them."


class Way(NamedTuple):
    """The flags of `rollback`, or of a bundle. With none, the last deployment is undone."""

    to: str | None = None  # a release's number, or NAME==VERSION
    undo: bool = False
    force: bool = False
    attempt: Attempt | None = None  # this one with `to`; else the last deployment that the fleet knows of


def roll_back(venv: str, way: Way) -> dict[str, Any]:
    releases = Releases(venv)
    if not releases.current:  # even the lock could be a file in someone else's folder
        if way.to or not way.attempt:
            raise InstallError("nothing-to-roll-back", f"{releases.link} has no releases.", "Check --venv.")
        events.report(note("not-rolled-back", f"{releases.link} stays as it is, since no deployment has changed it."))
        return status.deployment(releases, changed=False)
    with releases.locked():
        history = releases.history()
        target = _named(way.to, releases) if way.to else _other_end(way, history, releases)
        current = releases.current
        if target is None or current is None:
            return status.deployment(releases, changed=False)
        changed = target.number != current.number
        if changed:
            _require_intact(target, way.force)
        if way.to:
            history.begin(way.attempt or history.local_attempt(way.to), current.number)
            if changed:
                # Forward, it is a deployment. Back, it is one that is undone, which --undo redoes.
                history.change(*sorted([target.number, current.number]))
            else:
                history.confirm()
                history.end_unchanged()
        private.remember(history, releases)
        changes = status.changes(current, target) + history.carry_check(current, target)
        history.save_if_possible()
        if changed:
            changes += left_behind(current, target)
            releases.switch_to(target)
            with contextlib.suppress(BrokenPipeError):
                events.say("\n  ".join(["What changes:", *(changes or ["only files of edgebuild's own"])]))
        _restart_service(releases)
        releases.separate()
        return status.deployment(releases, changed=changed, changes=changes)


def _other_end(way: Way, history: History, releases: Releases) -> Release | None:
    """The release before the last deployment, or with `undo` the one that it made. None if it changed nothing here."""
    if not history.is_undone_with(way.attempt):
        why = "no rollback of the last deployment changed it" if way.undo else "the last deployment did not change it"
        message = f"{releases.link} stays as it is, since {why}."
        events.report(note("not-rolled-back", message, _BY_NAME))
        return None
    target, current = releases.numbered(history.after if way.undo else history.before), releases.current
    if target is None:
        message = f"{releases.link} has no {'later' if way.undo else 'earlier'} release to go to."
        raise InstallError("nothing-to-roll-back", message, "Deploy the version that you want.")
    if current and target.number == current.number:
        state = "is not rolled back" if way.undo else "is rolled back already"
        message = f"{releases.link} stays as it is, since the last deployment {state}."
        events.report(note("not-rolled-back", message, _BY_NAME))
    return target


def _named(wanted: str, releases: Releases) -> Release:
    """Of several that have a version, the one in use, or else the newest."""
    name, _, version = (part.strip() for part in wanted.partition("=="))
    candidates = [*filter(None, [releases.current]), *reversed(releases.others)]
    for release in candidates:
        package = distributions.installed_in(release.path).get(distributions.normalised(name))
        if wanted == str(release.number) or (package and version in (package.version, package.version.split("+")[0])):
            return release
    numbers = ", ".join(map(str, sorted(release.number for release in candidates)))
    message = f"None of the releases of {releases.link} ({numbers}) is or has {wanted}."
    raise InstallError("nothing-to-roll-back", message, "Give --to a release's number, or NAME==VERSION.")


def _require_intact(release: Release, force: bool) -> None:
    with events.step(f"Verifying release {release.number}"):
        damage = release.damage()
    if keeping.lost_its_model(release.path):
        damage.append("the model that `setup` chose")
    if damage:
        message = f"Release {release.number} has changed since it was in use: {listed(damage)}"
        fix = "Deploy that version again; or go to it as it is, with --force."
        unless_forced(InstallError("release-damaged", message, fix), force=force)


def _restart_service(releases: Releases) -> None:
    """One that should be running follows the link."""
    service = Service(releases.link)
    state = service.state()
    if not state["enabled"] or (state["healthy"] and state["environment"] == str(releases.link.resolve())):
        return
    try:
        service.require_control()
        with contextlib.suppress(BrokenPipeError):
            events.say("Starting the service ...")
        complaint = service.restart(TEST_SECONDS)
    except RefusalError as refusal:
        complaint = str(refusal)
    if complaint:
        events.report(warning("service-not-restarted", f"The service may not run this release.\n{complaint}", RESTART))
