"""What a wheel was made from, as its record tells. A version alone says nothing of the edits to a user's own recipe."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from packaging.version import Version

from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.findings import Finding, error
from edgebuild.plan.facts.sources import folder_of, pinned
from edgebuild.plan.plan import BuildSpec, Source
from edgebuild.plan.request import Prebuilt
from edgebuild.plan.specs import checkout_of
from edgebuild.wheels.recipe.format import Recipe

_DECIDING_SETTINGS = (
    *("releases", "cuda", "sms"),
    *("arguments", "config_settings", "defines", "environment", "build_packages", "replace"),
)

_Candidate = TypeVar("_Candidate", bound=Prebuilt)


class Provenance(NamedTuple):
    source: str | None  # a commit or a hash
    recipe: str  # its fingerprint


class _PublishedSource(msgspec.Struct):
    commit: str | None = None
    sha256: str | None = None


class _PublishedSpec(msgspec.Struct):
    source: _PublishedSource
    recipe: str = ""


class _PublishedRecord(msgspec.Struct):
    spec: _PublishedSpec


def recipe_fingerprint(recipe: Recipe) -> str:
    """Of all in a recipe that decides on its wheel, and the same wherever the recipe lies."""
    settings = [
        (Path(entry.cmake_include).name, *(getattr(entry, name) for name in _DECIDING_SETTINGS))
        for entry in recipe.settings
    ]
    return fingerprint([recipe.depends, recipe.build_script, settings])


def provenance_of(spec: BuildSpec | _PublishedSpec) -> Provenance:
    return Provenance(spec.source.commit or spec.source.sha256, spec.recipe)


def published_provenance(record: bytes) -> Provenance | None:
    """From the record beside a wheel on an index."""
    try:
        return provenance_of(msgspec.json.decode(record, type=_PublishedRecord).spec)
    except msgspec.DecodeError:
        return None


def with_source(candidate: _Candidate, source: Source | None, made_from: Provenance | None) -> _Candidate:
    """The candidate with its recipe's `source`, if it is known to come from that."""
    if source and source.folder and (made_from is None or made_from.source != source.sha256):
        return candidate
    return dataclasses.replace(candidate, source=source)


def check_unedited(recipe: Recipe, source: Source | None, made_from: Provenance | None) -> Iterator[Finding]:
    fix = "Build it without --index, and publish it again."
    if source and source.folder and made_from is None:
        yield error("wheel-outdated", f"No record shows that it was built from {source.folder} as that is now.", fix)
    elif source and made_from and (source.commit or source.sha256) not in (None, made_from.source):
        yield error(
            "wheel-outdated", f"It was built from other files than those of {recipe.folder or source.ref}.", fix
        )
    elif made_from and made_from.recipe not in ("", recipe_fingerprint(recipe)):
        yield error("wheel-outdated", f"It was built with other settings than the recipe {recipe.name} has now.", fix)


def source_now(candidate: Prebuilt, cache: Cache) -> Source | None:
    """A folder that is not there cannot have been edited, so a device needs only the recipes."""
    recipe = candidate.recipe
    if recipe.folder:
        source = Source(folder=recipe.folder)
        return pinned(source, cache) if folder_of(source, cache).is_dir() else None
    for release in recipe.releases:
        if Version(release.version).public == Version(candidate.version).public:
            return checkout_of(recipe, release).source
    return None
