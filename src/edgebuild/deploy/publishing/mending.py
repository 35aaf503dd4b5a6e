"""Holding an index's files to the hashes that its pages give, and restoring those that are missing."""

import contextlib
import shutil
from collections.abc import Sequence

from msgspec import structs

from edgebuild.core.errors import DownloadError, InputError
from edgebuild.core.files import sha256_of
from edgebuild.core.receipts import Receipt
from edgebuild.deploy.publishing.catalogue import ListedWheel
from edgebuild.deploy.publishing.index import Index, Upload, public_record
from edgebuild.targets.binary.wheel import Wheel, read_wheel
from edgebuild.wheels.index import CATALOGUE
from edgebuild.wheels.wheelhouse import Wheelhouse


def mend(index: Index, receipt: Receipt, uploads: Sequence[Upload], wheelhouse: Wheelhouse) -> None:
    """What is restored goes into the site at once, where the search for dependencies finds it."""
    given = {index.find(upload): upload for upload in uploads}
    damaged = []
    for position, entry in enumerate(index.catalogue.entries):
        upload, faults = given.get(entry), _faults(index, entry, receipt)
        if faults and not any((index.folder / entry.name / name).exists() for name in faults):
            source = _source(entry, upload, wheelhouse) if entry.filename in faults else read_wheel(index.path(entry))
            if source and _restore(index, entry, source):
                faults = []
        damaged += [str(index.folder / entry.name / name) for name in faults]
        if entry.has_record and not (index.folder / entry.name / entry.record_name).exists():
            if upload and upload.record:
                (index.draft / entry.name).mkdir(parents=True, exist_ok=True)
                record = public_record(upload.record, entry.filename, entry.sha256)
                (index.draft / entry.name / entry.record_name).write_bytes(record)
            else:  # no installer needs it, so only the link to it goes
                index.catalogue.entries[position] = structs.replace(entry, has_record=False)
    _require_none(damaged, index)
    receipt.move_in(index.draft.parent)
    shutil.rmtree(index.draft, ignore_errors=True)  # what the site had already must not pass for new


def require_whole(index: Index, receipt: Receipt) -> None:
    """For another index of the site, which is copied to the server with this one. Only its own target can mend it."""
    entries = index.catalogue.entries
    _require_none(
        [str(index.folder / entry.name / name) for entry in entries for name in _faults(index, entry, receipt)], index
    )


def _require_none(damaged: Sequence[str], index: Index) -> None:
    if damaged:
        fix = (
            f"Remove any that has changed, and publish the missing wheels again for the target of {index.folder.name}, "
            f"with --wheel. If one is lost for good, remove its entry from {index.folder / CATALOGUE}."
        )
        raise InputError(
            "site-damaged", "\n".join(["These published files are missing or have changed.", *damaged]), fix
        )


def stamp_wheels(index: Index, receipt: Receipt) -> None:
    """So that the next run reads only the files that were touched."""
    before = dict(receipt.entries)
    for entry in index.catalogue.entries:
        for name, sha256 in entry.hashes.items():
            receipt.stamp(f"{index.folder.name}/{entry.name}/{name}", sha256)
    if receipt.entries != before:
        receipt.save()


def _faults(index: Index, entry: ListedWheel, receipt: Receipt) -> list[str]:
    faults = []
    for name, sha256 in entry.hashes.items():
        file = f"{index.folder.name}/{entry.name}/{name}"
        if receipt.written(file) != sha256:  # 0.1.0 kept no receipt
            receipt.allow(file, sha256)
        if not receipt.owns(file):
            faults.append(name)
    return faults


def _source(entry: ListedWheel, upload: Upload | None, wheelhouse: Wheelhouse) -> Wheel | None:
    if upload:
        return upload.wheel
    if entry.is_dependency:
        with contextlib.suppress(DownloadError):
            return wheelhouse.obtain(f"{entry.name}=={entry.version}", sha256=entry.sha256)
    return None


def _restore(index: Index, entry: ListedWheel, source: Wheel) -> bool:
    """Whether that gave the very file that was published."""
    return sha256_of(index.store(source, entry.version).path) == entry.sha256
