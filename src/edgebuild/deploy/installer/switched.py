"""What can be tried only after the switch: the check through the link, and the service. A failure goes back."""

from __future__ import annotations

import contextlib
import shlex

from edgebuild.core import events
from edgebuild.core.errors import EdgebuildError, SmokeError
from edgebuild.core.findings import note, warning
from edgebuild.deploy.installer import checks
from edgebuild.deploy.installer.edits import left_behind
from edgebuild.deploy.installer.release import Release
from edgebuild.deploy.installer.releases import Releases
from edgebuild.deploy.installer.service import OTHER_MODEL, READ_THE_LOG, RESTART, Service


def check_again(releases: Releases, release: Release, before: Release, check: list[str], seconds: int) -> None:
    """A command that reaches its environment through the link has so far tested only the release `before`."""
    try:
        with events.step(f"Running {shlex.join(check)} again, after the switch"):
            checks.require_check(check, release.path, seconds, releases.link)
    except BaseException as failure:
        _return_to(releases, before)
        release.reject()
        if isinstance(failure, EdgebuildError):
            failure.findings.append(note("rolled-back", f"The device went back to release {before.number}."))
        raise


def serve(releases: Releases, seconds: int, *, changed: bool, asked_for: bool) -> None:
    service = Service(releases.link)
    before = service.state()
    # One that starts at boot would run the new release then, untested.
    if not (asked_for or (before["enabled"] and service.is_controllable)):
        fix = f"On the device: {RESTART}"
        if before["healthy"] and before["environment"] != str(releases.link.resolve()):
            events.report(warning("service-not-restarted", "The service still runs the release before.", fix))
        elif before["enabled"] and not before["healthy"]:
            message = f"The service is {before['state']}, and this login may not restart it."
            events.report(warning("service-not-restarted", message, fix))
    elif service.is_up_to_date:
        events.say(f"The service runs this release already. For it to read edited files, run: {RESTART}")
    else:
        # From the switch on, a lost connection must not keep the device from going back.
        with contextlib.suppress(BrokenPipeError):
            events.say("Starting the service ...")
        if complaint := service.install(releases.folder, seconds):
            outcome = _go_back(releases, before["environment"], seconds, was_enabled=before["enabled"], changed=changed)
            events.log(complaint)
            message = f"The service did not become healthy.\n{complaint}\n{outcome}"
            raise SmokeError("service-unhealthy", message, READ_THE_LOG)
    if service.state()["has_other_model"]:
        events.report(OTHER_MODEL)


def _go_back(releases: Releases, served: str | None, seconds: int, *, was_enabled: bool, changed: bool) -> str:
    """To the release that was `served`, since those after it were never tried as a service. Says what runs now."""
    service, earlier = Service(releases.link), releases.earlier
    proven = [release for release in earlier if str(release.path.resolve()) == served]
    if not (proven or changed):
        return "The release is the one that was in use before."
    if not earlier:
        service.disable()
        return "There is no earlier release, so this one stays, with the service turned off."
    release = (proven or earlier)[-1]
    _return_to(releases, release)
    went_back = f"The device went back to release {release.number}"
    if not was_enabled:
        service.disable()
        return f"{went_back}."
    if service.restart(seconds) is None:
        return f"{went_back}, which serves again."
    return f"{went_back}, whose service does not start either."


def _return_to(releases: Releases, release: Release) -> None:
    history, current = releases.history(), releases.current
    releases.switch_to(release)
    history.change(release.number, release.number)  # so a rollback leaves this device alone
    with contextlib.suppress(OSError):
        history.save()
        for line in left_behind(current, release) if current else ():
            events.say(f"After going back, {line}")
