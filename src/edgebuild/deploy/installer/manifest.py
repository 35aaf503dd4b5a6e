"""A manifest as a device reads it: from a bundle, and against its own system. deploy/bundle.py defines it."""

from __future__ import annotations

import hashlib
import json
import platform
import re
import sys
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any, Dict, Iterator

from edgebuild.core import events
from edgebuild.core.errors import InputError
from edgebuild.deploy.installer.distributions import normalised
from edgebuild.deploy.installer.store import chunks_of
from edgebuild.wheels.staging import leaves_its_folder

Manifest = Dict[str, Any]
File = Dict[str, Any]

MANIFEST = "manifest.json"
NEWEST_FORMAT = 4
_FOLDERS = ("wheels", "model", "share")
_TRIAL = {"subject": str, "request": dict, "expected": str}
_SHAPE = {
    "format": int,
    "target": str,
    "needs": {"arch": str, "python": str, "glibc": str, "l4t": [str], "soc": str, "libraries": [str]},
    "packages": dict,
    "model": str,
    "unpacked_bytes": int,
    "files": [{"path": str, "size": int, "sha256": str}],
    "trials": {"cpu": [_TRIAL], "cuda": [_TRIAL]},
}
MANIFEST_LIMIT = 16 * 2**20
_LIBRARY_FOLDERS = ("usr/local/cuda*/lib64", "usr/lib/*-linux-gnu")


def model_files(manifest: Manifest) -> list[File]:
    return [file for file in manifest["files"] if file["path"].startswith("model/")]


def wheel_of(name: str, manifest: Manifest) -> File | None:
    return next((dict(file) for file in manifest["files"] if package_of(file["path"]) == name), None)


def private_of(manifest: Manifest) -> set[str]:
    """The packages that are the user's own. Before format 4, that is known only of those that were given."""
    return set(manifest["private"] if "private" in manifest else manifest.get("applications", ()))


def wheels_in_order(manifest: Manifest) -> list[File]:
    """As they are installed. Of two with the same file the later wins, so the user's own come last."""
    wheels = [file for file in manifest["files"] if file["path"].startswith("wheels/")]
    return sorted(wheels, key=lambda file: package_of(file["path"]) in manifest.get("applications", ()))


def package_of(path: str) -> str:
    """Empty unless the file of a manifest is a wheel."""
    folder, _, filename = path.partition("/")
    return normalised(filename.partition("-")[0]) if folder == "wheels" else ""


def identity(manifest: Manifest) -> object:
    """Two manifests with the same identity make the same release."""
    files = {file["path"]: file["sha256"] for file in manifest["files"]}
    applications, modes = set(manifest.get("applications", ())), manifest.get("modes", {})
    return files, modes, applications, manifest["model"], manifest.get("system_packages", False)


def _manifest_faults(manifest: Any) -> list[str]:
    """Why this is no manifest that can be acted on."""
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > NEWEST_FORMAT:
        raise InputError(
            "format-too-new",
            f"The bundle has format {version}; this edgebuild reads up to {NEWEST_FORMAT}.",
            "Upgrade edgebuild, or let the bundle install itself with `sh`.",
        )
    shape = _SHAPE if version == 1 else {**_SHAPE, "applications": [str], "model_needs": [dict]}
    if not _has_shape(manifest, shape) or not manifest["trials"]["cpu"]:
        return ["Its manifest lacks an entry, or has one of the wrong kind."]
    faults = []
    if not all(_has_shape(manifest.get(key, []), [str]) for key in ("private", "restricted", "relies_on")):
        faults.append("Its manifest has a list of packages of the wrong kind.")
    modes = manifest.get("modes", {})
    if not isinstance(modes, dict) or not all(map(_is_mode_in_model, modes.items())):
        faults.append("Its manifest has a mode of the wrong kind, or for something outside the model.")
    for file in manifest["files"]:
        is_placed_well = not leaves_its_folder(file["path"]) and file["path"].partition("/")[0] in _FOLDERS
        if not is_placed_well or not re.fullmatch(r"[0-9a-f]{64}", file["sha256"]):
            faults.append(f"Its manifest lists {file['path']!r}, which leaves its folder or has no hash.")
    return faults


