"""A wheel under another version. Renaming the file is not enough: pip compares its name with its metadata."""

import csv
import hashlib
import io
import re
import zipfile
from pathlib import Path
from typing import IO

from edgebuild.binary.wheel import Wheel, open_wheel, record_hash

_CHUNK_BYTES = 2**20
_SIGNATURES_AND_RECORD = ("RECORD", "RECORD.jws", "RECORD.p7s")


def write_with_version(wheel: Wheel, version: str, path: Path) -> None:
    """The same wheel and version always give the same bytes."""
    old_stem = wheel.dist_info.removesuffix(".dist-info")
    new_stem = f"{wheel.name.replace('-', '_')}-{version}"
    own_folder = re.compile(rf"^{re.escape(old_stem)}(?=\.(dist-info|data)/)")
    outdated = [f"{wheel.dist_info}/{name}" for name in _SIGNATURES_AND_RECORD]
    rows = []
    with open_wheel(wheel.path) as source, zipfile.ZipFile(path, "w") as archive:
        for member in source.infolist():
            if member.is_dir() or member.filename in outdated:
                continue
            copy = _like(member, own_folder.sub(new_stem, member.filename))
            with source.open(member) as content:
                if member.filename == f"{wheel.dist_info}/METADATA":
                    text = re.sub(rb"(?im)^Version:[^\r\n]*", f"Version: {version}".encode(), content.read(), count=1)
                    rows.append(_write(archive, copy, io.BytesIO(text)))
                else:
                    rows.append(_write(archive, copy, content))
        record_name = f"{new_stem}.dist-info/RECORD"
        record = io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*rows, (record_name, "", "")])
        archive.writestr(_like(source.getinfo(f"{wheel.dist_info}/METADATA"), record_name), record.getvalue())


def _like(member: zipfile.ZipInfo, name: str) -> zipfile.ZipInfo:
    copy = zipfile.ZipInfo(name, member.date_time)
    copy.compress_type = member.compress_type
    copy.external_attr = member.external_attr
    copy.file_size = member.file_size  # tells zipfile whether the member needs 64-bit sizes
    return copy


def _write(archive: zipfile.ZipFile, member: zipfile.ZipInfo, content: IO[bytes]) -> tuple[str, str, int]:
    """Returns the member's row of RECORD."""
    digest = hashlib.sha256()
    with archive.open(member, "w") as written:
        while chunk := content.read(_CHUNK_BYTES):
            digest.update(chunk)
            written.write(chunk)
    return member.filename, record_hash(digest.hexdigest()), member.file_size
