"""What the cache holds, and freeing it. A rollback's files are in the environment itself, so they are never at risk."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from edgebuild.builder.workspace import workspaces_folder
from edgebuild.system.cache import AREAS, Cache
from edgebuild.system.files import remove


@dataclass(frozen=True)
class Area:
    name: str
    holds: str
    path: Path
    bytes: int
    freed: bool


def clean(cache: Cache, *, free: bool, models: bool) -> list[Area]:
    """Models stay unless asked for: they are large downloads, and the user's scripts may name their folders."""
    areas = []
    with cache.exclusively() if free else contextlib.nullcontext():
        for name, holds in AREAS.items():
            path = workspaces_folder(cache) if name == "builds" else cache.root / name
            if path.is_dir():
                areas.append(Area(name, holds, path, _size(path), freed=free and (models or name != "models")))
                for entry in path.iterdir() if areas[-1].freed else ():
                    remove(entry)
    return areas


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                size += Path(parent, name).lstat().st_size
    return size
