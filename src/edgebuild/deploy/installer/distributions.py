"""The packages that an environment holds, read from its files. Nothing in it is run."""

from __future__ import annotations

import contextlib
import csv
import functools
import json
import os
import re
import zipfile
from email.parser import HeaderParser
from pathlib import Path
from typing import Collection, Dict, Iterable, NamedTuple

from edgebuild.core.files import record_hash, sha256_of
from edgebuild.core.receipts import Receipt
from edgebuild.wheels.builds import EDITS, noted_edits

RUNTIME = "edgebuild-runtime"
LOADER_PATH = "edgebuild-loader-path"
SYSTEM_OPENCV = "edgebuild-system-opencv"
ORT_AND_GENAI = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-genai", "onnxruntime-genai-cuda")
# These are never part of an application.
STACK = frozenset({*ORT_AND_GENAI, "pip", LOADER_PATH, RUNTIME})
_FAMILIES = (r"opencv(-contrib)?-python(-headless)?", r"onnxruntime(-gpu)?", r"onnxruntime-genai(-cuda)?")
WRITTEN_BY_INSTALLERS = ("INSTALLER", "RECORD", "REQUESTED")


class Distribution(NamedTuple):
    name: str
    version: str
    requires: list[str]
    info: Path  # its .dist-info folder

    @property
    def is_direct(self) -> bool:
        """Whether pip took it from a file, a folder or an address, and not by its name from an index."""
        return (self.info / "direct_url.json").exists()


Distributions = Dict[str, Distribution]


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_in(requirement: str) -> str:
    return normalised(re.split(r"[^\w.-]", requirement.strip())[0])


def is_replaced(name: str, by: Collection[str]) -> bool:
    """The distributions of a family write the same folder, so each replaces any other."""
    family = next((pattern for pattern in _FAMILIES if re.fullmatch(pattern, name)), None)
    return any(re.fullmatch(family, other) for other in by) if family else name in by


def installed_in(environment: Path) -> Distributions:
    found = {}
    for info in sorted(environment.glob("lib/python*/site-packages/*.dist-info")):
        with contextlib.suppress(OSError):
            metadata = HeaderParser().parsestr((info / "METADATA").read_text(encoding="utf-8", errors="replace"))
            name = normalised(str(metadata["Name"]))
            requires = list(map(str, metadata.get_all("Requires-Dist", [])))
            found[name] = Distribution(name, str(metadata["Version"]), requires, info)
    return found


def with_requirements(names: Iterable[str], installed: Distributions) -> set[str]:
    """Those that are installed only for an extra count too, since nothing records which extras were asked for."""
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in installed and name not in found:
            found.add(name)
            needed = set(map(name_in, installed[name].requires)) - STACK
            waiting += [other for other in installed if is_replaced(other, needed)]
    return found


def not_required(installed: Distributions) -> list[str]:
    """The packages that are there for their own sake, and not because another needs them."""
    required: set[str] = set()
    for distribution in installed.values():
        required |= {name_in(text) for text in distribution.requires if not re.search(r";.*\bextra\b", text)}
    return sorted(installed.keys() - required - STACK)


def installed_by_others(installed: Distributions, receipt: Receipt) -> set[str]:
    """The packages that pip, uv or `edgebuild install` put there. In an environment from `setup`, that is all."""
    records = {name: (found.info / "RECORD").relative_to(receipt.folder) for name, found in installed.items()}
    return {name for name, record in records.items() if not receipt.owns(str(record))}


def owners(installed: Distributions, environment: Path) -> dict[str, str]:
    """The package that each file belongs to, by its name in the environment."""
    found = {}
    for name, distribution in installed.items():
        with contextlib.suppress(FileNotFoundError):
            found.update({os.path.relpath(path, environment): name for path in _files_of(distribution)})
    return found


def superseded_files(environment: Path, successor: Path, receipt: Receipt) -> set[str]:
    """The unedited files of pip's packages that `successor` has too. One that no index has must be the very same."""
    installed, later, found = installed_in(environment), installed_in(successor), set()
    by_pip = installed_by_others(installed, receipt)
    for name, own in installed.items():
        if name not in by_pip or name not in later:
            continue
        if not own.is_direct or (later[name].is_direct and later[name].version == own.version):
            with contextlib.suppress(FileNotFoundError):
                found |= _files_of(own).keys() - edits_since_installed(own).keys()
    return {os.path.relpath(path, environment) for path in found}


