"""Writing wheels: edgebuild's own, and copies with some members changed. The same content gives the same bytes."""

import csv
import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.files import record_hash, replacing
from edgebuild.targets.binary.wheel import Wheel, open_wheel, read_wheel

_CHUNK_BYTES = 2**20
_SIGNATURES_AND_RECORD = ("RECORD", "RECORD.jws", "RECORD.p7s")

_Member = tuple[zipfile.ZipInfo, IO[bytes]]


def pack_wheel(
    name: str,
    version: str,
    files: Mapping[str, str],
    cache: Cache,
    *,
    metadata: Sequence[str] = (),
    scripts: Mapping[str, str] | None = None,
) -> Wheel:
    """`files` has the text for each path, `metadata` more lines of METADATA, and `scripts` each one's entry point."""
    info = f"{name}-{version}.dist-info"
    members = dict(files)
    members[f"{info}/METADATA"] = _lines(["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata])
    members[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nGenerator: edgebuild\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    if scripts:
        entries = [f"{script} = {function}" for script, function in scripts.items()]
        members[f"{info}/entry_points.txt"] = _lines(["[console_scripts]", *entries])
    path = cache.entry("wheels", f"own-{fingerprint(members)}") / f"{name}-{version}-py3-none-any.whl"
    contents = [(zipfile.ZipInfo(member), io.BytesIO(text.encode())) for member, text in members.items()]
    with replacing(path) as draft:
        _write(draft, contents, zipfile.ZipInfo(f"{info}/RECORD"))
    return read_wheel(path)


def repack(wheel: Wheel, path: Path, contents: Mapping[str, IO[bytes]], rename: Callable[[str], str] = str) -> None:
    """`contents` replaces members, by their old names, or adds them."""
    outdated = [f"{wheel.dist_info}/{name}" for name in _SIGNATURES_AND_RECORD]

    def members(source: zipfile.ZipFile) -> Iterator[_Member]:
        for member in source.infolist():
            if not member.is_dir() and member.filename not in outdated:
                with source.open(member) as content:
                    yield _like(member, rename(member.filename)), contents.get(member.filename, content)
        for name in sorted(contents.keys() - set(wheel.members)):
            added = zipfile.ZipInfo(rename(name))
            added.external_attr = 0o100644 << 16
            yield added, contents[name]

    with open_wheel(wheel.path) as source:
        record = _like(source.getinfo(f"{wheel.dist_info}/METADATA"), rename(f"{wheel.dist_info}/RECORD"))
        _write(path, members(source), record)


def _like(member: zipfile.ZipInfo, name: str) -> zipfile.ZipInfo:
    copy = zipfile.ZipInfo(name, member.date_time)
    copy.compress_type = member.compress_type
    copy.external_attr = member.external_attr
    copy.file_size = member.file_size  # tells zipfile whether the member needs 64-bit sizes
    return copy


def _write(path: Path, members: Iterable[_Member], record: zipfile.ZipInfo) -> None:
    listing = io.StringIO()
    rows = csv.writer(listing, lineterminator="\n")
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members:
            digest = hashlib.sha256()
            with archive.open(member, "w") as written:
                while chunk := content.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    written.write(chunk)
            rows.writerow([member.filename, record_hash(digest.hexdigest()), member.file_size])
        rows.writerow([record.filename, "", ""])
        archive.writestr(record, listing.getvalue())


def _lines(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
