"""`stage`: only the ORT home."""

from dataclasses import dataclass
from pathlib import Path

from edgebuild import api
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import PythonFlags, flag


@dataclass(frozen=True, kw_only=True)
class StageFlags(PythonFlags):
    ort: str | None = flag("ONNX Runtime as a wheel, tarball or folder. Default: the installed one.", None)
    ort_headers: str | None = flag("Its headers: a folder, github or conda.", None)
    output: Path = flag("The folder to make. Default: ort.", Path("ort"))
    force: bool = flag("Take headers that do not match the library.", False)


@command
def stage(flags: StageFlags) -> Outcome:
    """Make an ORT home: ONNX Runtime's libraries in lib, and the matching headers in include."""
    runtime = api.stage(
        flags.output,
        python=flags.python,
        ort=flags.ort,
        ort_headers=flags.ort_headers,
        force=flags.force,
        cache=flags.cache,
    )
    return Outcome(text=f"{flags.output.absolute()} holds {runtime.name} {runtime.version}.")
