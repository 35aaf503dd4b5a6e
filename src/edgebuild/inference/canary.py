"""Running the canary in the target's Python, and checking its sums."""

import json
from pathlib import Path

from edgebuild import events
from edgebuild.diagnose.log import known_causes
from edgebuild.errors import SmokeError
from edgebuild.findings import error
from edgebuild.model.exports import Provider
from edgebuild.system import process
from edgebuild.system.resources import guest_script
from edgebuild.targets.interpreter import Interpreter

_VALUES = [-3.0, 0.5, 2.0, 7.0]  # exact in float32, as their results are
_SECONDS = 300


def check_canary(
    interpreter: Interpreter,
    provider: Provider,
    *,
    folder: Path | None = None,
    library: Path | None = None,
    has_onnxruntime: bool = True,
) -> str:
    """Returns what was proven. By default the canary and ORT's `library` are the installed ones."""
    how = provider if has_onnxruntime or provider == "cuda" else "import"
    values = [] if how == "import" else _VALUES
    request = {"how": how, "values": values, "folder": folder and str(folder), "library": library and str(library)}
    with events.step(f"Running the canary on {provider.upper()}"):
        script = [interpreter.executable, str(guest_script("check_canary.py"))]
        result = process.run(script, stdin=json.dumps(request).encode(), timeout=_SECONDS)
        # The answer counts, not the exit status: ORT has been seen to crash at exit after a good run.
        expected = [value * value + value for value in values]
        if json.dumps(expected) not in result.stdout.splitlines():
            wrong = error(
                "canary-failed",
                f"The canary did not give {expected} on {provider.upper()}.\n{result.complaint}",
                "A real build would fail in the same way. `edgebuild doctor` describes the machine.",
            )
            raise SmokeError.of([*known_causes(result.stderr), wrong])
    return f"x * x + x of {values} is {expected}" if values else "it loads"
