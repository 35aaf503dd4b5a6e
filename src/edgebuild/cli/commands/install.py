"""`install` and `rollback`: change an environment, and undo the last change."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import PythonFlags, flag
from edgebuild.options import DEFAULT_VENV, HostOptions


@dataclass(frozen=True, kw_only=True)
class InstallFlags(PythonFlags):
    wheel: tuple[Path, ...] = flag("The wheel to install. Repeat it to install several as one change.")
    force: bool = flag("Install even if the audit refuses.", False)


@dataclass(frozen=True, kw_only=True)
class RollbackFlags(HostOptions, PythonFlags):
    host: tuple[str, ...] = flag("Go back to the release before on this device, over SSH. Repeatable.", ())
    venv: str | None = flag(
        f"The environment, as `setup` or `deploy` took it. Default with --host: {DEFAULT_VENV}.", None
    )


@command
def install(flags: InstallFlags) -> Outcome:
    """Audit a wheel, and install it so that `rollback` can undo it."""
    from edgebuild.workflow import install as workflow

    journal = workflow.install(flags.wheel, flags.python, flags.cache, force=flags.force)
    if journal is None:
        return _changed({}, {}, "Installed already; nothing changed.")
    return _changed(
        journal.installed, journal.removed, "`edgebuild smoke` tests genai; `edgebuild rollback` undoes this."
    )


@command
def rollback(flags: RollbackFlags) -> Outcome:
    """Undo edgebuild's last change to an environment or a device."""
    from edgebuild.cli.devices import hosts_outcome
    from edgebuild.targets.interpreter import find_interpreter
    from edgebuild.workflow import deploy
    from edgebuild.workflow import install as workflow

    if flags.host:
        python, venv = flags.python or "python3", flags.venv or DEFAULT_VENV
        return hosts_outcome(deploy.on_each(flags.host, python, flags.ssh_config, lambda there: there.roll_back(venv)))
    interpreter = find_interpreter(flags.venv or flags.python)
    if link := workflow.release_to_roll_back(interpreter):
        return hosts_outcome([deploy.roll_back_here(link, interpreter)])
    journal = workflow.roll_back(interpreter)
    return _changed(journal.removed, journal.installed) if journal else _changed({}, {})


def _changed(installed: Mapping[str, str], removed: Mapping[str, str], text: str = "") -> Outcome:
    events.publish("installed", installed)
    events.publish("removed", removed)
    parts = {"removed": removed, "installed": installed}
    return Outcome(
        text, [(verb, f"{name} {version}") for verb, part in parts.items() for name, version in part.items()]
    )
