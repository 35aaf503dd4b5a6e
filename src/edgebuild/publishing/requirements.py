"""The set of wheels that requirements.txt installs, and all else that a device needs to do without another index."""

from collections.abc import Sequence

from msgspec import structs
from packaging.version import Version

from edgebuild import events
from edgebuild.binary.wheel import Wheel, read_wheel
from edgebuild.errors import DownloadError
from edgebuild.findings import note, warning
from edgebuild.packages.requirements import genai_pins
from edgebuild.packages.runtime_wheel import REQUIREMENTS
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.publishing.catalogue import Current, Entry
from edgebuild.publishing.index import Index, Upload
from edgebuild.targets.distributions import CUDA_GENAI, GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS

_WITH_CUDA = (CUDA_GENAI, "onnxruntime-gpu")
_PUBLISH_AGAIN = "Publish again once they can be downloaded, or with wheels whose requirements agree."


def update_current(index: Index, published: Sequence[Entry], wheelhouse: Wheelhouse) -> None:
    """Each of `published` takes the place of its package's earlier wheel, unless that breaks a set that installs."""
    before = index.catalogue.current.get(index.python, Current())
    by_package = {_package(entry): entry for entry in index.catalogue.entries_named(before.wheels)}
    for entry in sorted(published, key=lambda entry: entry.name in _WITH_CUDA):
        by_package[_package(entry)] = entry
    wheels = [read_wheel(index.path(entry)) for entry in by_package.values()]
    needed = _needed_by(wheels, wheelhouse)
    if needed is None and before.complete:
        events.say("requirements.txt still installs the earlier wheels.")
        return
    index.catalogue.current[index.python] = Current(
        wheels=tuple(entry.filename for entry in by_package.values()),
        dependencies=tuple(_add_dependency(index, wheel, wheelhouse).filename for wheel in needed or ()),
        complete=needed is not None,
    )
    if needed is not None and any(wheel.name in GENAI_DISTRIBUTIONS for wheel in wheels):
        _add_what_setup_installs(index, [*wheels, *needed], wheelhouse)


def go_back_to(index: Index, earlier: Sequence[Entry]) -> None:
    """Installers take the highest version, so those above each of these wheels are yanked."""
    filenames = {entry.filename for entry in earlier}
    limits = {_package(entry): Version(entry.version) for entry in earlier}
    entries = index.catalogue.entries
    for position, entry in enumerate(entries):
        limit = limits.get(_package(entry))
        if entry.filename in filenames:
            entries[position] = structs.replace(entry, yanked=False)
        elif limit and entry.python == index.python and Version(entry.version) > limit and not entry.yanked:
            entries[position] = structs.replace(entry, yanked=True)
            message = f"{entry.name} {entry.version} is now yanked. To return to it, publish it again."
            events.report(note("published-earlier", message))


def _package(entry: Entry) -> str:
    """The wheels with CUDA and without write the same folder, so only one of them can be installed."""
    for rivals in (ORT_DISTRIBUTIONS, GENAI_DISTRIBUTIONS):
        if entry.name in rivals:
            return rivals[0]
    return entry.name


def _needed_by(wheels: Sequence[Wheel], wheelhouse: Wheelhouse) -> list[Wheel] | None:
    """None if they cannot all be had."""
    names = {wheel.name for wheel in wheels}
    if not names.isdisjoint(GENAI_DISTRIBUTIONS) and names.isdisjoint(ORT_DISTRIBUTIONS):
        _warn_incomplete("It has genai, but no ONNX Runtime.", "Publish that too, with --wheel.")
    try:
        return wheelhouse.dependencies(wheels, genai_pins(wheels), installed={})
    except DownloadError as failure:
        _warn_incomplete(str(failure), _PUBLISH_AGAIN)
        return None


def _add_what_setup_installs(index: Index, wheels: Sequence[Wheel], wheelhouse: Wheelhouse) -> None:
    try:
        for wheel in wheelhouse.dependencies(wheels, [*REQUIREMENTS, "pip"], installed={}):
            _add_dependency(index, wheel, wheelhouse)
    except DownloadError as failure:
        _warn_incomplete(str(failure), _PUBLISH_AGAIN)


def _add_dependency(index: Index, wheel: Wheel, wheelhouse: Wheelhouse) -> Entry:
    [sha256] = wheelhouse.cache.hashes([wheel.path])
    return index.catalogue.entry(wheel.filename) or index.add(Upload(wheel, sha256, is_dependency=True))


def _warn_incomplete(why: str, fix: str) -> None:
    events.report(warning("index-incomplete", f"The index lacks packages that its wheels need.\n{why}", fix))
