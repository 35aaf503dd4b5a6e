"""A wheel's metadata and binaries, taken from inside it: people rename these files."""

import contextlib
import io
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from email.parser import BytesHeaderParser
from pathlib import Path, PurePosixPath
from typing import IO

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from edgebuild.core.cache import Cache
from edgebuild.core.errors import InputError
from edgebuild.core.files import human_size
from edgebuild.targets.binary.elf import MAGIC, Elf, parse_elf

UNPACKED_LIMIT = 16 * 2**30
MEMBER_LIMIT = 100_000
_METADATA_LIMIT = 4 * 2**20
_ENCRYPTED = 0x1
_IN_MEMORY_LIMIT = 32 * 2**20
_CHUNK = 2**18
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
_LINKER_SCRIPT = re.compile(rb"\s*(/\*|INPUT|GROUP)")
_TYPE_FIELD = slice(16, 18)
_LOADABLE_TYPES = (b"\2\0", b"\3\0", b"\0\2", b"\0\3")  # ET_EXEC and ET_DYN, in either byte order


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str  # normalised
    version: str
    tags: frozenset[Tag]
    requires: tuple[str, ...]
    requires_python: str
    dist_info: str
    members: tuple[str, ...]

    @property
    def is_compiled(self) -> bool:
        return any(tag.platform != "any" for tag in self.tags)

    @property
    def filename(self) -> str:
        """The name that installers expect for this content."""
        interpreters = {tag.interpreter for tag in self.tags}
        abis = {tag.abi for tag in self.tags}
        platforms = {tag.platform for tag in self.tags}
        tags = "-".join(".".join(sorted(part)) for part in (interpreters, abis, platforms))
        return f"{self.name.replace('-', '_')}-{self.version}-{tags}.whl"


@contextlib.contextmanager
def open_wheel(path: Path) -> Iterator[zipfile.ZipFile]:
    """The archive, once its member names and sizes are known to be safe. Damage met while reading is an InputError."""
    try:
        archive = zipfile.ZipFile(path)
    except OSError as cause:
        raise _invalid(path, cause.strerror or str(cause)) from cause
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as cause:
        raise _invalid(path, "It is not a zip archive, or it was cut short.") from cause
    with archive:
        _check_members(path, archive.infolist())
        try:
            yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as cause:
            raise _invalid(path, f"It is damaged: {cause}") from cause


def read_wheel(path: Path) -> Wheel:
    with open_wheel(path) as archive:
        members = tuple(name for name in archive.namelist() if not name.endswith("/"))
        top_folders = {member.partition("/")[0] for member in members if "/" in member}
        folders = [folder for folder in top_folders if folder.endswith(".dist-info")]
        if len(folders) != 1:
            raise _invalid(path, f"It has {len(folders)} .dist-info folders instead of one.")
        [dist_info] = folders
        metadata = _headers(path, archive, f"{dist_info}/METADATA")
        tag_lines = _headers(path, archive, f"{dist_info}/WHEEL").get_all("Tag", [])
    tags: set[Tag] = set()
    try:
        name = canonicalize_name(str(metadata["Name"] or ""), validate=True)
        version = str(Version(str(metadata["Version"])))
        for line in tag_lines:
            tags |= parse_tag(str(line).strip())
    except ValueError as cause:
        raise _invalid(path, f"Its metadata is wrong: {cause}") from cause
    if not tags:
        raise _invalid(path, "Its WHEEL file has no Tag.")
    return Wheel(
        path=path,
        name=name,
        version=version,
        tags=frozenset(tags),
        requires=tuple(map(str, metadata.get_all("Requires-Dist", []))),
        requires_python=str(metadata["Requires-Python"] or ""),
        dist_info=dist_info,
        members=members,
    )


def unix_mode(member: zipfile.ZipInfo) -> int:
    return member.external_attr >> 16


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MEMBER_LIMIT or sum(member.file_size for member in members) > UNPACKED_LIMIT:
        raise _invalid(path, f"It holds more than {MEMBER_LIMIT} files or {human_size(UNPACKED_LIMIT)}.")
    size = path.stat().st_size
    for member in members:
        name = PurePosixPath(member.filename)
        if name.is_absolute() or ".." in name.parts or stat.S_ISLNK(unix_mode(member)):
            raise _invalid(path, f"Its member {member.filename} leads out of its folder.")
        if member.flag_bits & _ENCRYPTED:
            raise _invalid(path, f"Its member {member.filename} is encrypted.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _invalid(path, f"Its member {member.filename} is neither stored nor deflated.")
        if not 0 <= member.header_offset < size:
            raise _invalid(path, f"Its member {member.filename} lies outside the file.")


def _headers(path: Path, archive: zipfile.ZipFile, member: str) -> Message:
    if member not in archive.namelist() or archive.getinfo(member).file_size > _METADATA_LIMIT:
        raise _invalid(path, f"Its {member} is missing or larger than {human_size(_METADATA_LIMIT)}.")
    return BytesHeaderParser().parsebytes(archive.read(member))


def _invalid(path: Path, why: str) -> InputError:
    return InputError("wheel-invalid", f"{path} is not a usable wheel.\n{why}", "Check the path, or download it again.")


def read_binaries(path: Path) -> dict[str, Elf]:
    """By member name. Every member is read to its end, so that the archive's checksums are all verified."""
    binaries = {}
    with open_wheel(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as source:
                head = source.read(32)
                if not _is_binary(member, head):
                    while source.read(_CHUNK):
                        pass
                    continue
                with _scratch(member.file_size) as copy:
                    copy.write(head)
                    shutil.copyfileobj(source, copy, _CHUNK)
                    binaries[member.filename] = parse_elf(copy, f"{member.filename} in {path}")
    return {name: elf for name, elf in binaries.items() if elf.arch != "cuda"}


def _is_binary(member: zipfile.ZipInfo, head: bytes) -> bool:
    if _LIBRARY_NAME.search(member.filename):
        return not _LINKER_SCRIPT.match(head)
    is_executable = bool(unix_mode(member) & 0o111)
    return is_executable and head.startswith(MAGIC) and head[_TYPE_FIELD] in _LOADABLE_TYPES


def _scratch(size: int) -> IO[bytes]:
    """Seeking in a zip member inflates it again, so it is copied. Not to /tmp, which can be small or in memory."""
    if size <= _IN_MEMORY_LIMIT:
        return io.BytesIO()
    try:
        return tempfile.TemporaryFile(dir=Cache.default().folder("scratch"))
    except OSError:  # a read-only home, as in some containers
        return tempfile.TemporaryFile()
