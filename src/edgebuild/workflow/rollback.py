"""`rollback`: undo the last change to an environment or a device."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgebuild import events
from edgebuild.device.hosts import DEFAULT_PYTHON, THIS_MACHINE, Fleet, HostReport
from edgebuild.device.installer import Installer, release_link
from edgebuild.options import DEFAULT_VENV
from edgebuild.packages.environment import Environment, locked
from edgebuild.targets.interpreter import Interpreter, find_interpreter


@dataclass(frozen=True, kw_only=True)
class RollbackResult:
    """The versions that came back and that went; or, where a release was switched, a report for each machine."""

    installed: dict[str, str] = field(default_factory=dict)
    removed: dict[str, str] = field(default_factory=dict)
    hosts: list[HostReport] = field(default_factory=list)


def rollback(
    *, python: str | None = None, venv: str | None = None, hosts: Sequence[str] = (), ssh_config: Path | None = None
) -> RollbackResult:
    if hosts:
        fleet = Fleet.of(hosts, python or DEFAULT_PYTHON, ssh_config)
        return RollbackResult(hosts=fleet.change(lambda installer: installer.roll_back(venv or DEFAULT_VENV)))

    interpreter = find_interpreter(venv or python)
    link = release_link(Path(interpreter.prefix))
    # What was installed into a release is undone before the release itself.
    if link and not Environment(interpreter).has_changes():
        return _switch_back(link, interpreter)
    return undo_last_change(interpreter)


def undo_last_change(interpreter: Interpreter) -> RollbackResult:
    with locked(interpreter) as environment:
        undone = environment.roll_back()
    # A change that had been cut off leaves no record of what it did.
    result = RollbackResult(installed=undone.removed, removed=undone.installed) if undone else RollbackResult()
    events.publish("installed", result.installed)
    events.publish("removed", result.removed)
    return result


def _switch_back(link: Path, interpreter: Interpreter) -> RollbackResult:
    release = Installer(interpreter.executable).roll_back(str(link))
    reports = [HostReport(THIS_MACHINE, release=release)]
    events.publish("hosts", reports)
    return RollbackResult(hosts=reports)
