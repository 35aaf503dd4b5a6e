"""`publish`: audit wheels, and add them to a static package index."""

from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.errors import InputError
from edgebuild.options import PublishOptions
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.publishing import uploads
from edgebuild.publishing.index import Index, locked
from edgebuild.publishing.pages import REQUIREMENTS, write_pages
from edgebuild.publishing.requirements import go_back_to, update_current
from edgebuild.request.target import resolve_target
from edgebuild.system.cache import Cache


@dataclass(frozen=True)
class PublishedWheel:
    path: Path
    name: str
    version: str
    sha256: str
    added: bool  # if not, this very wheel was there already


@dataclass(frozen=True)
class Publication:
    index: Path  # the folder to give pip
    front_page: Path
    requirements: Path
    wheels: list[PublishedWheel]


def publish(options: PublishOptions, cache: Cache) -> Publication:
    target = resolve_target(options.target, options.python, cache)
    events.publish("target", target)
    if not (target.arch and target.python):
        message = f"The architecture or the Python of {target.name} is not known, so no wheel can be audited for it."
        raise InputError("file-invalid", message, "Save the target again, with `edgebuild doctor --save`.")
    batch = uploads.collect(options.wheel, target, cache)
    top = options.output or Path("dist", "index").absolute()

    with locked(top):
        index = Index(top / batch.index_name, batch.title, target.python)
        entries, wheels = [], []
        for upload in sorted(batch.uploads, key=lambda upload: upload.label is not None):  # what can be refused, first
            known = index.find(upload)
            entry = known or index.add(upload)
            entries.append(entry)
            wheels.append(PublishedWheel(index.path(entry), entry.name, entry.version, entry.sha256, added=not known))
        if not any(wheel.added for wheel in wheels):
            go_back_to(index, entries)
        update_current(index, entries, Wheelhouse.of(target, cache, also=str(index.folder)))
        index.save()
        write_pages(index.folder, index.catalogue)

    publication = Publication(index.folder, top / "index.html", index.folder / REQUIREMENTS, wheels)
    for key, value in vars(publication).items():
        events.publish(key, value)
    return publication
