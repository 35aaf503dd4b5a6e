"""What the cache holds, and freeing it. A rollback's files are in the environment itself, so they are never at risk."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.builder.workspace import workspaces_folder
from edgebuild.findings import note
from edgebuild.model.pulled_files import pulled_files
from edgebuild.system import cache_contents
from edgebuild.system.cache import AREAS, Cache
from edgebuild.system.files import human_size, size_of


@dataclass(frozen=True)
class Area:
    """`bytes` counts what edgebuild made there, and `other_bytes` the rest, which is never freed."""

    name: str
    holds: str
    path: Path
    bytes: int
    other_bytes: int
    freed: bool


def clean(cache: Cache, *, free: bool, models: bool) -> list[Area]:
    """Models stay unless asked for: they are large downloads, and the user's scripts may name their folders."""
    areas = []
    with cache.exclusively() if free else contextlib.nullcontext():
        for name in AREAS:
            folder = _folder_of(name, cache)
            if folder.is_dir():
                areas.append(_clean_area(name, folder, cache, free=free and (models or name != "models")))
    _report_other_files(areas)
    events.publish("cache", areas)
    return areas


def _folder_of(area: str, cache: Cache) -> Path:
    """Builds are made outside a cache whose path they could not bear."""
    if area == "builds" and not workspaces_folder(cache).is_relative_to(cache.root.resolve()):
        return workspaces_folder(cache)
    return cache.root / area


def _clean_area(name: str, folder: Path, cache: Cache, *, free: bool) -> Area:
    made = cache_contents.made_in(name, folder, cache)
    if name == "models":
        made += pulled_files(cache)
    made_bytes = sum(size_of(path) for path in made)
    other_bytes = size_of(folder.resolve()) - made_bytes
    if free:
        cache_contents.free(made, folder, cache)
    return Area(name, AREAS[name], folder, made_bytes, other_bytes, freed=free)


def _report_other_files(areas: list[Area]) -> None:
    lines = [f"{human_size(area.other_bytes)} in {area.path}" for area in areas if area.other_bytes > 0]
    if lines:
        headline = "Files that edgebuild did not make, or that have changed since, stay."
        events.report(note("cache-other-files", "\n".join([headline, *lines]), "Remove them yourself if you wish."))
