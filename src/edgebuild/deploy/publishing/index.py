"""Adding wheels to one index."""

import dataclasses
import datetime
import hashlib
import io
import itertools
import re
import shutil
from pathlib import Path

from packaging.utils import parse_wheel_filename

from edgebuild.core import documents, events
from edgebuild.core.errors import RefusalError
from edgebuild.core.files import sha256_of
from edgebuild.core.findings import note
from edgebuild.deploy.publishing.catalogue import Catalogue, Current, ListedWheel
from edgebuild.plan.facts.record import Record
from edgebuild.targets.binary.wheel import Wheel, open_wheel, read_wheel
from edgebuild.wheels.packing import repack
from edgebuild.wheels.resolver import Compatibility

_RECORD_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Upload:
    wheel: Wheel
    sha256: str
    label: str | None = None  # None leaves the wheel as it is
    record: Record | None = None
    is_dependency: bool = False


@dataclasses.dataclass(frozen=True)
class Index:
    folder: Path
    draft: Path  # where new files are, until they all move into `folder`
    catalogue: Catalogue
    target: Compatibility

    @property
    def python(self) -> str:
        return self.target.python

    @property
    def current(self) -> Current:
        return self.catalogue.current.get(self.python, Current())

    def for_python(self, python: str) -> "Index":
        return dataclasses.replace(self, target=dataclasses.replace(self.target, python=python))

    def offers(self, entry: ListedWheel) -> bool:
        """Whether its tags suit this Python, though it may have been published for another."""
        return entry.python == self.python or bool(self.target.preference(parse_wheel_filename(entry.filename)[3]))

    def path(self, entry: ListedWheel) -> Path:
        return self.folder / entry.name / entry.filename

    def is_new(self, entry: ListedWheel) -> bool:
        return (self.draft / entry.name / entry.filename).exists()

    def source(self, entry: ListedWheel) -> Path:
        """Where its file is now."""
        return (self.draft if self.is_new(entry) else self.folder) / entry.name / entry.filename

    def find(self, upload: Upload) -> ListedWheel | None:
        """The entry of this very wheel, with a label or without."""
        for entry in self.catalogue.entries:
            if upload.sha256 in (entry.source_sha256, entry.sha256):
                return entry
        same = self.catalogue.entry(upload.wheel.filename) if upload.label is None else None
        # A wheel of pure Python that is packed again differs in its dates.
        if same and self.source(same).is_file() and _files_of(self.source(same)) == _files_of(upload.wheel.path):
            return same
        return None

    def add(self, upload: Upload) -> ListedWheel:
        wheel = self.store(upload.wheel, self._free_version(upload))
        record = upload.record
        entry = ListedWheel(
            name=wheel.name,
            version=wheel.version,
            filename=wheel.path.name,
            size=wheel.path.stat().st_size,
            sha256=sha256_of(wheel.path),
            source_sha256=upload.sha256,
            metadata_sha256=sha256_of(Path(f"{wheel.path}.metadata")),
            requires_python=wheel.requires_python,
            python=self.python,
            date=datetime.datetime.now(datetime.timezone.utc).date().isoformat(),
            is_dependency=upload.is_dependency,
            has_record=record is not None,
            tested=record.tested if record else "",
            left_out=record.spec.left_out if record else (),
        )
        if record:
            wheel.path.with_name(entry.record_name).write_bytes(public_record(record, entry.filename, entry.sha256))
        self.catalogue.entries.append(entry)
        return entry

    def store(self, wheel: Wheel, version: str) -> Wheel:
        """Write it into the draft under this version, with its metadata beside it (PEP 658)."""
        path = self.draft / wheel.name / dataclasses.replace(wheel, version=version).filename
        path.parent.mkdir(parents=True, exist_ok=True)
        with events.step(f"Publishing {path.name}"):
            if version == wheel.version:
                shutil.copyfile(wheel.path, path)
            else:
                _write_with_version(wheel, version, path)
        stored = read_wheel(path)
        with open_wheel(path) as archive:
            Path(f"{path}.metadata").write_bytes(archive.read(f"{stored.dist_info}/METADATA"))
        return stored

    def _free_version(self, upload: Upload) -> str:
        """Another build of a published version gets a number after its label, which installers take for newer."""
        wheel = upload.wheel
        if upload.label is None:
            for entry in self.catalogue.entries:
                if _are_rivals(entry.filename, wheel.filename):
                    raise RefusalError(
                        "already-published",
                        f"The index has another {entry.filename}, and a published file is never replaced.",
                        f"Build the wheel with a higher version, and remove {wheel.path}.",
                    )
            return wheel.version
        first = wheel.version if "+" in wheel.version else f"{wheel.version}+{upload.label}"
        for version in itertools.chain([first], (f"{first}.{number}" for number in itertools.count(2))):
            if not self.catalogue.entry(dataclasses.replace(wheel, version=version).filename):
                break
        if version != first:
            message = f"The index has another build of {wheel.name} {first}, so this one is {version}."
            events.report(note("published-again", message))
        return version


def public_record(record: Record, wheel: str, sha256: str) -> bytes:
    """Each field is named here, so that a new one stays private. None holds a path, an address or a definition."""
    spec, toolchain = record.spec, record.spec.toolchain
    fields = {
        "format": _RECORD_FORMAT,
        "edgebuild": record.edgebuild,
        "wheel": wheel,
        "sha256": sha256,
        "spec": {
            "version": spec.version,
            "source": {"commit": spec.source.commit, "sha256": spec.source.sha256},
            "recipe": spec.recipe,
            "toolchain": {
                "arch": toolchain.arch,
                "python": toolchain.python,
                "glibc": toolchain.glibc,
                "gcc": {"version": toolchain.gcc.version},
                "toolkit": {"version": toolchain.toolkit.version} if toolchain.toolkit else None,
                "sms": toolchain.sms,
            },
            "onnxruntime": spec.onnxruntime,
            "left_out": spec.left_out,
        },
        "tools": {name: version for name, version in record.tools.items() if name in ("cmake", "ninja")},
        "tested": record.tested,
    }
    return documents.to_json(fields)


def _are_rivals(filename: str, other: str) -> bool:
    """Whether an installer could take either for the same version."""
    if filename.partition("-")[0].lower() != other.partition("-")[0].lower():
        return False
    (*release, tags), (*other_release, other_tags) = map(parse_wheel_filename, (filename, other))
    return release == other_release and not tags.isdisjoint(other_tags)


def _files_of(wheel: Path) -> dict[str, bytes]:
    with open_wheel(wheel) as archive:
        return {name: hashlib.sha256(archive.read(name)).digest() for name in archive.namelist()}


def _write_with_version(wheel: Wheel, version: str, path: Path) -> None:
    """Renaming is not enough: pip compares a file's name with its metadata. The same input gives the same bytes."""
    old_stem = wheel.dist_info.removesuffix(".dist-info")
    new_stem = f"{wheel.name.replace('-', '_')}-{version}"
    own_folder = re.compile(rf"^{re.escape(old_stem)}(?=\.(dist-info|data)/)")
    metadata = f"{wheel.dist_info}/METADATA"
    with open_wheel(wheel.path) as archive:
        text = re.sub(rb"(?im)^Version:[^\r\n]*", f"Version: {version}".encode(), archive.read(metadata), count=1)
    repack(wheel, path, {metadata: io.BytesIO(text)}, lambda name: own_folder.sub(new_stem, name))
