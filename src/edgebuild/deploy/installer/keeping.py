"""What a new release keeps of the environment in use: genai, ORT, the application, the model and edits."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any, Iterable, NamedTuple

from edgebuild.core.errors import InstallError
from edgebuild.core.files import sha256_of
from edgebuild.core.findings import listed
from edgebuild.core.receipts import Receipt, content_of, is_same
from edgebuild.deploy.installer import distributions, model_folder, permissions
from edgebuild.deploy.installer.manifest import MANIFEST, File, Manifest, model_files, wheel_of
from edgebuild.deploy.installer.release import ACTIVATE, Release, Venv, sees_system_packages
from edgebuild.deploy.installer.store import LARGE_BYTES, Store

_SETUP_RECORD = "share/edgebuild/setup.json"
_MODEL = "model"
# What a program has recorded in its environment is not copied with each deployment.
LOOSE_FILE_LIMIT = 16 * 2**20
_LOSSES_LISTED = 50
# What tools leave in any environment, and a receipt may lack. A name that ends in a slash is an empty folder.
_LEFT_BY_TOOLS = re.compile(
    r"\.lock|lib64|include/(python[\d.]+/)?|share/edgebuild/setup\.json"
    r"|lib/[^/]+/site-packages/\.edgebuild-rollback/.*"
)
# What venv and uv make an environment of. In a release, the receipt tells those from the user's.
_MADE_BY_VENV = re.compile(
    rf"{ACTIVATE.pattern}|bin/(python[\d.]*|.thon|(deactivate|pydoc)\.bat)"
    r"|\.gitignore|CACHEDIR\.TAG|lib/[^/]+/site-packages/_virtualenv\.(py|pth)"
)


def applications_of(environment: Path, manifest: Manifest | None) -> list[str]:
    """The packages that the user gave. A manifest of format 1 does not say, and `setup` leaves none."""
    if manifest and "applications" in manifest:
        return list(manifest["applications"])
    names = distributions.not_required(distributions.installed_in(environment))
    return [name for name in names if manifest is None or name in manifest["packages"]]


def with_kept(new: Manifest, environment: Path, before: Manifest) -> Manifest:
    """`new`, with all of `before` that it does not replace. `before` describes `environment`."""
    applications = _not_replaced(applications_of(environment, before), new)
    packages, files = dict(new["packages"]), list(new["files"])
    for name in sorted(_needed(applications, environment, new)):
        wheel = wheel_of(name, before)
        if wheel:
            packages[name] = before["packages"][name]
            files.append(wheel)
    merged = {**new, "packages": packages, "files": files, "system_packages": sees_system_packages(environment)}
    if "applications" in new:
        merged["applications"] = sorted({*new["applications"], *applications})
    if before["model"] and not model_files(new):
        merged.update(model=before["model"], model_needs=before.get("model_needs", []), modes=before.get("modes", {}))
        merged["files"] += model_files(before)
        if any(file["path"] == f"{_MODEL}/genai_config.json" for file in merged["files"]):  # and not a plain graph
            merged["trials"] = _with_trial_of_model(new["trials"], environment, before)
    return merged


def installed_by_others(installed: distributions.Distributions, receipt: Receipt) -> set[str]:
    """The packages that pip, uv or `edgebuild install` put there. In an environment from `setup`, that is all."""
    records = {name: (found.info / "RECORD").relative_to(receipt.folder) for name, found in installed.items()}
    return {name for name, record in records.items() if not receipt.owns(str(record))}


def applications_in(environment: Venv) -> list[str]:
    """Those that are there now, with the ones that the user installed on the device."""
    installed = distributions.installed_in(environment.path)
    added = installed_by_others(installed, environment.receipt()).intersection(distributions.not_required(installed))
    return sorted(added.union(applications_of(environment.path, environment.manifest)).intersection(installed))


def as_installed(environment: Venv, new: Manifest, store: Store) -> Manifest:
    """Describe what is there now, and put into the store what `new` would keep of it and no deployment has sent."""
    if isinstance(environment, Release) and environment.number and not environment.manifest:
        message = (
            f"{environment.path / MANIFEST} says what the release in use holds, but it has been changed or removed."
        )
        raise InstallError("kept-file-damaged", message, "Deploy all that is needed again, with --fresh.")
    before: Manifest = environment.manifest or _model_of_setup(environment.path, new, store)
    installed = distributions.installed_in(environment.path)
    applications = applications_in(environment)
    needed = _needed(applications, environment.path, new)
    packages, files = dict(before["packages"]), list(before["files"])
    with tempfile.TemporaryDirectory(dir=store.folder.parent) as scratch:
        for name in sorted(needed & installed_by_others(installed, environment.receipt())):
            packages[name] = installed[name].version
            wheel = Path(scratch, f"{name.replace('-', '_')}-{packages[name]}-py3-none-any.whl")
            distributions.repack(installed[name], environment.path, wheel)
            files = [file for file in files if file != wheel_of(name, before)]
            files.append(store.add(wheel, f"wheels/{wheel.name}"))
    return {**before, "packages": packages, "applications": applications, "files": files}


def require_whole(files: list[File], store: Store, environment: Path) -> None:
    """Where the store's file is damaged, the environment in use may have a good one."""
    for file in files:
        if store.lacks_from(file["sha256"], file["size"]) is None:
            continue
        if content_of(environment / file["path"]) != file["sha256"]:
            raise InstallError(
                "kept-file-damaged",
                f"{file['path']} was to be kept from the release in use, but it has been changed or removed.",
                "Give it again with --wheel or --model; or keep nothing, with --fresh.",
            )
        store.add(environment / file["path"], file["path"])


