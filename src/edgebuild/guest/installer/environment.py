"""A new virtual environment with wheels in it. A flashed device may have no pip."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Dict, List, Set

from edgebuild.guest.installer.fitness import own_python
from edgebuild.guest.installer.report import InputError, InstallError

RELEASE_HOOK = "edgebuild-release.pth"
# A program keeps importing from the release that it started in, wherever the link is turned meanwhile.
# Its lock keeps that release from being removed until it ends. The folder above is what `edgebuild install` locks.
_STAY_IN_RELEASE = (
    "import os, sys; sys.path[:] = [os.path.realpath(p) if p.startswith(sys.prefix + '/') else p for p in sys.path]\n"
    "import fcntl, os, sys; fcntl.flock(os.open(sys.prefix + '/lib', os.O_RDONLY), fcntl.LOCK_SH)\n"
)
# Both a shell script and Python, since the kernel cannot take an interpreter with a space in its path.
_SHEBANG = b"""#!/bin/sh\n'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"\n' '''\n"""


def create_environment(environment: Path, wheels: Dict[str, Path], *, system_packages: bool) -> None:
    """`wheels` has the file for each name. Of two wheels with the same file, the later one wins."""
    site = environment / "lib" / f"python{own_python()}" / "site-packages"
    site.mkdir(parents=True)
    (site / RELEASE_HOOK).write_text(_STAY_IN_RELEASE)  # first, since it also marks the folder as the installer's
    _run_venv(environment, ["--system-site-packages"] if system_packages else [])
    folders = {"purelib": str(site), "platlib": str(site), "scripts": f"{environment}/bin", "data": str(environment)}
    staging = environment / ".staging"
    written: Set[Path] = set()
    for name, wheel in wheels.items():
        staging.mkdir()
        for place, staged in _stage(name, wheel, folders, staging).items():
            if place not in written and os.path.lexists(place):
                raise _invalid(name, f"It would replace the environment's own {place.name}.")
            place.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(place)
            written.add(place)
        shutil.rmtree(staging)


def sees_system_packages(environment: Path) -> bool:
    """JetPack installs OpenCV and TensorRT for the system's Python, so many applications need this."""
    path = environment / "pyvenv.cfg"
    settings = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    return bool(re.search(r"(?im)^\s*include-system-site-packages\s*=\s*true\s*$", settings))


def _run_venv(environment: Path, flags: List[str]) -> None:
    # Not through the environment that is active, which may be the release that this one replaces.
    python = str(Path(sys.executable).resolve())
    command = [python, "-I", "-m", "venv", "--without-pip", *flags, str(environment)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    if done.returncode:
        fix = "Check the free disk, and that it can hold symbolic links."
        if "No module named" in done.stderr:
            fix = f"Install python{own_python()}-venv."
        message = f"{python} could not make a virtual environment in {environment}.\n{done.stderr or done.stdout}"
        raise InstallError("venv-failed", message, fix)


def _stage(name: str, wheel: Path, folders: Dict[str, str], staging: Path) -> Dict[Path, Path]:
    # PyPA's installer does not import on JetPack 4's Python 3.6, which must get far enough to be described or refused.
    from edgebuild.guest.installer.unpack import stage_wheel

    try:
        with zipfile.ZipFile(wheel) as archive:
            return stage_wheel(archive, folders, _SHEBANG, staging)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as cause:
        raise _invalid(name, str(cause)) from cause


def _invalid(name: str, reason: str) -> InputError:
    return InputError("wheel-invalid", f"{name} cannot be installed.\n{reason}", "Download or build it again.")
