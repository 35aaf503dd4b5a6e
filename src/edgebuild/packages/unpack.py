"""A wheel's files, laid out as they will be installed, but still beside the environment."""

from pathlib import Path

import installer
import msgspec
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.records import InvalidRecordEntry
from installer.sources import WheelFile

from edgebuild.binary.wheel import Wheel, open_wheel
from edgebuild.errors import InputError
from edgebuild.targets.interpreter import Scheme


def unpack(wheel: Wheel, scheme: Scheme, python: str, staging: Path) -> dict[Path, Path]:
    """Maps each file's final place to its place under `staging`."""
    folders = msgspec.structs.asdict(scheme) | {"headers": str(Path(scheme.data, "include", wheel.name))}
    destination = SchemeDictionaryDestination(folders, python, "posix", destdir=str(staging))
    with open_wheel(wheel.path) as archive:
        archive.filename = wheel.filename  # installer reads the name, and people rename wheels
        try:
            installer.install(WheelFile(archive), destination, {"INSTALLER": b"edgebuild\n"})
        except (InstallerError, InvalidRecordEntry, AssertionError, KeyError, ValueError, FileExistsError) as cause:
            raise InputError(
                "wheel-invalid", f"{wheel.path} cannot be installed.\n{cause}", "Download or build it again."
            ) from cause
    return {Path("/", path.relative_to(staging)): path for path in staging.rglob("*") if path.is_file()}
