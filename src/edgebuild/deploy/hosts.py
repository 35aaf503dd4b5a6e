"""Doing one thing on each of several devices. One that fails does not stop the rest, unless that is asked for."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TypeVar

import msgspec

from edgebuild.core import events
from edgebuild.core.errors import EdgebuildError, InputError, RefusalError
from edgebuild.core.files import decode_text, read_limited
from edgebuild.core.findings import Finding
from edgebuild.core.options import absolute_path
from edgebuild.deploy import ssh
from edgebuild.deploy.client import Installer
from edgebuild.deploy.protocol import Deployment
from edgebuild.deploy.side_by_side import SharedListener

DEFAULT_PYTHON = "python3"
THIS_MACHINE = "this machine"
LIST_LIMIT = 2**20
ASKED_AT_ONCE = 16

_Result = TypeVar("_Result")


class HostReport(msgspec.Struct, frozen=True):
    """One entry of `hosts`. Without a `release`, the findings say why."""

    host: str
    exit_code: int = 0
    release: Deployment | None = None
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Fleet:
    hosts: tuple[str, ...]
    python: str
    ssh_config: Path | None
    failures: Mapping[str, EdgebuildError] = field(default_factory=dict)  # those of hosts that are not tried again

    @classmethod
    def of(cls, given: Sequence[str], python: str, ssh_config: Path | None) -> "Fleet":
        """Each of `given` is a host, or `@FILE` for a list of them."""
        hosts = []
        for value in given:
            hosts += _listed_in(absolute_path(value[1:])) if value.startswith("@") else [value]
        for host in hosts:
            ssh.require_host_name(host)
        return cls(tuple(dict.fromkeys(hosts)), python, ssh_config)

    def change(
        self, work: Callable[[Installer], Deployment], *, parallel: int = 1, stop_on_failure: bool = False
    ) -> list[HostReport]:
        reports: list[HostReport] = []
        events.publish("hosts", reports)  # so that an interrupted run still tells which are done
        for host, outcome in self._outcomes(work, parallel, stop_on_failure):
            if isinstance(outcome, EdgebuildError):
                reports.append(HostReport(host, outcome.exit_code, findings=outcome.findings))
            else:
                reports.append(HostReport(host, release=outcome))
        return reports

    def ask(self, question: Callable[[Installer], _Result]) -> dict[str, _Result | EdgebuildError]:
        return dict(self._outcomes(question, ASKED_AT_ONCE, stop_on_failure=False))

    def _outcomes(
        self, work: Callable[[Installer], _Result], parallel: int, stop_on_failure: bool
    ) -> Iterator[tuple[str, _Result | EdgebuildError]]:
        """In the order of the hosts. After a failure that stops the run, those under way still finish."""
        stopped = threading.Event()

        def attempt(host: str) -> tuple[str, _Result | EdgebuildError]:
            if host in self.failures:
                return host, self.failures[host]
            if stopped.is_set():
                return host, _skipped(host)
            try:
                with (
                    events.about(host if len(self.hosts) > 1 else ""),
                    installer_on(host, self.python, self.ssh_config) as installer,
                ):
                    return host, work(installer)
            except EdgebuildError as failure:
                if stop_on_failure:
                    stopped.set()
                events.report(*failure.findings)
                return host, failure

        if parallel == 1 or len(self.hosts) == 1:
            yield from map(attempt, self.hosts)
            return
        rest = self.hosts
        if stop_on_failure:
            yield attempt(self.hosts[0])
            rest = self.hosts[1:]
        shared = SharedListener()

        def attempt_in_thread(host: str) -> tuple[str, _Result | EdgebuildError]:
            with shared.listening_as(host):
                return attempt(host)

        # Unlike those of concurrent.futures, these threads do not hold up the exit after Ctrl-C.
        with ThreadPool(min(parallel, len(rest))) as pool:
            yield from pool.imap(attempt_in_thread, rest)


@contextlib.contextmanager
def installer_on(host: str, python: str, config: Path | None) -> Iterator[Installer]:
    with ssh.connected(host, config) as connection:
        # It is quoted for the remote shell, which so leaves a ~ alone. A login starts in the home folder.
        yield Installer(re.sub("^~/", "./", python), connection.run, host)


def _listed_in(path: Path) -> list[str]:
    lines = decode_text(read_limited(path, LIST_LIMIT, "list of hosts")).splitlines()
    hosts = [line.partition("#")[0].strip() for line in lines]
    if not any(hosts):
        raise InputError("file-invalid", f"{path} lists no host.", "Write one host on each line.")
    for number, host in enumerate(hosts, start=1):
        if host:
            ssh.require_host_name(host, f"The host in line {number} of {path}")
    return list(filter(None, hosts))


def _skipped(host: str) -> RefusalError:
    message = f"{host} was left as it is, since another device failed."
    return RefusalError("host-skipped", message, "Fix that failure, and run the same command again.")
