"""The Python that edgebuild builds for, which is seldom the one that runs edgebuild."""

import os
import shutil
import sys
from pathlib import Path

import msgspec

from edgebuild.errors import InputError
from edgebuild.system import process
from edgebuild.system.resources import guest_script

BOOTSTRAP_MARKER = ".edgebuild-bootstrap"


class Scheme(msgspec.Struct, frozen=True):
    """Where the parts of a wheel go."""

    purelib: str
    platlib: str
    scripts: str
    data: str


class Interpreter(msgspec.Struct, frozen=True):
    """`executable` is something this machine can start: for a foreign root, a script that runs qemu."""

    executable: str
    full_version: str
    arch: str
    prefix: str
    in_venv: bool
    externally_managed: bool
    include: str
    path: tuple[str, ...]
    scheme: Scheme
    user_scheme: Scheme | None

    @property
    def version(self) -> str:
        return ".".join(self.full_version.split(".")[:2])

    @property
    def has_headers(self) -> bool:
        return Path(self.include, "Python.h").exists()


def find_interpreter(python: str | None = None) -> Interpreter:
    """Describe `--python`: a path, a name on PATH, or an environment's folder. By default, the user's own."""
    name = str(Path(python).expanduser()) if python and python.startswith("~") else python or _default_python()
    program = shutil.which(Path(name, "bin", "python") if Path(name).is_dir() else name)
    if not program:
        raise InputError("python-missing", f"There is no Python at {name}.", "Give --python the path of one.")
    result = process.run([Path(program).absolute(), guest_script("describe_python.py")], timeout=120)
    try:
        # Only the last line is ours: a sitecustomize may print too.
        return msgspec.json.decode(result.stdout.rstrip().rpartition("\n")[2], type=Interpreter)
    except msgspec.DecodeError as cause:
        raise InputError(
            "python-unusable",
            f"{program} does not run as Python 3.\n{result.complaint}",
            "Give --python a working CPython 3.8 or newer.",
        ) from cause


def _default_python() -> str:
    """The active venv or conda environment, else PATH's python3; never the one that bootstrap.sh made for edgebuild."""
    prefixes = [Path(value) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (value := os.environ.get(name))]
    folders = [*(prefix / "bin" for prefix in prefixes), *map(Path, os.get_exec_path())]
    usable = os.pathsep.join(str(folder) for folder in folders if not (folder.parent / BOOTSTRAP_MARKER).exists())
    return shutil.which("python3", path=usable) or sys.executable
