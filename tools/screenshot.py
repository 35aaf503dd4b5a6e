"""Write docs/terminal.svg, the README's picture, by running its commands in a terminal."""

import contextlib
import io
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

COMMANDS = ("plan --target orin-jp5.1.1 --ort 1.16.3", "demo --ort-headers conda")
WIDTH = 120

_CURSOR_CONTROLS = re.compile(r"\x1b\[\?25[lh]|\r")
_ERASE_LINE = "\x1b[2K"


def screen_of(command: str) -> Text:
    """What stays on the screen: a progress bar is erased when its step ends."""
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm-256color", "COLUMNS": str(WIDTH)}
    argv = [sys.executable, "-m", "edgebuild", *command.split()]
    shown = b""
    with subprocess.Popen(argv, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 2**16):
                shown += chunk
    lines = []
    for written in _CURSOR_CONTROLS.sub("", shown.decode()).split("\n"):
        line = written.rpartition(_ERASE_LINE)[2]
        if line and "━" not in line:
            lines.append(line)
    return Text.from_ansi("\n".join(lines))


def main() -> None:
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    for command in COMMANDS:
        console.print(Text(f"$ edgebuild {command}", "bold"), screen_of(command), "", sep="\n")
    picture = re.sub(r"@font-face \{.*?\}\s*", "", console.export_svg(title="edgebuild"), flags=re.DOTALL)
    (Path(__file__).parents[1] / "docs/terminal.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
