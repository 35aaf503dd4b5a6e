"""What a device runs, what a rollback would restore, and how a new release differs."""

from __future__ import annotations

import contextlib
import mmap
from pathlib import Path
from typing import Any, Iterator, Sequence

from edgebuild.core.findings import listed
from edgebuild.deploy.installer import distributions, keeping
from edgebuild.deploy.installer.edits import Edits
from edgebuild.deploy.installer.history import Attempt, History
from edgebuild.deploy.installer.manifest import Manifest, model_files, own_python, wheel_of
from edgebuild.deploy.installer.private import doubtful_on, private_in, private_on
from edgebuild.deploy.installer.release import Release, Venv
from edgebuild.deploy.installer.releases import Releases
from edgebuild.deploy.installer.service import Service
from edgebuild.wheels.builds import identity_of

NOT_CHANGED = "the last deployment did not change this device"
_MARK_LETTERS = 12
_CUDA_PROVIDER = "libonnxruntime_providers_cuda.so"


def status(venv: str, attempt: Attempt | None = None) -> dict[str, Any]:
    """With an `attempt`, the device first notes that this deployment has begun."""
    releases = Releases(venv)
    if attempt:
        releases.note(attempt)
    history, current = releases.history(), releases.current
    others = [contents_of(release) for release in releases.others]
    previous = next((other for other in others if other["release"] == history.before), None)
    why_no_previous = _why_no_rollback(history, current, has_earlier=previous is not None)
    files = {release.number: _file_marks(release) for release in (*releases.others, *filter(None, [current]))}
    site = releases.link / f"lib/python{own_python()}/site-packages"  # another Python's packages cannot be kept
    keepable = [each for each in distributions.installed_in(releases.link).values() if each.info.parent == site]
    return {
        "venv": str(releases.link),
        "current": contents_in_use(releases),
        "previous": None if why_no_previous else previous,
        "why_no_previous": why_no_previous,
        "files": list(files.items()),
        "brought": sorted(set(files.get(history.after or 0, ())) - set(files.get(history.before or 0, ()))),
        "releases": others,
        "stack": _stack(keepable, site),
        "libraries": [each[:3] for each in keepable if each.name not in distributions.STACK],
        "private": sorted(private_on(releases)),
        "doubtful": doubtful_on(releases),
        "attempt": history.attempt,
        "runs": history.runs,
        "service": Service(releases.link).state(),
    }


def _stack(installed: list[distributions.Distribution], site: Path) -> dict[str, Any]:
    found = [each for each in installed if each.name in distributions.ORT_AND_GENAI]
    libraries = sorted(site.glob("onnxruntime*/**/lib*.so*"))
    return {
        "packages": {each.name: each.version for each in found},
        "requirements": {each.name: each.requires for each in found},
        "libraries": [path.name for path in libraries],
        "comments": [_kernel_comment(path) for path in libraries if path.name == _CUDA_PROVIDER],
    }


def _kernel_comment(provider: Path) -> str:
    """What an ONNX Runtime that edgebuild compiled says of the kernels that it lacks."""
    with contextlib.suppress(OSError, ValueError), provider.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        start = content.rfind(b"edgebuild-kernels ")
        if start >= 0:
            return content[start : content.find(b"\0", start)].decode()
    return ""


def _why_no_rollback(history: History, current: Release | None, *, has_earlier: bool) -> str:
    if current is None:
        return "no deployment has changed this device"
    if not history.is_undone_with(None):
        return NOT_CHANGED
    if current.number != history.after:
        return "the last deployment is rolled back already"
    return "" if has_earlier else "there is no release from before the last deployment"


def _file_marks(release: Release) -> list[str]:
    """Enough of each hash to compare devices by. edgebuild's own files say nothing of what the operator sent."""
    own = ("share/", "wheels/edgebuild_")
    return [file["sha256"][:_MARK_LETTERS] for file in release.files if not file["path"].startswith(own)]


