"""`status`: what each device runs, and whether it is well."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgebuild.commands.base.task import Group, Summary, TaskResult, task
from edgebuild.commands.shared.devices import failure_row, main_contents, with_versions
from edgebuild.commands.shared.options import HOST_HELP, SshOptions
from edgebuild.core.cache import Cache
from edgebuild.core.errors import EdgebuildError, SmokeError
from edgebuild.core.findings import Finding, error, listed, warning
from edgebuild.core.options import DEFAULT_VENV, flag
from edgebuild.deploy.attempts import last_deployment
from edgebuild.deploy.client import Installer
from edgebuild.deploy.hosts import THIS_MACHINE, Fleet
from edgebuild.deploy.installer.history import Attempt
from edgebuild.deploy.installer.service import OTHER_MODEL
from edgebuild.deploy.installer.status import NOT_CHANGED
from edgebuild.deploy.protocol import Contents, ServiceState, Status

__all__ = ["HostStatus", "status"]


@dataclass(frozen=True, kw_only=True)
class StatusOptions(SshOptions):
    hosts: tuple[str, ...] = flag(f"{HOST_HELP} Default: this machine.", (), name="host", positional=True)
    venv: str = flag(f"The environment, as `setup` or `deploy` took it. Default: {DEFAULT_VENV}.", DEFAULT_VENV)
    python: str = flag("The device's Python. Default: python3.", "python3")


class HostStatus(msgspec.Struct, frozen=True):
    """One entry of `hosts`. `current` is None if the device has no environment, or if it could not be asked."""

    host: str
    exit_code: int = 0
    venv: str | None = None
    current: Contents | None = None
    previous: Contents | None = None  # what a rollback would restore
    releases: Sequence[Contents] = ()  # all but the current one
    service: ServiceState | None = None
    findings: Sequence[Finding] = ()
    why_no_previous: str = ""


@dataclass(frozen=True)
class StatusResult(TaskResult):
    hosts: list[HostStatus]

    def for_api(self) -> list[HostStatus]:
        return self.hosts

    def summary(self) -> Summary:
        return Summary(
            rows=[row for report in self.hosts for row in _rows(report)],
            findings=[finding for report in self.hosts for finding in report.findings],
            exit_code=next((report.exit_code for report in self.hosts if report.exit_code), 0),
            wrap=True,
        )


@task(Group.SHIP, place=4, locks_cache=False)
def status(options: StatusOptions, cache: Cache) -> StatusResult:
    """Show what each device runs, whether its server is healthy, and what a rollback would restore."""
    if options.hosts:
        fleet = Fleet.of(options.hosts, options.python, options.ssh_config)
        outcomes = fleet.ask(lambda installer: installer.status(options.venv))
        last = last_deployment(fleet, options.venv, outcomes.values(), cache)
    else:
        outcomes, last = {THIS_MACHINE: Installer(sys.executable).status(options.venv)}, None
    return StatusResult([_report(host, outcome, last) for host, outcome in outcomes.items()])


def _report(host: str, outcome: Status | EdgebuildError, last: Attempt | None) -> HostStatus:
    if isinstance(outcome, EdgebuildError):
        return HostStatus(host, outcome.exit_code, findings=outcome.findings)
    service, findings = outcome.service, []
    was_passed_over = outcome.was_passed_over(last)
    report = HostStatus(
        host,
        venv=outcome.venv,
        current=outcome.current,
        previous=None if was_passed_over else outcome.previous,
        releases=outcome.releases,
        service=service,
        why_no_previous=NOT_CHANGED if was_passed_over else outcome.why_no_previous,
    )
    if service.enabled and not service.healthy:
        fix = "`journalctl -u edgebuild-serve` on the device has its log."
        findings.append(error("service-unhealthy", f"The service on {host} is {service.state}, and not ready.", fix))
        return msgspec.structs.replace(report, exit_code=SmokeError.exit_code, findings=findings)
    release = outcome.current.release if outcome.current else None
    if service.healthy and release is not None and Path(service.environment or "").name != str(release):
        message = f"The service on {host} still runs {service.environment}, and not release {release}."
        findings.append(warning("service-not-restarted", message, "Deploy with --service, or restart it there."))
    elif service.has_other_model and release is not None:
        findings.append(OTHER_MODEL.about(host))
    return msgspec.structs.replace(report, findings=findings)


def _rows(report: HostStatus) -> list[tuple[str, ...]]:
    current, previous, service = report.current, report.previous, report.service
    if service is None:
        return [failure_row(report.host, report.findings)]
    if current is None:
        return [(report.host, "nothing", f"There is no environment at {report.venv}.")]
    origin = "from setup" if current.release is None else f"release {current.release}"
    rows: list[tuple[str, ...]] = [
        (report.host, origin, main_contents(current.packages, applications=(*current.applications, *current.private))),
        ("", "model", current.model or "only the self-test"),
        ("", "service", f"{service.state}, at {service.url}" if service.url else service.state),
    ]
    if current.edits:
        rows.append(("", "edited", listed(current.edits)))
    if current.by_pip:
        rows.append(("", "by pip", listed(with_versions(current.by_pip, current.packages))))
    if previous is None:
        by_name = "; `rollback --to NUMBER` goes to any release below" if report.releases else ""
        rows.append(("", "rollback", f"would change nothing, since {report.why_no_previous}{by_name}"))
    for other in reversed(report.releases):
        contents = main_contents(other.packages, other.model, (*other.applications, *other.private))
        edits = f"; edited: {listed(other.edits)}" if other.edits else ""
        rows.append(
            ("", "rollback" if other == previous else "also has", f"release {other.release}: {contents}{edits}")
        )
    return rows
