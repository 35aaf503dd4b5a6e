"""`rollback`: undo the last change to an environment or a device."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgebuild.commands.base.task import Group, Summary, TaskResult, task
from edgebuild.commands.shared.devices import change_rows, hosts_summary
from edgebuild.commands.shared.options import PythonOptions, SshOptions
from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import EdgebuildError, InputError
from edgebuild.core.findings import Finding, listed, warning
from edgebuild.core.options import DEFAULT_VENV, flag, require_alone
from edgebuild.deploy.attempts import Run, last_deployment, require_begun
from edgebuild.deploy.client import Installer, release_link
from edgebuild.deploy.hosts import DEFAULT_PYTHON, THIS_MACHINE, Fleet, HostReport
from edgebuild.deploy.installer.history import Attempt
from edgebuild.deploy.installer.rollback import Way
from edgebuild.deploy.protocol import Status
from edgebuild.targets.interpreter import Interpreter, find_interpreter
from edgebuild.wheels.environment import Environment, locked

__all__ = ["HostReport", "RollbackResult", "rollback"]


@dataclass(frozen=True, kw_only=True)
class RollbackOptions(SshOptions, PythonOptions):
    hosts: tuple[str, ...] = flag(
        "Undo the last deployment on this device, over SSH; or @FILE. Repeatable.", (), name="host"
    )
    venv: str | None = flag(
        f"The environment, as `setup` or `deploy` took it. Default with --host: {DEFAULT_VENV}.", None
    )
    to: str | int | None = flag(
        "Go to this release: its number, or NAME==VERSION of a package.", None, configurable=False
    )
    undo: bool = flag("Return to the release that the last rollback left.", False, configurable=False)
    force: bool = flag("Go to a release even if its files have changed.", False, configurable=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_alone(self, "to", ("undo",))


@dataclass(frozen=True, kw_only=True)
class RollbackResult(TaskResult):
    """The versions that came back and that went; or, where a release was switched, a report for each machine."""

    installed: dict[str, str] = field(default_factory=dict)
    removed: dict[str, str] = field(default_factory=dict)
    hosts: list[HostReport] = field(default_factory=list)

    def summary(self) -> Summary:
        return hosts_summary(self.hosts) if self.hosts else Summary(rows=change_rows(self.removed, self.installed))


@task(Group.INSTALL, place=4)
def rollback(options: RollbackOptions, cache: Cache) -> RollbackResult:
    """Undo edgebuild's last change to an environment or a device."""
    way = Way(str(options.to) if options.to else None, options.undo, options.force)
    if options.hosts:
        if not (way.to or way.undo):
            require_begun(cache)
        fleet = Fleet.of(options.hosts, options.python or DEFAULT_PYTHON, options.ssh_config)
        change = _send_fleet_to if way.to else _roll_back_fleet
        return RollbackResult(hosts=change(fleet, options.venv or DEFAULT_VENV, way, cache))

    interpreter = find_interpreter(options.venv or options.python)
    link = release_link(Path(interpreter.prefix))
    # What was installed into a release since the link was turned to it is undone before the release itself.
    if link and (way.to or way.undo or not Environment(interpreter).has_changes(since=link.lstat().st_mtime)):
        release = Installer(interpreter.executable).roll_back(str(link), way)
        return RollbackResult(hosts=[HostReport(THIS_MACHINE, release=release)])
    if way.to or way.undo:
        message = f"--to and --undo choose among releases, and {interpreter.prefix} is not a release."
        raise InputError("flag-invalid", message, "Give --venv the link that a bundle or a deployment made.")
    return undo_last_change(interpreter)


def undo_last_change(interpreter: Interpreter) -> RollbackResult:
    with locked(interpreter) as environment:
        undone = environment.roll_back()
    # A change that had been cut off leaves no record of what it did.
    return RollbackResult(installed=undone.removed, removed=undone.installed) if undone else RollbackResult()


def _send_fleet_to(fleet: Fleet, venv: str, way: Way, cache: Cache) -> list[HostReport]:
    """It counts only once it has changed a device, so that a mistyped --to leaves the last deployment to undo."""
    run = Run(fleet, venv, cache)
    reports = fleet.change(
        lambda installer: installer.roll_back(venv, way._replace(attempt=run.attempts[installer.place]))
    )
    if any(report.release and report.release.changed for report in reports):
        run.begin()
        run.end(reports)
    return reports


def _roll_back_fleet(fleet: Fleet, venv: str, way: Way, cache: Cache) -> list[HostReport]:
    """Several devices are first asked which deployment was the last, since it may have skipped some of them."""
    statuses = fleet.ask(lambda installer: installer.status(venv)) if len(fleet.hosts) > 1 else {}
    failures = {host: outcome for host, outcome in statuses.items() if isinstance(outcome, EdgebuildError)}
    attempt = last_deployment(fleet, venv, statuses.values(), cache)
    way = way._replace(attempt=attempt)
    reports = replace(fleet, failures=failures).change(lambda installer: installer.roll_back(venv, way))
    if attempt and not way.undo:
        done = {report.host: statuses.get(report.host) for report in reports if report.release}
        asked = {host: status for host, status in done.items() if isinstance(status, Status)}
        events.report(*_still_withdrawn(asked, attempt, fleet, venv))
    return reports


def _still_withdrawn(statuses: dict[str, Status], last: Attempt, fleet: Fleet, venv: str) -> Iterator[Finding]:
    """A canary had the release before the others, so the last deployment brought it less, or nothing."""
    withdrawn = {
        host: status.brought
        for host, status in statuses.items()
        if status.brought and status.attempt and not status.was_passed_over(last)
    }
    for host, status in statuses.items():
        ends_on = status.previous if host in withdrawn and status.previous else status.current
        current, files = ends_on.release if ends_on else None, dict(status.files)
        if current is None:
            continue
        elsewhere = {other: brought - withdrawn.get(host, set()) for other, brought in withdrawn.items()}
        others = [other for other, brought in elsewhere.items() if brought and brought <= files[current]]
        if not others:
            continue
        earlier = [
            number
            for number in files
            if number < current and not any(elsewhere[each] <= files[number] for each in others)
        ]
        fix = f"{host} has no release from before it. Deploy the version that you want."
        if earlier:
            fix = f"To take it back there too: {_rollback_command(host, max(earlier), fleet, venv)}"
        message = (
            f"{host} still runs what was just withdrawn from {listed(others)}.\n"
            f"It had that, as its release {current}, before the last deployment, and a rollback undoes only the last."
        )
        yield warning("withdrawn-still-runs", message, fix)


def _rollback_command(host: str, release: int, fleet: Fleet, venv: str) -> str:
    words = ["edgebuild", "rollback", "--host", host, "--to", str(release)]
    if venv != DEFAULT_VENV:
        words += ["--venv", venv]
    if fleet.python != DEFAULT_PYTHON:
        words += ["--python", fleet.python]
    if fleet.ssh_config:
        words += ["--ssh-config", str(fleet.ssh_config)]
    return shlex.join(words)
