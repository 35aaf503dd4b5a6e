"""Telling builds of one version apart, and which of them a wheel was built against: its companions.

Both are read from a .dist-info folder, so they hold for a wheel, for one that an index has labelled, and once it is
installed. The installer carries this to devices.
"""

from __future__ import annotations

import csv
import hashlib
import json
import posixpath
import re
import zipfile
from pathlib import Path
from typing import Iterator, Mapping, Union

from edgebuild.core.errors import InputError
from edgebuild.core.receipts import read_json

COMPANIONS = "edgebuild-companions.json"
EDITS = "edgebuild-edits.json"
ANY_BUILD = ""

Info = Union[Path, zipfile.Path]

_FORMAT = 1
# What labelling or installing a wheel adds or rewrites.
_NOT_AS_BUILT = re.compile(r"^[^/]+\.(dist-info|data/scripts)/|^(\.\./)+bin/|\.pyc$")
_MODULE = re.compile(r"(?!(tests?|docs?|examples?)/).*\.(py|so)")  # many wheels hold those folders by mistake


def identity_of(info: Info) -> str:
    """The hash of its files as they were built, whatever was edited since."""
    files = [(posixpath.basename(name), sha256) for name, sha256 in _as_built(info)]
    return hashlib.sha256(json.dumps(sorted(files)).encode()).hexdigest()


def shared_modules(packages: Mapping[str, Info]) -> dict[tuple[str, str], list[str]]:
    """For a package and a later one, the modules that both hold with other content, as after a change of name."""
    shared: dict[tuple[str, str], list[str]] = {}
    last: dict[str, tuple[str, str]] = {}
    for package, info in packages.items():
        for name, sha256 in _as_built(info):
            if name in last and last[name][1] != sha256 and _MODULE.fullmatch(name):
                shared.setdefault((last[name][0], package), []).append(name)
            last[name] = package, sha256
    return shared


def _as_built(info: Info) -> list[tuple[str, str]]:
    record = info / "RECORD"
    rows = csv.reader(record.read_bytes().decode(errors="replace").splitlines() if record.is_file() else ())
    edits = noted_edits(info)
    files = [(row[0], row[1]) for row in rows if len(row) > 1 and row[0] not in edits]
    return [(name, sha256) for name, sha256 in (*files, *edits.items()) if not _NOT_AS_BUILT.search(name)]


def noted_edits(info: Info) -> dict[str, str]:
    """For a package that was packed anew on a device, the hash that each edited file had before."""
    return dict(read_json(info / EDITS, _FORMAT).get("edits", {})) if isinstance(info, Path) else {}


def companions_note(companions: Mapping[str, str]) -> bytes:
    """`companions` has the identity of each, or ANY_BUILD, from the topmost down."""
    return json.dumps({"format": _FORMAT, "companions": companions}, indent=2).encode()


def companions_of(info: Info) -> dict[str, str]:
    note = info / COMPANIONS
    if not note.is_file():
        return {}
    try:
        return {str(name): str(build) for name, build in json.loads(note.read_bytes())["companions"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as cause:
        raise InputError("wheel-invalid", f"{note} is damaged.", "Build the wheel again.") from cause


def mixed_builds(packages: Mapping[str, Info]) -> Iterator[tuple[str, str]]:
    """Each package, with each other one here that is not the build which it was compiled against."""
    for name, info in packages.items():
        for other, identity in companions_of(info).items():
            if other in packages and identity not in (ANY_BUILD, identity_of(packages[other])):
                yield name, other
