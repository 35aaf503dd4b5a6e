"""All that one target needs, as a Shipment: wheels, the self-test, perhaps a model, and the tests of them."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import DownloadError
from edgebuild.core.events import require
from edgebuild.core.files import READ_BY_ALL, write_atomically
from edgebuild.core.findings import Finding, error
from edgebuild.deploy.client import GUEST
from edgebuild.deploy.installer.distributions import STACK
from edgebuild.deploy.installer.model_folder import files_of
from edgebuild.deploy.installer.permissions import private_modes
from edgebuild.deploy.kept import Kept
from edgebuild.deploy.manifest import File, Manifest, Needs, PackedTrial, Shipment
from edgebuild.deploy.opencv import JETPACKS_OPENCV, has_own_opencv, numpy_conflict
from edgebuild.models.compatibility import RuntimeVersions
from edgebuild.models.graph_files import read_plain_graph
from edgebuild.models.inference.trials import knows_the_answer, trial_for
from edgebuild.models.inspection import inspect_folder
from edgebuild.models.needs import Need, Provider
from edgebuild.models.obtain import obtain_model, self_test_model
from edgebuild.models.quirks import export_for
from edgebuild.models.source import local_folder
from edgebuild.models.survey import Survey
from edgebuild.plan.facts.ready import ShippingPlan
from edgebuild.targets.audit.verdict import audit_together
from edgebuild.targets.binary.wheel import Wheel, open_wheel
from edgebuild.targets.distributions import CUDA_GENAI, GENAI_DISTRIBUTIONS
from edgebuild.wheels.choosing import OnlyPublicError
from edgebuild.wheels.in_force import in_force
from edgebuild.wheels.loader_path import loader_folders, loader_wheel
from edgebuild.wheels.resolver import Compatibility, ProjectVersion
from edgebuild.wheels.runtime_wheel import RUNTIME, runtime_wheel
from edgebuild.wheels.wheel_cache import is_restricted
from edgebuild.wheels.wheelhouse import Wheelhouse
from edgebuild_runtime import gpu
from edgebuild_runtime.folder import RELEASE_MODEL, RELEASE_SELF_TEST
from edgebuild_runtime.trial import SELF_TEST as SELF_TEST_TRIAL
from edgebuild_runtime.trial import Trial, red_disc

# Places in a release.
MODEL = RELEASE_MODEL
SHARED = "share/edgebuild"
SELF_TEST = RELEASE_SELF_TEST
PICTURE = f"{SHARED}/red-disc.png"

_BLOCK_BYTES = 4096


class _Wheels(NamedTuple):
    wheels: list[Wheel]
    private: list[str]  # the names of those that are the user's own
    public: list[str]  # of those that are shown to succeed what pip installed on the device
    relies_on: list[str]  # of the device's packages that they need


def _wheels_to_ship(ready: ShippingPlan, kept: Kept, cache: Cache) -> _Wheels:
    """The planned wheels and the user's other ones, audited, with all that they require and the device lacks."""
    plan, wheelhouse = ready.plan, ready.wheelhouse(ready.plan.target, cache)
    wheels = ready.prebuilt_wheels(wheelhouse)
    planned = {wheel.name for wheel in wheels}
    wheels += [wheel for wheel in ready.given if wheel.name not in planned]
    require(audit_together(wheels, plan.target, cache, beside=ready.kept.libraries), force=ready.force)
    if not any(wheel.name == RUNTIME for wheel in wheels):
        wheels.append(runtime_wheel(cache))
    requirements = [*plan.pins, "pip", *kept.extras, *kept.following(wheelhouse)]
    dependencies = _dependencies(wheels, requirements, kept, wheelhouse)
    names = [*kept.packages, *(wheel.name for wheel in wheels), *(each.name for each in dependencies)]
    wheelhouse.own_index.require_real(names)
    if plan.target.l4t and not has_own_opencv(names):
        opencv = JETPACKS_OPENCV.wheel(cache)
        try:
            dependencies = _dependencies([*wheels, opencv], requirements, kept, wheelhouse)
            wheels.append(opencv)
        except DownloadError:
            events.report(numpy_conflict())
    wheels += wheelhouse.downloaded(dependencies)
    events.report(*kept.passed_over(wheelhouse, sent={wheel.name for wheel in wheels}))
    events.report(*kept.withdrawn(dependencies, wheelhouse))
    require(list(_check_stack(wheels, kept, wheelhouse.target)), force=ready.force)
    folders = loader_folders(plan.target, plan.toolkit)
    if folders and ready.kept.packages.keys().isdisjoint(GENAI_DISTRIBUTIONS):  # a genai that is kept keeps its own
        wheels.append(loader_wheel(folders, cache))
    private = {wheel.name for wheel in ready.given} - STACK
    private.update(each.name for each in dependencies if each.file and wheelhouse.own_index.is_private(each.name))
    relies_on = [each.name for each in dependencies if not each.file]
    return _Wheels(wheels, sorted(private), kept.shown_to_be_public(dependencies, wheelhouse), relies_on)


def _check_stack(wheels: list[Wheel], kept: Kept, target: Compatibility) -> Iterator[Finding]:
    """Whether all allow the genai and ONNX Runtime, under either name. What is kept of both is not judged again."""
    sent = {wheel.name: wheel.version for wheel in wheels}
    requires = {each.name: each.requires() or () for each in kept.spare} | {each.name: each.requires for each in wheels}
    versions = kept.packages | sent
    for need in in_force(sorted(versions.keys() - STACK), requires, target):
        if need.is_on_stack and need.by not in STACK:
            for rejected in need.rejected(versions if need.by in sent else sent):
                fix = f"Give a version that suits with --wheel, or another {need.by}. --force goes on anyway."
                yield error("application-conflict", f"{need}, and the release would have {rejected}.", fix)