def _is_mode_in_model(entry: tuple[str, Any]) -> bool:
    name, mode = entry
    return name.partition("/")[0] == "model" and not leaves_its_folder(name) and isinstance(mode, int)


def _has_shape(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_has_shape(value.get(key), inner) for key, inner in shape.items())
    if isinstance(shape, list):
        return isinstance(value, list) and all(_has_shape(item, shape[0]) for item in value)
    return isinstance(value, shape)


def verified_manifest(bundle: str) -> Manifest:
    """The manifest, once every file is known to be as it says."""
    try:
        with events.step("Verifying the bundle"), zipfile.ZipFile(bundle) as archive:
            manifest = _read_manifest(archive)
            for file in manifest["files"]:
                with archive.open(_member(archive, file["path"], file["size"])) as member:
                    if _sha256_of(member) != file["sha256"]:
                        raise ValueError(f"{file['path']} does not have the SHA-256 that the manifest gives.")
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as cause:
        raise InputError(
            "bundle-invalid",
            f"{bundle} is damaged, cut short or no bundle.\n{getattr(cause, 'strerror', None) or cause}",
            "Check the path, or copy it again.",
        ) from cause
    return manifest


def bundled_content(bundle: str, file: File, offset: int) -> Iterator[bytes]:
    with zipfile.ZipFile(bundle) as archive, archive.open(file["path"]) as member:
        member.seek(offset)
        yield from chunks_of(member)


def _sha256_of(member: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks_of(member):
        digest.update(chunk)
    return digest.hexdigest()


def _read_manifest(archive: zipfile.ZipFile) -> Manifest:
    for name in archive.namelist():
        if leaves_its_folder(name.rstrip("/")):
            raise ValueError(f"Its member {name!r} leaves its folder.")
    manifest: Manifest = json.loads(archive.read(_member(archive, MANIFEST, MANIFEST_LIMIT)))
    faults = _manifest_faults(manifest)
    if faults:
        raise ValueError(faults[0])
    return manifest


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> zipfile.ZipInfo:
    member = archive.NameToInfo.get(name)
    if not member or member.file_size > limit:
        raise ValueError(f"{name} is missing, or larger than {limit} bytes.")
    return member


def own_python() -> str:
    return "{}.{}".format(*sys.version_info)


def misfits(needs: dict[str, Any], top: Path) -> Iterator[str]:
    """Each need that the system under `top` does not meet. An empty need is met by all."""
    if needs["arch"] != platform.machine():
        yield f"It is for {needs['arch']}, and this is {platform.machine()}."
    if needs["python"] != own_python():
        yield f"It is for Python {needs['python']}, and {sys.executable} is {own_python()}."
    glibc = platform.libc_ver()[1]
    if _numbers(needs["glibc"]) > _numbers(glibc):
        yield f"It is for glibc {needs['glibc']} or newer, and this is {glibc}."
    l4t = _l4t(top)
    if needs["l4t"] and l4t not in needs["l4t"]:
        found = f"has L4T {l4t}" if l4t else "is no Jetson"
        yield f"It is for the JetPack with L4T {' or '.join(needs['l4t'])}, and this {found}."
    socs = jetson_socs(top)
    if needs["soc"] and socs and needs["soc"] not in socs:
        yield f"It is for the GPU of a {needs['soc']}, and this is a {socs[0]}."
    for library in needs["libraries"]:
        if not any(any(top.glob(f"{folder}/{library}*")) for folder in _LIBRARY_FOLDERS):
            yield f"It needs {library}, which is not installed."


def jetson_socs(top: Path) -> list[str]:
    """Empty on any other machine, and in a container, which hides the device tree."""
    return re.findall(r"nvidia,(tegra\d+)", _text(top / "proc/device-tree/compatible"))


def _l4t(top: Path) -> str:
    """Major and minor."""
    found = re.search(r"R(\d+) .*?REVISION: *(\d+)", _text(top / "etc/nv_tegra_release"))
    if not found:
        core_package = r"^Package: nvidia-l4t-core\n(?:.+\n)*?Version: (\d+)\.(\d+)"
        found = re.search(core_package, _text(top / "var/lib/dpkg/status"), re.MULTILINE)
    return f"{found[1]}.{found[2]}" if found else ""


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
