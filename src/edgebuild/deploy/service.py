"""The service on this machine, where root's commands are shown and run with the user's consent."""

from pathlib import Path

from edgebuild.core.files import write_atomically
from edgebuild.deploy.installer import service
from edgebuild.targets.remedies import Command

UNIT = service.UNIT
require_systemd = service.require_systemd


def installing_commands(venv: Path, *, changed: bool) -> list[Command]:
    """What root must run. That is nothing if this very unit is serving, and the environment has not `changed`."""
    text = service.unit_text(venv)
    if not changed and service.Service(venv).is_up_to_date:
        return []
    write_atomically(venv / UNIT, text)  # it stays there, for a user who runs the commands by hand
    return [tuple(command) for command in service.Service(venv).installing_commands(venv / UNIT)]
