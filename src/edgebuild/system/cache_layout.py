"""Telling edgebuild's entries of the cache from a user's files by what they are, for those that have no claim.

The first release claimed nothing. A name alone is never enough: each rule also looks for what edgebuild writes there.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from edgebuild.system.files import DRAFT, sha256_of

SCRATCH_PREFIX = "edgebuild-tmp."

_KEY = "[0-9a-f]{16}"


def recognised(area: str, folder: Path) -> list[Path]:
    """The files and folders of an area that edgebuild made. Sealed folders and models are judged elsewhere."""
    rule = _RULES.get(area)
    found = list(rule(folder)) if rule else []
    return found + drafts_in(folder)


def may_take_over(area: str, name: str, folder: Path) -> bool:
    """Whether what lies under an unclaimed name may be replaced. Only edgebuild comes upon a name with its key."""
    if re.search(rf"(^|-)({_KEY}|[0-9a-f]{{8}})\b", name):
        return True
    return is_sealed(folder / name) or folder / name in recognised(area, folder)


def drafts_in(folder: Path) -> list[Path]:
    return list(_named(folder, DRAFT.pattern))


def seal_of(folder: Path) -> Path:
    """The file that holds the hash which a folder had when edgebuild made it."""
    return folder.with_name(f"{folder.name}.sha256")


def is_sealed(folder: Path) -> bool:
    return folder.is_dir() and seal_of(folder).is_file()


def compiled_objects(folder: Path) -> list[Path]:
    """What ccache writes in its folder. Its settings are the user's."""
    return [path for path in _named(folder, "[0-9a-f]|tmp|lock") if path.is_dir()]


def is_unclaimed_compiler_cache(root: Path) -> bool:
    """edgebuild compiled here, and nothing shows that the user's own builds use `ccache` too."""
    folder = root / "ccache"
    if os.path.realpath(os.environ.get("CCACHE_DIR", "")) == os.path.realpath(folder) or folder.is_symlink():
        return False
    # ccache 3 writes this one setting by itself.
    settings = folder / "ccache.conf"
    if settings.exists() and not _starts_with(settings, r"max_size = 5\.0G\n\Z"):
        return False
    return any(_build_logs(root / "logs"))


def _built(folder: Path) -> Iterator[Path]:
    for result in _named(folder, f".+-{_KEY}"):
        yield from drafts_in(result)
        for path in result.glob("*.build.json"):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(path.read_bytes())
                wheel = path.with_name(record["wheel"])
                if record["key"] == result.name:
                    yield path
                    if sha256_of(wheel) == record["sha256"]:
                        yield wheel


def _builds(folder: Path) -> Iterator[Path]:
    for workspace in _named(folder, f".+-{_KEY}(-fetch)?"):
        if (workspace / "boot-id").is_file():
            yield workspace
    for toolchain in _named(folder, f"toolchain-{_KEY}"):
        if (toolchain / "toolchain.cmake").is_file():
            yield toolchain
    for wrappers in _named(folder, f"distcc-{_KEY}"):
        for script in wrappers.rglob("*"):
            if _starts_with(script, "#!/bin/sh\n"):
                yield script


def _sources(folder: Path) -> Iterator[Path]:
    for path in _named(folder, rf"{_KEY}\.ref"):
        if _starts_with(path, r"[0-9a-f]{40}\Z"):
            yield path


def _wheels(folder: Path) -> Iterator[Path]:
    for packed in _named(folder, f"(loader|own)-{_KEY}"):
        yield from packed.glob("edgebuild_loader_path-*.whl")
        yield from packed.glob("edgebuild_runtime-*.whl")
    for shelf in _named(folder, r"\w+-py[\d.]+-[0-9a-f]{8}"):
        yield from drafts_in(shelf)
        yield from shelf.glob("*.whl.part")
        for wheel in shelf.glob("*.whl"):
            checksum = wheel.with_suffix(".sha256")
            if wheel.is_file() and checksum.is_file() and _starts_with(checksum, sha256_of(wheel) + r"\Z"):
                yield wheel
                yield checksum


def _self_test(folder: Path) -> Iterator[Path]:
    for model in folder.glob("*"):
        if _starts_with(model / ".seal", _KEY + r"\Z"):
            yield model
    if _starts_with(folder / "red-disc.png", "\x89PNG"):
        yield folder / "red-disc.png"


def _logs(folder: Path) -> Iterator[Path]:
    yield from _build_logs(folder)
    for path in _named(folder, r"docker-.+\.log"):
        if _starts_with(path, r"\$ \S*docker "):
            yield path


def _build_logs(folder: Path) -> Iterator[Path]:
    for path in _named(folder, rf".+-{_KEY}(-fetch)?(\.try\d+)?\.log"):
        if _starts_with(path, r"\$ "):
            yield path


def _memos(folder: Path) -> Iterator[Path]:
    for path in _named(folder, _KEY):
        if _starts_with(path, r"[0-9a-f]{1,8}\n."):
            yield path


def _scratch(folder: Path) -> Iterator[Path]:
    return _named(folder, re.escape(SCRATCH_PREFIX) + "[a-z0-9_]{8}")


_RULES: dict[str, Callable[[Path], Iterator[Path]]] = {
    "built": _built,
    "builds": _builds,
    "sources": _sources,
    "wheels": _wheels,
    "self-test": _self_test,
    "logs": _logs,
    "memos": _memos,
    "scratch": _scratch,
}


def _named(folder: Path, pattern: str) -> Iterator[Path]:
    for path in sorted(folder.glob("*")):
        if re.fullmatch(pattern, path.name) and not path.is_symlink():
            yield path


def _starts_with(path: Path, pattern: str) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open(encoding="latin-1", newline="") as file:
                return re.match(pattern, file.read(256)) is not None
    return False
