"""Changing the release of each device, one after the other. One that fails does not stop the rest."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from edgebuild import events
from edgebuild.device.installer import Installer
from edgebuild.device.protocol import Deployment
from edgebuild.errors import EdgebuildError
from edgebuild.findings import Finding
from edgebuild.inference.protocol import Answer
from edgebuild.system import ssh

DEFAULT_PYTHON = "python3"


class HostReport(msgspec.Struct, frozen=True):
    """One entry of `hosts`. Without a `release`, the findings say why."""

    host: str
    exit_code: int = 0
    release: Deployment | None = None
    findings: Sequence[Finding] = ()


def on_each(
    hosts: Sequence[str], python: str, config: Path | None, change: Callable[[Installer], Deployment]
) -> list[HostReport]:
    for host in hosts:
        ssh.require_host_name(host)
    reports: list[HostReport] = []
    answers: list[Answer] = []
    events.publish("hosts", reports)
    for host in dict.fromkeys(hosts):
        try:
            with installer_on(host, python, config) as installer:
                release = change(installer)
        except EdgebuildError as failure:
            events.report(*failure.findings)
            reports.append(HostReport(host, failure.exit_code, findings=failure.findings))
        else:
            reports.append(HostReport(host, release=release))
            answers += release.results
    events.publish("results", answers)
    return reports


@contextlib.contextmanager
def installer_on(host: str, python: str, config: Path | None) -> Iterator[Installer]:
    with ssh.connected(host, config) as connection:
        # It is quoted for the remote shell, which so leaves a ~ alone. A login starts in the home folder.
        yield Installer(re.sub("^~/", "./", python), connection.run, host)
