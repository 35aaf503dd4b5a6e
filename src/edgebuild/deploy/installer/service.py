"""The systemd unit that serves an environment's model from boot, with the runtime that is installed in it."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import pwd
import re
import time
from pathlib import Path
from typing import Any

from edgebuild.core import process
from edgebuild.core.errors import InputError, RefusalError
from edgebuild.core.findings import warning

UNIT = "edgebuild-serve.service"
UNIT_FOLDER = Path("/etc/systemd/system")
SETTINGS_FILE = Path("/etc/default/edgebuild-serve")
SYSTEMD_MARKER = Path("/run/systemd/system")  # exists where systemd started the machine

_TEMPLATE = """\
# Written by edgebuild, which keeps your edits. Settings and the API key go in {settings}.
[Unit]
Description=A genai model behind HTTP (edgebuild)
# On a Jetson, nvpmodel brings the GPU up. The server waits for it too, and is restarted if it does not come.
After=network.target nvpmodel.service

[Service]
Type=notify
User={user}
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
# What the server tells systemd once its model is loaded.
_STATUS = re.compile(r"Serving at (?P<url>http://(?P<host>\S+):(?P<port>\d+)) from (?P<environment>.*)")
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
_QUESTION_SECONDS = 10
RESTART = "sudo systemctl restart edgebuild-serve"
READ_THE_LOG = "`journalctl -u edgebuild-serve` on the device has its log."
OTHER_MODEL = warning(
    "service-other-model",
    "The service is set to serve another model than the release's.",
    f"Take --model out of its unit, or EDGEBUILD_MODEL out of {SETTINGS_FILE}, and restart it.",
)


def require_systemd() -> None:
    if not SYSTEMD_MARKER.is_dir():
        raise RefusalError(
            "systemd-missing",
            "--service needs systemd, which does not run this machine.",
            "Leave it out. In a container, start `edgebuild-serve` as its command, with a restart policy.",
        )


def unit_text(venv: Path) -> str:
    user = pwd.getpwuid(os.getuid()).pw_name
    return _TEMPLATE.format(user=user, settings=SETTINGS_FILE, command=_command(venv))


def is_written_by_edgebuild(unit: Path) -> bool:
    """`setup` leaves its unit in the environment. One that the user has changed since is theirs."""
    template = re.sub(r"\\\{\w+\\\}", ".*", re.escape(_TEMPLATE))
    with contextlib.suppress(OSError):
        return bool(re.fullmatch(template, unit.read_text(encoding="utf-8", errors="replace")))
    return False


