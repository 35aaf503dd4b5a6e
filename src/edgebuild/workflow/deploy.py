"""Changing the release of each device, one after the other. One that fails does not stop the rest."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from edgebuild import events
from edgebuild.device.bundle import read_bundle
from edgebuild.device.installer import Installer
from edgebuild.device.probe import probe_device
from edgebuild.device.protocol import Release
from edgebuild.errors import EdgebuildError
from edgebuild.findings import Finding
from edgebuild.options import DeployOptions
from edgebuild.system import ssh
from edgebuild.system.cache import Cache
from edgebuild.targets.interpreter import Interpreter


class HostReport(msgspec.Struct, frozen=True):
    """One entry of `hosts`. Without a `release`, the findings say why."""

    host: str
    exit_code: int = 0
    release: Release | None = None
    findings: Sequence[Finding] = ()


def deploy(options: DeployOptions, cache: Cache) -> list[HostReport]:
    from edgebuild.workflow.shipping import shipment_for  # `rollback` and `doctor` do without its slow imports

    bundled = options.bundle and read_bundle(options.bundle, Installer(sys.executable), cache)

    def deploy_to(installer: Installer) -> Release:
        if not (shipment := bundled):
            events.publish("target", target := probe_device(installer))
            shipment = shipment_for(target, options, cache)
        return installer.install(shipment, options.venv, force=options.force, timeout=options.timeout)

    return on_each(options.host, options.python, options.ssh_config, deploy_to)


def on_each(
    hosts: Sequence[str], python: str, config: Path | None, change: Callable[[Installer], Release]
) -> list[HostReport]:
    for host in hosts:
        ssh.require_host_name(host)
    reports: list[HostReport] = []
    events.publish("hosts", reports)
    for host in dict.fromkeys(hosts):
        try:
            with installer_on(host, python, config) as installer:
                reports.append(HostReport(host, release=change(installer)))
        except EdgebuildError as failure:
            events.report(*failure.findings)
            reports.append(HostReport(host, failure.exit_code, findings=failure.findings))
    events.publish("results", [answer for report in reports if report.release for answer in report.release.results])
    return reports


def roll_back_here(link: Path, interpreter: Interpreter) -> HostReport:
    report = HostReport("this machine", release=Installer(interpreter.executable).roll_back(str(link)))
    events.publish("hosts", [report])
    return report


@contextlib.contextmanager
def installer_on(host: str, python: str, config: Path | None) -> Iterator[Installer]:
    with ssh.connected(host, config) as connection:
        # It is quoted for the remote shell, which so leaves a ~ alone. A login starts in the home folder.
        yield Installer(re.sub("^~/", "./", python), connection.run, host)