def recorded_hashes(environment: Path) -> dict[str, str]:
    """The hash that each package's file had before any edit, by its name in the environment."""
    found = {}
    for distribution in installed_in(environment).values():
        with contextlib.suppress(FileNotFoundError):
            found.update({**_files_of(distribution), **repacked_edits(distribution)})
    return {os.path.relpath(path, environment): each for path, each in found.items()}


def edits_since_installed(distribution: Distribution) -> dict[Path, str]:
    """The files that were changed, removed or made links, each with its hash before. No date can tell."""
    edits = {}
    with contextlib.suppress(FileNotFoundError):
        for path, recorded in _files_of(distribution).items():
            if not recorded.startswith("sha256=") or path.parent.name == "__pycache__":
                continue
            if not _is_behind_a_link(path, distribution):
                if _hash_now(path) != recorded:
                    edits[path] = recorded
            elif not _is_behind_a_link(path.parent, distribution):  # a folder's link stands for its files
                edits[path] = recorded
    return edits


def repacked_edits(distribution: Distribution) -> dict[Path, str]:
    """Those that went into the wheel that `repack` wrote, so that RECORD no longer shows them."""
    noted = noted_edits(distribution.info)
    return {Path(os.path.normpath(distribution.info.parent / name)): recorded for name, recorded in noted.items()}


def repack(distribution: Distribution, environment: Path, wheel: Path) -> None:
    """Write a wheel of what is installed, with any edits. pip keeps no copy of the wheel that it came from."""
    info = distribution.info
    entry_points = info / "entry_points.txt"
    scripts = re.findall(r"(?m)^\s*([\w.-]+)\s*=", entry_points.read_text()) if entry_points.exists() else []
    with zipfile.ZipFile(wheel, "w", strict_timestamps=False) as archive:
        for path in _files_of(distribution):
            member = _member_for(path, info, environment, scripts)
            if member and path.is_file() and not _is_behind_a_link(path, distribution):
                archive.write(path, member)
        edits = {os.path.relpath(path, info.parent): each for path, each in edits_since_installed(distribution).items()}
        if edits:
            archive.writestr(f"{info.name}/{EDITS}", json.dumps({"format": 1, "edits": edits}))
        archive.writestr(f"{info.name}/RECORD", "")


def _files_of(distribution: Distribution) -> dict[Path, str]:
    """Each with its hash, as RECORD gives it."""
    with (distribution.info / "RECORD").open(encoding="utf-8", newline="") as record:
        rows = sorted(filter(None, csv.reader(record)))
    return {Path(os.path.normpath(distribution.info.parent / row[0])): "".join(row[1:2]) for row in rows}


def _is_behind_a_link(path: Path, distribution: Distribution) -> bool:
    """One of the user's. uv can be told to make a link of every file, and then none is."""
    environment = distribution.info.parents[3]
    if (distribution.info / "METADATA").is_symlink():
        return False
    return os.path.realpath(path) != os.path.normpath(environment.resolve() / os.path.relpath(path, environment))


def _hash_now(path: Path) -> str:
    """As RECORD spells it. Empty if the file is gone or cannot be read."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return _hash_of(path, (status.st_ino, status.st_size, status.st_ctime_ns)) if path.is_file() else ""
    return ""


@functools.lru_cache(maxsize=None)  # a deployment asks several times
def _hash_of(path: Path, _stamp: tuple[int, ...]) -> str:
    return record_hash(sha256_of(path))


def _member_for(path: Path, info: Path, environment: Path, scripts: list[str]) -> str | None:
    """None for a file that installing makes anew."""
    if path.parent.name == "__pycache__" or (path.parent == info and path.name in WRITTEN_BY_INSTALLERS):
        return None
    if info.parent in path.parents:
        return str(path.relative_to(info.parent))
    if path.parent == environment / "bin":
        return None if path.name in scripts else f"{info.stem}.data/scripts/{path.name}"
    if environment in path.parents:
        return f"{info.stem}.data/data/{path.relative_to(environment)}"
    return None
