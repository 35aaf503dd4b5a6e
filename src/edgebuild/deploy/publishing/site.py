"""The folder that `publish` keeps: its indexes, and the receipt that shows which files there are edgebuild's."""

import contextlib
import hashlib
from collections.abc import Collection, Iterator
from pathlib import Path

from edgebuild.core import documents, events, files
from edgebuild.core.errors import InputError
from edgebuild.core.findings import warning
from edgebuild.core.outputs import draft_in
from edgebuild.core.receipts import Receipt, content_of
from edgebuild.deploy.publishing.catalogue import PAGE, Catalogue, ListedWheel, front_page, index_pages, load_catalogue
from edgebuild.deploy.publishing.index import Index, public_record
from edgebuild.deploy.publishing.mending import mend, require_whole, stamp_wheels
from edgebuild.deploy.publishing.uploads import Batch
from edgebuild.plan.facts.record import load_record
from edgebuild.wheels.index import CATALOGUE
from edgebuild.wheels.wheelhouse import Wheelhouse

_LOCK = ".edgebuild-lock"


@contextlib.contextmanager
def changing_index(top: Path, batch: Batch, wheelhouse: Wheelhouse) -> Iterator[Index]:
    """What the block adds goes into the site at its end, or else nothing does.

    A file is whole before the catalogue lists it, and is listed before a page links to it.
    """
    name = batch.index_name
    with _locked(top), draft_in(top) as draft:
        catalogues = _catalogues_in(top)
        if name not in catalogues and any((top / name).rglob(PAGE)):
            message = f"{top / name} has pages but no {CATALOGUE}, so new pages would lose what the old ones list."
            raise InputError("output-in-use", message, "Put that file back, or give another --output.")
        receipt = Receipt(top)
        if not all(receipt.owns(f"{index}/{CATALOGUE}") for index in catalogues):
            _recognise_pages(catalogues, receipt)
        catalogue = catalogues.setdefault(name, Catalogue(title=batch.title))
        indexes = {each: Index(top / each, draft / each, catalogues[each], wheelhouse.target) for each in catalogues}
        index = indexes[name]
        mend(index, receipt, batch.uploads, wheelhouse)
        for other in sorted(indexes.keys() - {name}):
            require_whole(indexes[other], receipt)
        reduced = _reduce_records(catalogues, receipt, draft)

        yield index

        listing = {f"{name}/{CATALOGUE}": documents.to_json(catalogue)}
        inner, front = index_pages(name, catalogue), front_page(catalogues)
        for file, content in (listing | inner | front).items():
            _write(draft / file, content)
        receipt.move_in(draft, list(listing), list(inner), list(front))
        for each in indexes.values():
            stamp_wheels(each, receipt)
    if reduced:
        message = "These build records showed each --define and the builder's folders, and now have only safe fields."
        fix = "Copy the site to its server again, and change any secret that they held."
        events.report(warning("record-was-public", "\n".join([message, *reduced]), fix))


def report_other_versions(index: Index, given: Collection[ListedWheel], asked: Collection[ListedWheel]) -> None:
    """What is current for one target is easily taken to be so on the whole site.

    Each JetPack has its own versions of what is compiled, so in other indexes only those `asked` for count.
    """
    named = {entry.name for entry in (*given, *asked)}
    everywhere = {entry.name for entry in (*given, *asked) if entry in asked or entry.filename.endswith("-any.whl")}
    here = {entry.name: entry for entry in index.catalogue.entries_named(index.current.wheels)}
    lines = []
    for name, catalogue in sorted(_catalogues_in(index.folder.parent).items()):
        packages = named if name == index.folder.name else everywhere
        for python, current in sorted(catalogue.current.items()):
            for entry in catalogue.entries_named(current.wheels + current.dependencies):
                own = here.get(entry.name)
                if not own or entry.name not in packages:
                    continue
                is_other_build = own in asked and name == index.folder.name and entry.version != own.version
                if entry.release != own.release or is_other_build:
                    lines.append(f"{name} offers {entry.name} {entry.version} to Python {python}.")
    if lines:
        message = "\n".join(["This site gives another version to other Pythons or machines.", *lines])
        events.report(
            warning(
                "versions-differ", message, "If they should follow, publish for those too, with --python or --target."
            )
        )


@contextlib.contextmanager
def _locked(top: Path) -> Iterator[None]:
    """One publisher at a time. A folder that is plainly not a site does not even get the lock's file."""
    if top.is_file():
        raise InputError("output-in-use", f"{top} is a file, and an index is a folder.", "Give --output a folder.")
    if (top / PAGE).exists() and not _catalogue_files(top):
        message = f"{top} has an {PAGE} that `publish` did not write."
        raise InputError("output-in-use", message, "Give --output another folder, such as one inside it.")
    top.mkdir(parents=True, exist_ok=True)
    with files.locked(top / _LOCK, f"Waiting for another edgebuild that publishes in {top}"):
        yield


def _catalogue_files(top: Path) -> list[Path]:
    return [*top.glob(f"jp[0-9]*/{CATALOGUE}"), *top.glob(f"linux-*/{CATALOGUE}")]


def _catalogues_in(top: Path) -> dict[str, Catalogue]:
    return {path.parent.name: load_catalogue(path) for path in _catalogue_files(top)}


def _recognise_pages(catalogues: dict[str, Catalogue], receipt: Receipt) -> None:
    """0.1.0 kept no receipt, and a copy may lack it. A page is then edgebuild's if the catalogue gives just that."""
    for as_first in (True, False):
        made = front_page(catalogues, as_first=as_first)
        for name, catalogue in catalogues.items():
            made |= index_pages(name, catalogue, as_first=as_first)
        for file, content in made.items():
            sha256 = hashlib.sha256(content).hexdigest()
            if content_of(receipt.folder / file) == sha256 != receipt.written(file):
                receipt.allow(file, sha256)
    for name in catalogues:  # all that one holds was read, and is written back
        receipt.allow(f"{name}/{CATALOGUE}", content_of(receipt.folder / name / CATALOGUE))


def _reduce_records(catalogues: dict[str, Catalogue], receipt: Receipt, draft: Path) -> list[str]:
    """0.1.0 published whole build records. Returns the names of those that get a safe one in their place."""
    reduced = []
    for name, catalogue in catalogues.items():
        for entry in catalogue.entries:
            file = f"{name}/{entry.name}/{entry.record_name}"
            with contextlib.suppress(FileNotFoundError, InputError):
                if entry.has_record and b'"user_defines"' in (receipt.folder / file).read_bytes():
                    record = load_record(receipt.folder / file)
                    _write(draft / file, public_record(record, entry.filename, entry.sha256))
                    receipt.allow(file, content_of(receipt.folder / file))
                    reduced.append(file)
    return reduced


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
