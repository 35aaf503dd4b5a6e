"""`deploy`: install a release on each device."""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path

from edgebuild.commands.base.task import Group, Summary, TaskResult, task
from edgebuild.commands.shared.devices import hosts_summary
from edgebuild.commands.shared.options import HOST_HELP, SshOptions
from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.options import DEFAULT_VENV, flag, invalid_value, require_alone
from edgebuild.deploy.attempts import Run, note_asked_for
from edgebuild.deploy.bundle import read_bundle
from edgebuild.deploy.client import Installer
from edgebuild.deploy.contents import pack
from edgebuild.deploy.hosts import Fleet, HostReport
from edgebuild.deploy.installer.checks import check_command
from edgebuild.deploy.installer.distributions import normalised
from edgebuild.deploy.installer.install import TEST_SECONDS, Choices
from edgebuild.deploy.kept import Kept
from edgebuild.deploy.manifest import Shipment
from edgebuild.deploy.probe import probe_device
from edgebuild.deploy.protocol import Deployment, Status
from edgebuild.plan.facts.shipping import plan_shipment
from edgebuild.plan.options import ContentOptions
from edgebuild.plan.plan import Plan
from edgebuild.targets.target import Target
from edgebuild.wheels.resolver import Compatibility

__all__ = ["DeployOptions", "HostReport", "deploy"]


@dataclass(frozen=True, kw_only=True)
class DeployOptions(ContentOptions, SshOptions):
    host: tuple[str, ...] = flag(HOST_HELP)
    bundle: Path | None = flag("Send what this bundle holds.", None)
    venv: str = flag(f"The link to the environment on the device. Default: {DEFAULT_VENV}.", DEFAULT_VENV)
    python: str = flag("The device's Python. Default: python3.", "python3")
    timeout: int | None = flag("Seconds that each test on the device may take. Default: 1800.", None)
    # A forgotten setting must not drop the application from every device.
    fresh: bool = flag("Keep neither the model nor the wheels of the deployment before.", False, configurable=False)
    public: tuple[str, ...] = flag(
        "Take the public package of this name, though the device has had one of yours. Repeatable.",
        (),
        configurable=False,
    )
    check: str | None = flag("Your own test: a command that must succeed in the new environment.", None)
    service: bool = flag("Install and restart the server, and go back if it does not become healthy.", False)
    parallel: int = flag("How many devices to work on at once. Default: 1.", 1)
    stop_on_failure: bool = flag("Try the first device alone, and start no other after one has failed.", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_alone(self, "bundle", ("wheel", "model", "cpu", "index", "ort_index"))


@dataclass(frozen=True)
class DeployResult(TaskResult):
    hosts: list[HostReport]
    target: Target | None = None  # this and the plan only for a single device
    plan: Plan | None = None

    def for_api(self) -> list[HostReport]:
        return self.hosts

    def summary(self) -> Summary:
        return hosts_summary(self.hosts)


@task(Group.SHIP, place=3, when_named=note_asked_for)
def deploy(options: DeployOptions, cache: Cache) -> DeployResult:
    """Install over SSH beside what a device runs, test it there, and switch over only if it passes."""
    note_asked_for(cache)  # for `edgebuild.api`
    choices = _choices(options)
    fleet = Fleet.of(options.host, options.python, options.ssh_config)
    run = Run(fleet, options.venv, cache)
    run.begin()
    bundled = read_bundle(options.bundle, cache) if options.bundle else None
    one_at_a_time = threading.Lock()  # the first device's downloads and audits then serve the others from the cache
    plans: list[Plan] = []

    def packed_for(installer: Installer) -> Shipment:
        status = installer.status(options.venv, run.attempts[installer.place])
        target = probe_device(installer)
        if options.fresh:
            status = Status(status.venv, private=status.private, doubtful=status.doubtful)
        with one_at_a_time:
            model_needs = status.current.model_needs if status.current else ()
            planned = plan_shipment(target, options, cache, model_needs, status.stack)
            plans.append(planned.plan)
            kept = Kept.of(status, planned.given, planned.kept, Compatibility.of(planned.plan.target), choices.public)
            return pack(planned, kept, cache)

    @functools.cache
    def private_in_fleet() -> list[str]:
        """A device that is new, or missed a deployment, must not get a stranger's where the others have these."""
        with events.listening(events.Listener()):  # a host that fails is reported in its turn
            statuses = fleet.ask(lambda installer: installer.status(options.venv)).values()
        return sorted({name for status in statuses if isinstance(status, Status) for name in status.private})

    def deploy_to(installer: Installer) -> Deployment:
        shipment, own = bundled or packed_for(installer), choices._replace(attempt=run.attempts[installer.place])
        if len(fleet.hosts) > 1 and shipment.manifest.has_public_libraries:
            with one_at_a_time:
                own = own._replace(private=private_in_fleet())
        return installer.install(shipment, own)

    reports = fleet.change(deploy_to, parallel=options.parallel, stop_on_failure=options.stop_on_failure)
    run.end(reports)
    if plans and len(reports) == 1:
        return DeployResult(reports, plans[0].target, plans[0])
    return DeployResult(reports)


def _choices(options: DeployOptions) -> Choices:
    try:
        check = check_command(options.check) if options.check else []
    except ValueError:
        wanted = "one command, quoted as for a shell. For several, or a pipe, write: sh -c 'FIRST && SECOND'"
        raise invalid_value("--check", options.check, wanted) from None
    return Choices(
        options.venv,
        force=options.force,
        seconds=options.timeout or TEST_SECONDS,
        fresh=options.fresh,
        check=check,
        service=options.service,
        public=tuple(map(normalised, options.public)),
    )
