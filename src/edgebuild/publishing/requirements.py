"""The set of wheels that requirements.txt installs, and all else that a device needs to do without another index."""

from collections.abc import Sequence

from edgebuild import events
from edgebuild.binary.wheel import Wheel, read_wheel
from edgebuild.errors import DownloadError
from edgebuild.findings import warning
from edgebuild.packages.requirements import genai_pins
from edgebuild.packages.runtime_wheel import REQUIREMENTS
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.publishing.catalogue import Current, Entry
from edgebuild.publishing.index import Index, Upload
from edgebuild.targets.distributions import CUDA_GENAI, GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS

_WITH_CUDA = (CUDA_GENAI, "onnxruntime-gpu")


def update_current(index: Index, published: Sequence[Entry], wheelhouse: Wheelhouse) -> None:
    """Each of `published` takes the place of its package's earlier wheel."""
    before = index.catalogue.current.get(index.python, Current())
    by_package = {_package(entry): entry for entry in index.catalogue.entries_named(before.wheels)}
    for entry in sorted(published, key=lambda entry: entry.name in _WITH_CUDA):
        by_package[_package(entry)] = entry
    wheels = [read_wheel(index.path(entry)) for entry in by_package.values()]
    dependencies = _add_dependencies(index, wheels, wheelhouse)
    index.catalogue.current[index.python] = Current(
        wheels=tuple(entry.filename for entry in by_package.values()),
        dependencies=tuple(entry.filename for entry in dependencies),
    )


def _package(entry: Entry) -> str:
    """The wheels with CUDA and without write the same folder, so only one of them can be installed."""
    for rivals in (ORT_DISTRIBUTIONS, GENAI_DISTRIBUTIONS):
        if entry.name in rivals:
            return rivals[0]
    return entry.name


def _add_dependencies(index: Index, wheels: Sequence[Wheel], wheelhouse: Wheelhouse) -> list[Entry]:
    """Returns those of `wheels` alone. With genai, what `setup` installs beside it is added too."""
    names = {wheel.name for wheel in wheels}
    has_genai = not names.isdisjoint(GENAI_DISTRIBUTIONS)
    if has_genai and names.isdisjoint(ORT_DISTRIBUTIONS):
        _warn_incomplete("It has genai, but no ONNX Runtime.", "Publish that too, with --wheel.")
    try:
        needed = wheelhouse.dependencies(wheels, genai_pins(wheels), installed={})
        for_setup = wheelhouse.dependencies([*wheels, *needed], [*REQUIREMENTS, "pip"], {}) if has_genai else []
    except DownloadError as failure:
        _warn_incomplete(str(failure), "Publish again once they can be had. Until then, give pip --no-deps.")
        return []
    for wheel in for_setup:
        _add_dependency(index, wheel, wheelhouse)
    return [_add_dependency(index, wheel, wheelhouse) for wheel in needed]


def _add_dependency(index: Index, wheel: Wheel, wheelhouse: Wheelhouse) -> Entry:
    [sha256] = wheelhouse.cache.hashes([wheel.path])
    return index.catalogue.entry(wheel.filename) or index.add(Upload(wheel, sha256, is_dependency=True))


def _warn_incomplete(why: str, fix: str) -> None:
    events.report(warning("index-incomplete", f"The index lacks packages that its wheels need.\n{why}", fix))