def _model_of_setup(environment: Path, new: Manifest, store: Store) -> Manifest:
    record = setup_record(environment)
    model = "" if model_files(new) else model_name(record)
    paths = model_folder.files_of(Path(record["folder"]), _MODEL) if model else {}
    files = [store.add(path, place) for place, path in paths.items()]
    return {"packages": {}, "model": model, "files": files, "modes": permissions.private_modes(paths)}


def model_hashes(environment: Venv) -> dict[str, str]:
    """Of each file of its model, as it was sent. For the model that `setup` chose, as it is now."""
    if manifest := environment.manifest:
        return {file["path"]: file["sha256"] for file in model_files(manifest)}
    folder = setup_record(environment.path).get("folder")
    paths = model_folder.files_of(Path(folder), _MODEL) if folder else {}
    return {name: sha256_of(path) for name, path in paths.items()}


def lost_its_model(environment: Path) -> bool:
    return (environment / _SETUP_RECORD).exists() and not setup_record(environment)


def setup_record(environment: Path) -> dict[str, Any]:
    """What `setup` noted of its model. Empty if it noted nothing, or if the model has been removed since."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        record = dict(json.loads((environment / _SETUP_RECORD).read_bytes()))
        if Path(record["folder"]).is_dir():
            return record
    return {}


def model_name(record: dict[str, Any]) -> str:
    name = record.get("model") or ""
    return Path(name).name if name.startswith("/") else name


def _needed(applications: list[str], environment: Path, new: Manifest) -> set[str]:
    """A bundle of format 1 has no runtime, which the service and the application may use."""
    installed = distributions.installed_in(environment)
    roots = _not_replaced([*applications, distributions.RUNTIME, *distributions.ORT_AND_GENAI], new)
    if any(name in roots and name in installed for name in distributions.ORT_AND_GENAI):
        roots.append(distributions.LOADER_PATH)  # it leads them to their CUDA
    return set(_not_replaced(distributions.with_requirements(roots, installed), new))


def _not_replaced(names: Iterable[str], new: Manifest) -> list[str]:
    return [name for name in names if not distributions.is_replaced(name, new["packages"])]


def _with_trial_of_model(trials: dict[str, list[Any]], environment: Path, before: Manifest) -> dict[str, list[Any]]:
    """It is made from the self-test's, whose request is one that the new release's worker understands."""
    folder = Path(setup_record(environment).get("folder") or environment / _MODEL)
    config: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError, KeyError):  # the trial will say what is wrong with it
        config = json.loads((folder / "genai_config.json").read_bytes())["model"]
    extended = {}
    for provider, own in trials.items():
        extended[provider] = [*own, _trial_like(own[0], before["model"], config)] if own else []
    return extended


def _trial_like(self_test: dict[str, Any], subject: str, config: dict[str, Any]) -> dict[str, Any]:
    """A vision model gets the self-test's picture. Any model may be the user's own, so it need not be right."""
    request = {**self_test["request"], "model": _MODEL, "is_known": False}
    sees = "vision" in config or config.get("type") == "phi3v"
    question = "What is the capital of France?"
    if "trial" in request:
        request["trial"] = {**request["trial"], "tries_processor": False, "expected": r"\bred\b"}
        if not sees:
            request["trial"].update(question=question, expected=r"\bParis\b", shows_disc=False)
    else:  # for the worker in a bundle of 0.1.0
        if "context_length" in config:
            request["max_length"] = min(request["max_length"], config["context_length"])
        if not sees:
            request.update(prompts=[question], questions=[question], images=[])
    return {"subject": subject, "request": request, "expected": ""}


class _Stamp(NamedTuple):
    """It changes whenever the file does."""

    inode: int = 0
    size: int = 0
    changed: int = 0


class Edits:
    """Files that were changed, removed or added, and empty folders. What pip did counts as packages instead."""

    def __init__(self, environment: Venv) -> None:
        self.environment = environment
        self._receipt = receipt = environment.receipt()
        names = sorted(environment.edits(receipt) + environment.empty_folders(receipt))
        names = [name for name in names if not _LEFT_BY_TOOLS.fullmatch(name)]
        self.is_pristine = not names
        self.changed = [name for name in names if name in receipt.entries]
        installed = distributions.installed_in(environment.path)
        by_pip = installed_by_others(installed, receipt)
        found: set[str] = set()
        for package, distribution in installed.items():
            read = distributions.edits_since_installed if package in by_pip else distributions.repacked_edits
            found.update(os.path.relpath(path, environment.path) for path in read(distribution))
        self._owners = distributions.owners(installed, environment.path) if names or found else {}
        for name in names:
            if self._owners.get(name) in by_pip or name == "pyvenv.cfg":
                continue
            if name in receipt.entries:
                is_uninstalled = name.startswith(("lib/", "bin/")) and name not in self._owners
                if not is_uninstalled or self.exists(name):
                    found.add(name)
            elif receipt.entries or not _MADE_BY_VENV.fullmatch(name):
                found.add(name)
        if not receipt.entries:
            found.update(_edited_activate_scripts(environment.path))
        self.names = sorted(found)
        self._stamps = {name: _stamp(environment.path / name) for name in self.names}
        self._carried: dict[str, _Stamp] = {}  # each as it was before it was copied

    def since(self, place: Venv | None = None) -> Edits:
        """The edits as they are now, which know what these have carried. The environment may have moved to `place`."""
        later = Edits(place or self.environment)
        later._carried = self._carried
        return later

    def differing_from(self, other: Edits) -> list[str]:
        return sorted({name for name, _ in self._stamps.items() ^ other._stamps.items()})

    def exists(self, name: str) -> bool:
        path = self.environment.path / name
        return path.is_symlink() or (path.exists() and path.is_dir() == name.endswith("/"))

    def to_keep(self, sent: Manifest, manifest: Manifest) -> list[str]:
        """Those that the release with `manifest` gets. Of a wheel that is `sent`, see `still_current`."""
        before = self.environment.manifest
        return [name for name in self.names if self.exists(name) and self._stays(name, before, sent, manifest)]

    def still_current(self, names: list[str], sent: Manifest, release: Venv) -> list[str]:
        """Without the files of which a wheel that is `sent` has given `release` a new version, or none."""
        resent = {name for name in names if self._owners.get(name) in sent["packages"]}
        if not resent:
            return names
        old, new = distributions.recorded_hashes(self.environment.path), distributions.recorded_hashes(release.path)
        return [name for name in names if name not in resent or old[name] == new.get(name)]

    def carry(self, names: list[str], release: Venv) -> list[str]:
        """Copy these into the new release. Returns lines that say what became of each edit."""
        current = {name for name in names if self._carried.get(name) == self._stamps[name]}
        for name in self._carried.keys() - current:
            if not (name.endswith("/") or self._is_edit(name)):
                (release.path / name).unlink(missing_ok=True)
        kept = {name for name in names if name in current or self._copy(name, release.path / name)}
        self._carried = {name: self._stamps[name] for name in kept}
        fates = {
            "your files and edits are kept": sorted(kept),
            f"your files and edits are not kept, and stay in {self._resting_place}": [
                name for name in self.names if name not in kept and self.exists(name)
            ],
            "removed files are put back": [
                name for name in self.names if not self.exists(name) and (release.path / name).exists()
            ],
        }
        return [f"{fate}: {listed(found, _LOSSES_LISTED)}" for fate, found in fates.items() if found]

    def lacking_in(self, other: Venv) -> list[str]:
        """Those that `other` does not have as they are here."""
        return [
            name
            for name in self.names
            if self.exists(name) and not is_same(self.environment.path / name, other.path / name)
        ]

    @property
    def _resting_place(self) -> str:
        return f"release {self.environment.number if isinstance(self.environment, Release) else 0}"

    def _is_edit(self, name: str) -> bool:
        """And not a file that the user added."""
        return name in self._receipt.entries or name in self._owners or bool(ACTIVATE.fullmatch(name))

    def _copy(self, name: str, place: Path) -> bool:
        """A file that the user added gives way to one of the release."""
        source = self.environment.path / name
        with contextlib.suppress(PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError):
            if name.endswith("/"):
                os.listdir(source)  # noqa: PTH208 - it fails for a folder that only looks empty
                place.mkdir(parents=True, exist_ok=True)
                return True
            is_free = self._is_edit(name) or not os.path.lexists(place)
            if is_free and (source.is_symlink() or source.is_file()):  # and no socket or pipe
                place.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy2(source, f"{place}.edited", follow_symlinks=False)).replace(place)
                return True
        return False

    def _stays(self, name: str, before: Manifest | None, sent: Manifest, manifest: Manifest) -> bool:
        database = re.sub(r"-(wal|shm|journal)$", "", name)  # SQLite's files are of use only together
        size = max(self._stamps.get(database + end, _Stamp()).size for end in ("", "-wal", "-shm", "-journal"))
        is_added = name not in self._receipt.entries
        if name in self._owners:
            owner = self._owners[name]
            return owner in manifest["packages"] and (owner not in sent["packages"] or size <= LARGE_BYTES)
        if not name.startswith("model/"):
            return (is_added or bool(ACTIVATE.fullmatch(name))) and size <= LOOSE_FILE_LIMIT
        hashes = {file["path"]: file["sha256"] for file in model_files(sent)}
        if not hashes:
            return True
        if not before or before["model"] != sent["model"] or hashes.get(name, "") != self._receipt.written(name):
            return False
        # Small files are edited. A large one that is sent again is more likely to have been damaged.
        return is_added or size <= LARGE_BYTES


def left_behind(current: Release, target: Release) -> list[str]:
    """The target comes back as it was, since an edit may be the very thing to get away from."""
    names = Edits(current).lacking_in(target)
    return [f"your files and edits stay behind in {current.path}: {listed(names, _LOSSES_LISTED)}"] if names else []


def _edited_activate_scripts(environment: Path) -> list[str]:
    """`setup` leaves no receipt of them, but all were written in the same moment."""
    names = filter(ACTIVATE.fullmatch, (f"bin/{path.name}" for path in environment.glob("bin/*")))
    dates = {name: (environment / name).lstat().st_mtime for name in names}
    return [name for name, date in dates.items() if abs(date - statistics.median_low(dates.values())) > 1]


def _stamp(path: Path) -> _Stamp:
    with contextlib.suppress(OSError):
        status = path.lstat()
        return _Stamp(status.st_ino, status.st_size, status.st_ctime_ns)
    return _Stamp()
