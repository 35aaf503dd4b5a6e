"""Bringing edgebuild's own copy of the runtime to an environment. No index is ever asked for that name."""

import functools
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edgebuild import RUNTIME_PROJECT
from edgebuild.core import events
from edgebuild.core.cache import Cache, fingerprint
from edgebuild.core.errors import DownloadError
from edgebuild.core.files import replacing
from edgebuild.core.findings import warning
from edgebuild.targets.binary.wheel import Wheel
from edgebuild.targets.distributions import importable_from
from edgebuild.targets.interpreter import Interpreter
from edgebuild.wheels.environment import Environment
from edgebuild.wheels.packing import pack_wheel
from edgebuild.wheels.resolver import Compatibility
from edgebuild.wheels.wheelhouse import Wheelhouse

RUNTIME = "edgebuild-runtime"


def runtime_requirements() -> list[str]:
    """The server's too. NumPy is left out, since which one suits is for genai's plan to say."""
    declared = [*_project()["dependencies"], *_project()["optional-dependencies"]["server"]]
    return [text for text in declared if Requirement(text).name != "numpy"]


def runtime_wheel(cache: Cache) -> Wheel:
    """Its version ends in a hash of its content, so that a changed runtime is another version."""
    source, project = RUNTIME_PROJECT / "src", _project()
    files = {
        str(path.relative_to(source)): path.read_text(encoding="utf-8")
        for path in sorted(source.rglob("[!.]*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    metadata = [f"Requires-Python: {project['requires-python']}", "Provides-Extra: server"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in runtime_requirements()]
    version = f"{project['version']}+h{fingerprint([files, metadata, project['scripts']])[:8]}"
    return pack_wheel("edgebuild_runtime", version, files, cache, metadata=metadata, scripts=project["scripts"])


def runtime_with_dependencies(environment: Environment, wheelhouse: Wheelhouse) -> list[Wheel]:
    """What an environment needs for the runtime. Nothing, if some of it cannot be had: genai works without."""
    runtime = runtime_wheel(wheelhouse.cache)
    try:
        return [runtime, *wheelhouse.dependencies([runtime], (), environment.versions(), environment.interpreter.path)]
    except DownloadError as failure:
        message = f"edgebuild_runtime was not installed or updated, so your own programs may lack it.\n{failure}"
        fix = "Run `edgebuild setup` again with a network. `run` and `chat` work without it."
        events.report(warning("runtime-not-installed", message, fix))
        return []


def lent_libraries(interpreter: Interpreter, cache: Cache, names: Collection[str] = ()) -> Path | None:
    """A folder for the path of a Python that lacks these of the runtime's libraries, or by default any of them.

    It lies in the cache, so the environment stays as it is. None means that nothing is lacking.
    """
    target = Compatibility.of_interpreter(interpreter)
    wanted = [Requirement(text) for text in runtime_requirements()]
    wanted = [each for each in wanted if target.applies(each, extra="") and (not names or each.name in names)]
    present = importable_from(map(Path, interpreter.path))
    found = [present.get(canonicalize_name(each.name)) for each in wanted]
    if all(has and each.specifier.contains(has.version, True) for each, has in zip(wanted, found, strict=True)):
        return None
    # A model's start should not wait for a network.
    return unpacked(Wheelhouse(target, cache).dependencies([], map(str, wanted), {}, trusts_cache=True), cache)


def unpacked(wheels: Collection[Wheel], cache: Cache) -> Path:
    """A folder in the cache from which they can be imported."""
    folder = cache.entry("wheels", f"lent-{fingerprint(sorted(wheel.filename for wheel in wheels))}")
    with cache.lock(folder.name):
        if not folder.exists():
            with replacing(folder, own_folder=True) as draft:
                for wheel in wheels:
                    with zipfile.ZipFile(wheel.path) as archive:
                        archive.extractall(draft)
    return folder


@functools.cache
def _project() -> dict[str, Any]:
    project: dict[str, Any] = msgspec.toml.decode((RUNTIME_PROJECT / "pyproject.toml").read_bytes())["project"]
    return project
