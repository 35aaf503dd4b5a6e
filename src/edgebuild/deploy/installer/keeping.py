"""What a new release keeps of the environment in use: genai, ORT, the application and the model."""

from __future__ import annotations

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any, Iterable

from edgebuild.core.errors import InstallError
from edgebuild.core.files import sha256_of
from edgebuild.core.receipts import content_of
from edgebuild.deploy.installer import distributions, model_folder, permissions
from edgebuild.deploy.installer.manifest import MANIFEST, File, Manifest, model_files, package_of, private_of, wheel_of
from edgebuild.deploy.installer.release import Release, Venv, sees_system_packages
from edgebuild.deploy.installer.store import Store

_SETUP_RECORD = "share/edgebuild/setup.json"
_MODEL = "model"


def applications_of(environment: Path, manifest: Manifest | None) -> list[str]:
    """The packages that the user gave. A manifest of format 1 does not say, and `setup` leaves none."""
    if manifest and "applications" in manifest:
        return list(manifest["applications"])
    names = distributions.not_required(distributions.installed_in(environment))
    return [name for name in names if manifest is None or name in manifest["packages"]]


def with_kept(new: Manifest, environment: Path, before: Manifest) -> Manifest:
    """`new`, with all of `before` that it does not replace. `before` describes `environment`."""
    applications = _not_replaced(applications_of(environment, before), new)
    needed = _needed(applications, environment, new)
    kept = [file for file in before["files"] if package_of(file["path"]) in needed]
    names = [package_of(file["path"]) for file in kept]
    packages = {**new["packages"], **{name: before["packages"][name] for name in names}}
    files = [*kept, *new["files"]]
    merged = {**new, "packages": packages, "files": files, "system_packages": sees_system_packages(environment)}
    merged.pop("relies_on", None)
    merged["private"] = sorted(private_of(new) | private_of(before).intersection(names))
    if "applications" in new:
        merged["applications"] = sorted({*new["applications"], *applications})
    if before["model"] and not model_files(new):
        merged.update(model=before["model"], model_needs=before.get("model_needs", []), modes=before.get("modes", {}))
        merged["files"] += model_files(before)
        if any(file["path"] == f"{_MODEL}/genai_config.json" for file in merged["files"]):  # and not a plain graph
            merged["trials"] = _with_trial_of_model(new["trials"], environment, before)
    return merged


def applications_in(environment: Venv) -> list[str]:
    """Those that are there now, with the ones that the user installed on the device."""
    installed = distributions.installed_in(environment.path)
    added = distributions.installed_by_others(installed, environment.receipt()).intersection(
        distributions.not_required(installed)
    )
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
        for name in sorted(needed & distributions.installed_by_others(installed, environment.receipt())):
            packages[name] = installed[name].version
            wheel = Path(scratch, f"{name.replace('-', '_')}-{packages[name]}-py3-none-any.whl")
            distributions.repack(installed[name], environment.path, wheel)
            files = [file for file in files if file != wheel_of(name, before)]
            files.append(store.add(wheel, f"wheels/{wheel.name}"))
    private = sorted(private_of(before))
    return {**before, "packages": packages, "applications": applications, "private": private, "files": files}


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
    needed = distributions.with_requirements(roots, installed) | (installed.keys() & new.get("relies_on", ()))
    return set(_not_replaced(needed, new))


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