class Service:
    """The unit, as far as it serves the environment at `venv`."""

    def __init__(self, venv: Path) -> None:
        self._venv = venv

    @property
    def is_installed(self) -> bool:
        """The user may have given its command flags, or another program of the environment."""
        if not str(self._venv).isprintable():
            return False
        commands = re.findall(r"(?m)^ExecStart\s*=(.*)", self._installed_text())
        programs = re.escape(_quoted(f"{self._venv}/bin/")[1:-1])
        return any(re.search(rf"""(^|[\s:"']){programs}""", command) for command in commands)

    @property
    def needs_unit(self) -> bool:
        """Whether today's unit must be written. One that the user has edited stays: it may name a user or a key."""
        as_first = [line.replace(" nvpmodel.service", "") for line in _directives(unit_text(self._venv))]
        return not self.is_installed or _directives(self._installed_text()) == as_first

    @property
    def is_up_to_date(self) -> bool:
        """Whether the unit is healthy, runs the environment that is in use, and will do so after a boot."""
        state = self.state()
        runs_it = state["healthy"] and state["enabled"] and state["environment"] == str(self._venv.resolve())
        return bool(runs_it) and not self.needs_unit

    @property
    def is_controllable(self) -> bool:
        return _as_root(["systemctl", "--version"]).ok

    def state(self) -> dict[str, Any]:
        properties = {}
        if self.is_installed and SYSTEMD_MARKER.is_dir():
            shown = _run(["systemctl", "show", UNIT, "--property=ActiveState,UnitFileState,StatusText"]).stdout
            properties = dict(re.findall(r"(?m)^(\w+)=(.*)", shown))
        active = properties.get("ActiveState", "absent")
        serving = _STATUS.fullmatch(properties.get("StatusText", "")) if active == "active" else None
        health = _health(serving["host"], serving["port"]) if serving else {}
        return {
            "state": health.get("status") or active,
            "has_other_model": bool(health.get("has_other_model")),
            "healthy": health.get("status") in ("ready", "reloading"),
            "enabled": properties.get("UnitFileState") == "enabled",
            "url": serving["url"] if serving else None,
            "environment": serving["environment"] if serving else None,
        }

    def require_control(self) -> None:
        require_systemd()
        unit_text(self._venv)  # refuses a path that no unit can hold
        if self._installed_text() and not self.is_installed:
            message = f"{UNIT_FOLDER / UNIT} serves another environment than {self._venv}."
            raise RefusalError("service-in-use", message, "Give that one as --venv, or remove the unit.")
        if not self.is_controllable:
            raise RefusalError(
                "root-unavailable",
                "The service needs root on the device, and sudo does not allow it without a password.",
                "Let this user run `install` and `systemctl` through sudo with NOPASSWD, as docs/deploying.md shows.",
            )

    def installing_commands(self, draft: Path) -> list[list[str]]:
        """What root must run to install the unit in the file `draft`, and to start it now and at each boot."""
        copying = [["install", "-m", "644", str(draft), str(UNIT_FOLDER / UNIT)]] if self.needs_unit else []
        return [*copying, ["systemctl", "daemon-reload"], ["systemctl", "enable", UNIT], ["systemctl", "restart", UNIT]]

    def install(self, scratch: Path, seconds: int) -> str | None:
        """Install the unit and start it anew. Returns why it is not healthy, or None if it is."""
        (scratch / UNIT).write_text(unit_text(self._venv), encoding="utf-8")
        try:
            for command in self.installing_commands(scratch / UNIT)[:-1]:
                done = _as_root(command)
                if not done.ok:
                    return f"`{' '.join(command)}` failed.\n{done.complaint}"
        finally:
            (scratch / UNIT).unlink()
        return self.restart(seconds)

    def restart(self, seconds: int) -> str | None:
        """Returns why it is not healthy, or None if it is. systemctl waits until the model is loaded."""
        deadline = time.monotonic() + seconds
        _as_root(["systemctl", "reset-failed", UNIT])  # else systemd refuses a unit that has just failed too often
        done = _as_root(["systemctl", "restart", UNIT], seconds)
        while done.ok and time.monotonic() < deadline:
            state = self.state()
            if state["healthy"]:
                return None
            if state["state"] not in ("active", "loading"):
                break
            time.sleep(0.2)
        journal = _run(["journalctl", "--unit", UNIT, "--lines=8", "--output=cat", "--no-pager", "--quiet"])
        lines = ["" if done.ok else done.complaint, journal.stdout if journal.ok else ""]
        return "\n".join(filter(None, map(str.strip, lines))) or "It does not answer /health."

    def disable(self) -> None:
        _as_root(["systemctl", "disable", "--now", UNIT], 120)

    def _installed_text(self) -> str:
        path = UNIT_FOLDER / UNIT
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _directives(unit: str) -> list[str]:
    return [line for line in unit.splitlines() if not line.startswith("#")]


def _command(venv: Path) -> str:
    argv = [str(venv / "bin/python"), "-m", "edgebuild_runtime.server"]
    if re.search(r"""['"\\]""", argv[0]):  # systemd takes these in an argument, but not in the program's path
        argv = ["/bin/sh", "-c", 'exec "$0" "$@"', *argv]
    argv[0] = ":" + argv[0]  # keeps systemd from expanding variables
    return " ".join(map(_quoted, argv))


def _quoted(word: str) -> str:
    """One word of a unit file, as systemd.syntax(7) has it. A percent sign would begin a specifier."""
    if not word.isprintable():
        message = f"A unit file cannot hold {word!r}, as it has a control character or is not UTF-8."
        raise RefusalError("service-path", message, "Give --venv a plainer path.")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _health(host: str, port: str) -> dict[str, Any]:
    connection = http.client.HTTPConnection(f"{_ANY_ADDRESS.get(host, host)}:{port}", timeout=_QUESTION_SECONDS)
    try:
        connection.request("GET", "/health")
        return dict(json.load(connection.getresponse()))
    except (OSError, http.client.HTTPException, ValueError, TypeError):
        return {}
    finally:
        connection.close()


def _as_root(command: list[str], seconds: int = 60) -> process.Result:
    return _run(command if os.geteuid() == 0 else ["sudo", "--non-interactive", *command], seconds)


def _run(command: list[str], seconds: int = _QUESTION_SECONDS) -> process.Result:
    """A command that is missing has failed like any other. It keeps the terminal, for which sudo knows a password."""
    try:
        return process.run(command, timeout=seconds, interactive=True)
    except InputError as cause:
        return process.Result(1, "", str(cause))
