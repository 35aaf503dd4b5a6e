"""The systemd unit that serves a model from boot, with the runtime that is installed in its environment."""

import os
import pwd
import re
from pathlib import Path

from edgebuild.errors import RefusalError
from edgebuild.system import process
from edgebuild.system.files import write_atomically
from edgebuild.targets.remedies import Command

UNIT = "edgebuild-serve.service"
UNIT_FOLDER = Path("/etc/systemd/system")
SETTINGS_FILE = Path("/etc/default/edgebuild-serve")
SYSTEMD_MARKER = Path("/run/systemd/system")  # exists where systemd started the machine

_TEMPLATE = """\
# Written by `edgebuild setup --service`, which replaces it. Settings and the API key go in {settings}.
[Unit]
Description=A genai model behind HTTP (edgebuild)
After=network.target

[Service]
Type=notify
User={user}
Environment={model}
EnvironmentFile=-{settings}
ExecStart={command}
TimeoutStartSec=20min
Restart=on-failure
RestartSec=10
# The server finishes its requests before it ends the worker, and itself replaces a worker that ran out of memory.
KillMode=mixed
OOMPolicy=continue
NoNewPrivileges=yes
ProtectSystem=full

[Install]
WantedBy=multi-user.target
"""


def require_systemd() -> None:
    if not SYSTEMD_MARKER.is_dir():
        raise RefusalError(
            "systemd-missing",
            "--service needs systemd, which does not run this machine.",
            "Leave it out. In a container, start `edgebuild-serve` as its command, with a restart policy.",
        )


def unit_text(venv: Path, model: Path, user: str) -> str:
    argv = [str(venv / "bin/python"), "-m", "edgebuild_runtime.server"]
    if re.search(r"""['"\\]""", argv[0]):  # systemd takes these in an argument, but not in the program's path
        argv = ["/bin/sh", "-c", 'exec "$0" "$@"', *argv]
    argv[0] = ":" + argv[0]  # keeps systemd from expanding variables
    return _TEMPLATE.format(
        user=user,
        model=_quoted(f"EDGEBUILD_MODEL={model}"),
        settings=SETTINGS_FILE,
        command=" ".join(map(_quoted, argv)),
    )


def installing_commands(venv: Path, model: Path, *, changed: bool) -> list[Command]:
    """What root must run. That is nothing if this very unit is running, and the environment has not `changed`."""
    text = unit_text(venv, model, pwd.getpwuid(os.getuid()).pw_name)
    installed = UNIT_FOLDER / UNIT
    is_current = installed.is_file() and installed.read_bytes() == text.encode()
    if is_current and not changed and _has_state("is-enabled") and _has_state("is-active"):
        return []
    write_atomically(venv / UNIT, text)  # it stays there, for a user who runs the commands by hand
    return [
        ("install", "-m", "644", str(venv / UNIT), str(installed)),
        ("systemctl", "daemon-reload"),
        ("systemctl", "enable", UNIT),
        ("systemctl", "restart", UNIT),
    ]


def _has_state(question: str) -> bool:
    return process.run(["systemctl", question, "--quiet", UNIT]).ok


def _quoted(word: str) -> str:
    """One word of a unit file, as systemd.syntax(7) has it. A percent sign would begin a specifier."""
    if not word.isprintable():
        message = f"A unit file cannot hold {word!r}, as it has a control character or is not UTF-8."
        raise RefusalError("service-path", message, "Give --venv or --model a plainer path.")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
