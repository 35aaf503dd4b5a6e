"""`setup`: from a flashed device to an answering model."""

import shutil
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgebuild import events
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import Flags
from edgebuild.options import SetupOptions

if TYPE_CHECKING:
    from edgebuild.workflow.setup import Ready


@dataclass(frozen=True, kw_only=True)
class SetupFlags(SetupOptions, Flags):
    pass


@command
def setup(flags: SetupFlags) -> Outcome:
    """Take this machine to an answering model: system packages, an environment, ORT, genai and the model."""
    from edgebuild.cli.devices import main_packages
    from edgebuild.system.process import command_line
    from edgebuild.workflow import setup as workflow

    ready = workflow.setup(flags, flags.cache)
    run = _run_command(ready)
    events.publish("setup", {"venv": ready.venv, "packages": ready.packages, "changed": ready.changed, "run": run})
    rows = [
        ("installed" if ready.changed else "kept", f"{main_packages(ready.packages)} in {ready.venv}"),
        ("proven", f"on {ready.proof.provider.upper()}: {ready.proof.text}"),
        ("speed", ready.proof.figures),
        ("your scripts", command_line([".", ready.venv / "bin/activate"])),
        ("try", command_line(run)),
    ]
    return Outcome(rows=rows)


def _run_command(ready: "Ready") -> list[str]:
    # After bootstrap.sh, edgebuild is not on PATH.
    program = ["edgebuild"] if shutil.which("edgebuild") else [sys.executable, "-m", "edgebuild"]
    picture = ["--image", str(ready.picture)] if ready.picture else []
    prompt = "What is in this picture?" if ready.picture else "What is the capital of France?"
    return [*program, "run", "--python", str(ready.venv), "--model", str(ready.model), *picture, "--prompt", prompt]
