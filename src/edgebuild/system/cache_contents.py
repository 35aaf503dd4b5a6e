"""Finding and removing what edgebuild made in its cache, and nothing else."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from edgebuild.system import cache_layout, trees
from edgebuild.system.cache import Cache
from edgebuild.system.files import remove

_AREAS_WITH_SEALS = {"sources": "*", "headers": "*", "dependencies": "*/*"}


def made_in(area: str, folder: Path, cache: Cache) -> list[Path]:
    """The files and folders of an area that are edgebuild's. One that has a hash must still match it."""
    found = set(cache_layout.recognised(area, folder))
    known_file_by_file = {path.parent for path in found}
    if area == "ccache" and cache.owns_compiler_cache():
        found.update(cache_layout.compiled_objects(folder))
    sealed = set()
    if area in _AREAS_WITH_SEALS:
        sealed = {path for path in folder.glob(_AREAS_WITH_SEALS[area]) if cache_layout.is_sealed(path)}
    for path in cache.claimed(folder):
        if cache_layout.is_sealed(path):
            sealed.add(path)
        elif path not in known_file_by_file:
            found.add(path)
        found.update(cache_layout.drafts_in(path.parent))
    for path in sealed:
        if not path.is_symlink() and trees.matches_seal(path, cache):
            found.update([path, cache_layout.seal_of(path)])
    for path in [path for path in found if _differs_from_checksum(path, cache)]:
        found -= {path, path.with_suffix(".sha256")}
    return sorted(path for path in found if found.isdisjoint(path.parents))


def _differs_from_checksum(path: Path, cache: Cache) -> bool:
    checksum = path.with_suffix(".sha256")
    if path == checksum or not (path.is_file() and checksum.is_file()):
        return False
    return checksum.read_text(errors="replace") != cache.hashes([path])[0]


def free(paths: Iterable[Path], folder: Path, cache: Cache) -> None:
    """Remove `paths` from an area's `folder`, and the folders that this leaves empty."""
    for path in paths:
        remove(path)
        cache.release(path)
        with contextlib.suppress(OSError):
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()
                cache.release(folder / parent)
