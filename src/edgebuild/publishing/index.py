"""Adding files to one index. A file is whole before the catalogue lists it, and is listed before a page links to it."""

import contextlib
import dataclasses
import datetime
import fcntl
import hashlib
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from edgebuild import events
from edgebuild.binary.wheel import Wheel, open_wheel, read_wheel
from edgebuild.builder.record import Record
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import note
from edgebuild.publishing.catalogue import CATALOGUE, Catalogue, Entry, load_catalogue
from edgebuild.publishing.relabel import write_with_version
from edgebuild.system import documents
from edgebuild.system.files import flush_to_disk, replacing, sha256_of, write_atomically

_LOCK = ".edgebuild-lock"


@dataclasses.dataclass(frozen=True)
class Upload:
    wheel: Wheel
    sha256: str
    label: str | None = None  # None leaves the wheel as it is
    record: Record | None = None
    is_dependency: bool = False


@contextlib.contextmanager
def locked(top: Path) -> Iterator[None]:
    """One publisher at a time. The lock's file also marks the folder as one that `publish` keeps."""
    if top.is_file():
        raise InputError("output-in-use", f"{top} is a file, and an index is a folder.", "Give --output a folder.")
    if (top / "index.html").exists() and not (top / _LOCK).exists() and not any(top.glob(f"*/{CATALOGUE}")):
        message = f"{top} has an index.html that `publish` did not write."
        raise InputError("output-in-use", message, "Give --output another folder, such as one inside it.")
    top.mkdir(parents=True, exist_ok=True)
    with (top / _LOCK).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Index:
    """Use it inside `locked`. Nothing that is added shows until `save`."""

    def __init__(self, folder: Path, title: str, python: str) -> None:
        self.folder = folder
        self.python = python
        self.catalogue = Catalogue(title=title)
        if (folder / CATALOGUE).exists():
            self.catalogue = load_catalogue(folder / CATALOGUE)
        elif any(folder.rglob("index.html")):
            message = f"{folder} has pages but no {CATALOGUE}, so new pages would lose what the old ones list."
            raise InputError("output-in-use", message, "Put that file back, or give another --output.")

    def path(self, entry: Entry) -> Path:
        return self.folder / entry.name / entry.filename

    def find(self, upload: Upload) -> Entry | None:
        """The entry of this very wheel, with a label or without."""
        for entry in self.catalogue.entries:
            if upload.sha256 in (entry.source_sha256, entry.sha256):
                return entry
        return None

    def add(self, upload: Upload) -> Entry:
        wheel = self._store(upload)
        with open_wheel(wheel.path) as archive:
            metadata = archive.read(f"{wheel.dist_info}/METADATA")
        write_atomically(wheel.path.with_name(f"{wheel.path.name}.metadata"), metadata)
        record = upload.record
        entry = Entry(
            name=wheel.name,
            version=wheel.version,
            filename=wheel.path.name,
            size=wheel.path.stat().st_size,
            sha256=sha256_of(wheel.path),
            source_sha256=upload.sha256,
            metadata_sha256=hashlib.sha256(metadata).hexdigest(),
            requires_python=wheel.requires_python,
            python=self.python,
            date=datetime.datetime.now(datetime.timezone.utc).date().isoformat(),
            is_dependency=upload.is_dependency,
            has_record=record is not None,
            tested=record.tested if record else "",
            left_out=record.spec.left_out if record else (),
        )
        if record:
            published = structs.replace(record, wheel=entry.filename, sha256=entry.sha256)
            documents.save(wheel.path.with_name(entry.record_name), published)
        flush_to_disk(wheel.path.parent)
        self.catalogue.entries.append(entry)
        return entry

    def save(self) -> None:
        write_atomically(self.folder / CATALOGUE, documents.to_json(self.catalogue))
        flush_to_disk(self.folder)

    def _store(self, upload: Upload) -> Wheel:
        """No page has ever linked to a file that the catalogue lacks, so what a killed run left is written anew."""
        wheel = upload.wheel
        version = self._free_version(upload)
        path = self.folder / wheel.name / dataclasses.replace(wheel, version=version).filename
        with events.step(f"Publishing {path.name}"), replacing(path) as draft:
            if version == wheel.version:
                shutil.copyfile(wheel.path, draft)
            else:
                write_with_version(wheel, version, draft)
        return read_wheel(path)

    def _free_version(self, upload: Upload) -> str:
        """Another build of a published version gets a number after its label, which installers take for newer."""
        wheel = upload.wheel
        if upload.label is None and self.catalogue.entry(wheel.filename):
            raise RefusalError(
                "already-published",
                f"The index has another {wheel.filename}, and a published file is never replaced.",
                "Build the wheel with a higher version.",
            )
        if upload.label is None:
            return wheel.version
        first = wheel.version if "+" in wheel.version else f"{wheel.version}+{upload.label}"
        for version in itertools.chain([first], (f"{first}.{number}" for number in itertools.count(2))):
            if not self.catalogue.entry(dataclasses.replace(wheel, version=version).filename):
                break
        if version != first:
            message = f"The index has another build of {wheel.name} {first}, so this one is {version}."
            events.report(note("published-again", message))
        return version
