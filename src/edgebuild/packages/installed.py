"""The distributions in a folder, file by file."""

import csv
import importlib.metadata
import os
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from edgebuild.binary.wheel import Wheel, open_wheel, record_hash
from edgebuild.errors import InstallError
from edgebuild.packages.journal import bytecode_of
from edgebuild.system.files import sha256_of


@dataclass(frozen=True)
class Installed:
    name: str
    version: str
    info: Path  # its .dist-info or .egg-info

    def files(self) -> list[Path]:
        """Those of its files that exist, with their bytecode."""
        record = self.info / "RECORD"
        if not record.is_file():
            raise InstallError(
                "not-removable",
                f"{self.name} {self.version} in {self.info.parent} has no list of its files, so it cannot be replaced.",
                "Remove it with the tool that installed it, or use a new virtual environment.",
            )
        rows = csv.reader(record.read_text(encoding="utf-8", errors="surrogateescape").splitlines())
        listed = [Path(os.path.normpath(self.info.parent / row[0])) for row in rows if row]
        every = [*listed, *self.info.rglob("*"), *(bytecode for path in listed for bytecode in bytecode_of(path))]
        return [path for path in every if path.is_symlink() or path.is_file()]

    def holds(self, wheel: Wheel) -> bool:
        """Whether each of the wheel's files is here, unchanged."""
        if (self.name, self.version) != (wheel.name, wheel.version) or f"{wheel.dist_info}/RECORD" not in wheel.members:
            return False
        with open_wheel(wheel.path) as archive:
            rows = csv.reader(archive.read(f"{wheel.dist_info}/RECORD").decode(errors="replace").splitlines())
        hashed = [(_place(row[0]), row[1]) for row in rows if len(row) > 1 and row[1]]
        return bool(hashed) and all(_digest(self.info.parent / name) == digest for name, digest in hashed if name)


def installed_in(folder: Path) -> list[Installed]:
    found = []
    for info in sorted(folder.glob("*.*-info")):
        # The folder's name saves reading every METADATA; only an .egg-info's can lack the version.
        name, _, version = info.stem.partition("-")
        version = version.partition("-")[0] or importlib.metadata.Distribution.at(info).version or "0"
        found.append(Installed(canonicalize_name(name), version, info))
    return found


def _place(member: str) -> str:
    """Where a member lands below site-packages; nothing for scripts and data, which installers rewrite or move."""
    top, _, rest = member.partition("/")
    if not top.endswith(".data"):
        return member
    scheme, _, name = rest.partition("/")
    return name if scheme in ("purelib", "platlib") else ""


def _digest(path: Path) -> str | None:
    return record_hash(sha256_of(path)) if path.is_file() else None
