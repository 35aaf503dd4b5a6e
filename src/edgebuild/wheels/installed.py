"""The files of an installed distribution, as its RECORD lists them."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path

from edgebuild.core.files import record_hash, sha256_of
from edgebuild.targets.binary.wheel import Wheel, open_wheel
from edgebuild.targets.distributions import Distribution

# The hashes that distributions list for each file. Those of one namespace may list the same file.
Claims = dict[Path, set[str]]


def read_record(record: Path, site: Path) -> dict[Path, str]:
    """Each file with its hash, which may be empty. A RECORD that cannot be read lists nothing."""
    if not os.access(record, os.R_OK):
        return {}
    hashes = _parse_record(record.read_text(encoding="utf-8", errors="surrogateescape"))
    return {path_in(site, name): digest for name, digest in hashes.items()}


def files_of(distribution: Distribution) -> dict[Path, str]:
    return read_record(distribution.info / "RECORD", distribution.location)


def claims_of(distributions: Iterable[Distribution]) -> Claims:
    claims: Claims = {}
    for distribution in distributions:
        for path, digest in files_of(distribution).items():
            claims.setdefault(path, set()).add(digest)
    return claims


def is_whole(distribution: Distribution) -> bool:
    files = [path for path in files_of(distribution) if not is_bytecode(path)]
    return bool(files) and all(map(os.path.lexists, files))


def is_edgebuilds(distribution: Distribution) -> bool:
    installer = distribution.info / "INSTALLER"
    return os.access(installer, os.R_OK) and installer.read_bytes().strip() == b"edgebuild"


def holds(distribution: Distribution, wheel: Wheel) -> bool:
    """Whether each of the wheel's files is installed, unchanged."""
    record = f"{wheel.dist_info}/RECORD"
    if distribution.name != wheel.name or distribution.version != wheel.version or record not in wheel.members:
        return False
    with open_wheel(wheel.path) as archive:
        hashes = _parse_record(archive.read(record).decode(errors="replace"))
    for member, digest in hashes.items():
        name = _name_in_site(member)
        if name and digest and digest_of(distribution.location / name) != digest:
            return False
    return any(hashes.values())


def digest_of(path: Path) -> str | None:
    """A file's hash as a RECORD spells it."""
    return record_hash(sha256_of(path)) if path.is_file() else None


def path_in(site: Path, name: str) -> Path:
    """A name may lead out of site-packages with "..", as those of scripts do."""
    return Path(os.path.normpath(site / name))


def is_info(path: Path) -> bool:
    return path.suffix == ".dist-info"


def is_bytecode(path: Path) -> bool:
    return path.parent.name == "__pycache__"


def bytecode_of(paths: Iterable[Path]) -> list[Path]:
    """What Python has compiled from any of these files."""
    sources = set(paths)
    compiled = []
    for folder in sorted({path.parent for path in sources}):
        compiled += [path for path in folder.glob("__pycache__/*.pyc") if source_of(path) in sources]
    return compiled


def source_of(bytecode: Path) -> Path:
    return bytecode.parent.with_name(bytecode.name.partition(".")[0] + ".py")


def _parse_record(text: str) -> dict[str, str]:
    return {row[0]: "".join(row[1:2]) for row in csv.reader(text.splitlines()) if row}


def _name_in_site(member: str) -> str | None:
    """None for scripts and data, which installers rewrite or move."""
    top, _, rest = member.partition("/")
    if not top.endswith(".data"):
        return member
    scheme, _, name = rest.partition("/")
    return name if scheme in ("purelib", "platlib") else None