def _dependencies(
    wheels: list[Wheel], requirements: list[str], kept: Kept, wheelhouse: Wheelhouse
) -> list[ProjectVersion]:
    def choose(wanted: list[str]) -> list[ProjectVersion]:
        try:
            return wheelhouse.choose(wheels, wanted, kept.packages, spare=kept.spare, private=kept.private)
        except OnlyPublicError as failure:
            failure.findings += kept.hints(failure.names, wheelhouse)
            raise

    dependencies = choose(requirements)
    if limits := kept.limits_on(dependencies):
        try:
            return choose([*requirements, *limits])
        except DownloadError as failure:
            failure.findings.append(kept.blame(limits))
            raise
    return dependencies


def pack(ready: ShippingPlan, kept: Kept, cache: Cache) -> Shipment:
    """The wheels suit what is `kept` on the device, which is not sent again."""
    plan = ready.plan
    wheels, private, public, relies_on = _wheels_to_ship(ready, kept, cache)
    has_cuda = CUDA_GENAI in {*ready.kept.packages, *(wheel.name for wheel in wheels)}
    providers: list[Provider] = ["cpu", "cuda"] if has_cuda else ["cpu"]
    paths = {f"wheels/{wheel.filename}": wheel.path for wheel in wheels}
    paths[f"{SHARED}/run_model.py"] = GUEST / "run_model.py"
    paths[f"{SHARED}/describe_gpu.py"] = Path(gpu.__file__)
    paths[PICTURE] = example_picture(cache)

    trials: dict[str, list[PackedTrial]] = {"cpu": [], "cuda": []}
    for provider in providers:
        place = f"{SELF_TEST}-{provider}"
        self_test = self_test_model(export_for(plan.genai or ""), provider, cache)
        paths |= files_of(self_test, place)
        trials[provider].append(_packed(f"genai {plan.genai}", SELF_TEST_TRIAL, place, provider))

    model_name = ""
    model_needs: tuple[Need, ...] = ()
    if ready.model and (plain := read_plain_graph(ready.model)):
        model_needs = _needs_if_runnable(plain.survey, ready, cache)
        model_name = plain.path.name
        paths |= {f"{MODEL}/{name}": path for name, path in plain.files.items()}
    elif ready.model:
        folder = obtain_model(ready.model, cache, genai=plan.genai, cuda=has_cuda)
        model_needs = _needs_if_runnable(inspect_folder(folder), ready, cache)
        model_name = folder.name if local_folder(ready.model) else ready.model
        paths |= files_of(folder, MODEL)
        for provider in providers:
            trials[provider].append(
                _packed(model_name, trial_for(folder), MODEL, provider, is_known=knows_the_answer(ready.model))
            )

    manifest = Manifest(
        target=plan.target.name,
        needs=Needs.of(plan.target, cuda=plan.toolkit.version if plan.toolkit else None),
        packages={wheel.name: wheel.version for wheel in wheels},
        applications=tuple(sorted({wheel.name for wheel in ready.given} - STACK)),
        private=tuple(private),
        restricted=tuple(wheel.name for wheel in wheels if is_restricted(wheel.path)) or msgspec.UNSET,
        relies_on=tuple(relies_on) or msgspec.UNSET,
        model=model_name,
        model_needs=model_needs,
        unpacked_bytes=sum(map(_unpacked_bytes, wheels)),
        files=tuple(_described(place, path, cache) for place, path in paths.items()),
        modes=private_modes({place: path for place, path in paths.items() if place.startswith(f"{MODEL}/")}),
        trials={provider: tuple(tests) for provider, tests in trials.items()},
    )
    has_private_wheel = bool(private_modes({wheel.filename: wheel.path for wheel in ready.given}))
    has_private_wheel |= any(wheel.path.stat().st_mode & READ_BY_ALL != READ_BY_ALL for wheel in wheels)
    return Shipment(manifest, lambda file: paths[file.path].open("rb"), has_private_wheel, public)


def _needs_if_runnable(survey: Survey, ready: ShippingPlan, cache: Cache) -> tuple[Need, ...]:
    as_shipped = dataclasses.replace(survey, link_faults=[])  # the device gets the files, not the links
    require(RuntimeVersions(ready.plan.onnxruntime, ready.plan.genai).judge(as_shipped, cache), force=ready.force)
    return tuple(survey.needs)


def example_picture(cache: Cache) -> Path:
    """For the user's first `run`."""
    path, content = cache.entry("self-test", Path(PICTURE).name), red_disc()
    if not (path.is_file() and path.read_bytes() == content):
        write_atomically(path, content)
    return path


def _described(place: str, path: Path, cache: Cache) -> File:
    [sha256] = cache.hashes([path])
    return File(path=place, size=path.stat().st_size, sha256=sha256)


def _packed(subject: str, trial: Trial, place: str, provider: str, *, is_known: bool = True) -> PackedTrial:
    request = {"trial": trial._asdict(), "model": place, "provider": provider, "is_known": is_known}
    return PackedTrial(subject, request, trial.expected if is_known else "")


def _unpacked_bytes(wheel: Wheel) -> int:
    with open_wheel(wheel.path) as archive:
        return sum(member.file_size + _BLOCK_BYTES for member in archive.infolist())
