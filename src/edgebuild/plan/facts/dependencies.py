"""The dependencies that the user has already, as candidates: wheels that `--wheel` names, and what is installed."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from edgebuild.core.cache import Cache, stamp
from edgebuild.core.errors import InputError
from edgebuild.plan.facts.provenance import provenance_of, source_now, with_source
from edgebuild.plan.facts.record import own_record
from edgebuild.plan.facts.wheels import inspected, specifiers_in
from edgebuild.plan.request import InstalledPackage, LocalWheel, Prebuilt, Request, is_onnxruntime
from edgebuild.targets.binary.elf import MAGIC, read_elf
from edgebuild.targets.binary.wheel import read_wheel
from edgebuild.targets.distributions import Distribution, installed_distributions
from edgebuild.targets.interpreter import Interpreter
from edgebuild.wheels.environment import require_distinct
from edgebuild.wheels.recipe.format import Recipe

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.(\d+)")


def with_given_wheels(request: Request, paths: Sequence[Path], cache: Cache) -> Request:
    wheels = [read_wheel(path) for path in paths]
    require_distinct(wheels)
    given: list[Prebuilt] = []
    for wheel in wheels:
        package = next((each for each in request.dependencies if wheel.name in each.distributions), None)
        if package is None:
            names = ", ".join(each.name for each in request.dependencies) or "nothing"
            message = f"--wheel {wheel.path} holds {wheel.name}, and {request.recipe.name} depends on {names}."
            raise InputError("flag-invalid", message, "Leave it out, or add that package to the recipe's `depends`.")
        candidate = LocalWheel(
            recipe=package, version=wheel.version, distribution=wheel.name, has_cuda=False, path=str(wheel.path)
        )
        if package.stage.headers:
            record = own_record(wheel, cache)
            made_from = provenance_of(record.spec) if record else None
            candidate = with_source(candidate, source_now(candidate, cache), made_from)
        given.append(inspected(candidate, wheel, request, cache))
    return _offering(request, given, settled=given)


def with_installed(request: Request, interpreter: Interpreter, cache: Cache) -> Request:
    packages = list(_that_may_be_installed(request))
    installed = installed_distributions(interpreter, cache) if packages else {}
    found = []
    for package in packages:
        distributions = [installed[name] for name in package.distributions if name in installed]
        found += [_candidate(package, each, cache) for each in distributions if _is_version(each.version)]
    return _with_these_installed(request, found)


def with_installed_by_name(request: Request) -> Request:
    """Of a device that is not at hand only versions are known, so each is taken to be a build for its GPU."""
    listed = request.target.packages
    found = [
        InstalledPackage(recipe=package, version=listed[name], distribution=name, has_cuda=package.uses_cuda)
        for package in _that_may_be_installed(request)
        for name in package.distributions
        if _is_version(listed.get(name, ""))
    ]
    return _with_these_installed(request, found)


def _that_may_be_installed(request: Request) -> Iterator[Recipe]:
    """What is installed says nothing of the edits to a user's own recipe or source since. ORT has its own flags."""
    for package in filter(request.may_download, request.dependencies):
        if package.name in request.own or (package.has_source and request.defines_for(package)):
            continue
        if not is_onnxruntime(package):
            yield package


def _with_these_installed(request: Request, found: Sequence[Prebuilt]) -> Request:
    """One that has a recipe is compiled where it does not suit. Any other is never replaced."""
    return _offering(request, found, settled=[each for each in found if not each.recipe.has_source])


def _offering(request: Request, candidates: Sequence[Prebuilt], *, settled: Sequence[Prebuilt]) -> Request:
    names = (*request.settled, *(candidate.recipe.name for candidate in settled))
    return dataclasses.replace(request, wheels=(*candidates, *request.wheels), settled=names)


def _is_version(text: str) -> bool:
    """Ubuntu's own packages have versions such as 1.1build1."""
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _candidate(package: Recipe, installed: Distribution, cache: Cache) -> InstalledPackage:
    has_cuda, cuda = False, None
    if package.uses_cuda:
        question = ["CUDA of", stamp(installed.info)]
        has_cuda, cuda = cache.remember(question, tuple[bool, int | None], lambda: _cuda_of(installed))
    return InstalledPackage(
        recipe=package,
        version=installed.version,
        distribution=installed.name,
        has_cuda=has_cuda,
        cuda=cuda,
        requires=specifiers_in(installed.requires),
    )


def _cuda_of(installed: Distribution) -> tuple[bool, int | None]:
    """Whether it holds GPU code, and the major version of the CUDA runtime that this loads."""
    for name in filter(_LIBRARY.search, installed.files):
        path = installed.location / name
        if _is_elf(path) and (elf := read_elf(path)).fatbins:
            runtime = next(filter(None, map(_CUDA_RUNTIME.match, elf.needed)), None)
            return True, int(runtime[1]) if runtime else None
    return False, None


def _is_elf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