def deployment(
    releases: Releases, *, changed: bool, results: Sequence[dict[str, Any]] = (), changes: Sequence[str] = ()
) -> dict[str, Any]:
    """What is in use when a deployment or a rollback ends."""
    current = releases.current
    environment = current or Venv(releases.link)
    packages = {name: each.version for name, each in distributions.installed_in(environment.path).items()}
    return {
        "venv": str(releases.link),
        "release": current.number if current else None,
        "packages": packages or (environment.manifest or {}).get("packages", {}),  # format 1 needs no metadata
        "applications": keeping.applications_in(environment),
        "private": sorted(private_in(environment)),
        "model": model_of(environment),
        "changed": changed,
        "changes": changes,
        "results": results,
        "service": Service(releases.link).state(),
    }


def contents_in_use(releases: Releases) -> dict[str, Any] | None:
    if releases.current:
        return contents_of(releases.current)
    if (releases.link / "pyvenv.cfg").is_file():
        return _contents(Venv(releases.link), None)
    return None


def contents_of(release: Release) -> dict[str, Any]:
    return _contents(release, release.number)


def changes(old: Venv | None, new: Venv, sent: Manifest | None = None) -> list[str]:
    """One line for each package or model that comes, goes or changes, also under the same name.

    A deployment changes no content but what was `sent`, though it packs what pip installed anew.
    """
    return [*_package_changes(old, new, sent), *_model_changes(old, new, sent)]


def _package_changes(old: Venv | None, new: Venv, sent: Manifest | None) -> Iterator[str]:
    before, after = distributions.installed_in(old.path) if old else {}, distributions.installed_in(new.path)
    manifests = [each.manifest for each in (old, new) if each and each.manifest]
    for name in sorted({*before, *after}):
        if name not in after:
            yield f"{name} {before[name].version} is removed"
        elif name not in before:
            yield f"{name} {after[name].version} is added"
        elif before[name].version != after[name].version:
            yield f"{name} {before[name].version} becomes {after[name].version}"
        elif sent is None or name in sent["packages"]:
            alike = [each for each in manifests if each["packages"].get(name) == after[name].version]
            wheels = {wheel["sha256"] for wheel in (wheel_of(name, each) for each in alike) if wheel}
            if len(wheels) > 1 or identity_of(before[name].info) != identity_of(after[name].info):
                yield f"{name} {before[name].version} is replaced by another wheel of that version"


def _model_changes(old: Venv | None, new: Venv, sent: Manifest | None) -> Iterator[str]:
    before, after = model_of(old) if old else "", model_of(new)
    if before and not after:
        yield f"the model {before} is removed"
    elif after and not before:
        yield f"the model {after} is added"
    elif before != after:
        yield f"the model {before} is replaced by {after}"
    elif old and (model_files(sent) if sent else old.manifest and new.manifest):
        other = keeping.model_hashes(old).items() ^ keeping.model_hashes(new).items()
        if names := sorted({name.partition("/")[2] for name, _ in other}):
            yield f"the model {before} gets other files: {listed(names)}"


def model_of(environment: Venv) -> str:
    manifest = environment.manifest
    return str(manifest["model"]) if manifest else keeping.model_name(keeping.setup_record(environment.path))


def _contents(environment: Venv, number: int | None) -> dict[str, Any]:
    """The packages are those that are there now, so one that pip has added shows too."""
    installed, manifest = distributions.installed_in(environment.path), environment.manifest
    requirements = {}
    for application in keeping.applications_in(environment):
        needed = distributions.with_requirements([application], installed)
        requirements[application] = sorted({text for name in needed for text in installed[name].requires})
    return {
        "release": number,
        "packages": {name: distribution.version for name, distribution in installed.items()},
        "applications": sorted(requirements),
        "requirements": requirements,
        "model": model_of(environment),
        "model_needs": manifest.get("model_needs", []) if manifest else [],
        "private": sorted(private_in(environment)),
        "edits": Edits(environment).names if manifest else [],
        "by_pip": sorted(distributions.installed_by_others(installed, environment.receipt())) if manifest else [],
    }
