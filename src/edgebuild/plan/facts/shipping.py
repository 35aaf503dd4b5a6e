"""The plan for wheels that go to a device. None is compiled: that is for `build` and `cross`."""

import dataclasses
import itertools
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import InputError
from edgebuild.core.events import require
from edgebuild.core.findings import Finding, forced, note, warning
from edgebuild.core.versions import major
from edgebuild.models.graph_files import read_plain_graph
from edgebuild.models.needs import ModelNeeds, Need
from edgebuild.plan.facts.collect import needs_of_model, plain_request
from edgebuild.plan.facts.indexes import consult_indexes, packages_on, tabled_wheels
from edgebuild.plan.facts.planning import decide
from edgebuild.plan.facts.ready import DeviceStack, Indexes, ShippingPlan, public_index
from edgebuild.plan.facts.record import Record, check_not_failed, record_of
from edgebuild.plan.facts.wheels import faults_of, has_cuda, inspected, specifiers_in
from edgebuild.plan.options import ContentOptions, typed_flags
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import InstalledPackage, LocalWheel, Prebuilt, Request, is_onnxruntime
from edgebuild.plan.selection import select
from edgebuild.targets import jetson
from edgebuild.targets.binary.wheel import Wheel, read_wheel
from edgebuild.targets.distributions import family
from edgebuild.targets.named import packaged_toolkit
from edgebuild.targets.ort.locate import named_runtime
from edgebuild.targets.ort.runtime import left_out_of
from edgebuild.targets.target import Target, Toolkit
from edgebuild.wheels.companions import check_complete, check_unmixed, with_companions
from edgebuild.wheels.environment import require_distinct
from edgebuild.wheels.recipe.format import Recipe
from edgebuild.wheels.recipe.load import CANARY, GENAI


def plan_shipment(
    target: Target,
    options: ContentOptions,
    cache: Cache,
    kept_model: Sequence[Need] = (),
    stack: DeviceStack | None = None,
) -> ShippingPlan:
    """`kept_model` is what the device's own model needs, which counts unless it is replaced.

    Of the device's `stack`, each package stays unless the user names another, or what is new cannot work with it.
    """
    given = with_companions([read_wheel(path) for path in options.wheel])
    require_distinct(given)
    require([*check_complete(given), *check_unmixed(given), *check_not_failed(given, cache)], force=options.force)
    request = _request(target, given, options, cache)
    if not options.model:
        request = dataclasses.replace(request, needs=tuple(kept_model))
    stack = stack or DeviceStack()
    on_index = packages_on(options.index, request, cache) if options.index and stack.packages else set()
    keepable = _keepable(request, stack, options, on_index)
    request = _keeping_most(request, keepable, options, cache)
    plan = decide(request)
    from_dist = [read_wheel(Path(path)) for path in plan.wheels if Path(path) not in (each.path for each in given)]
    require(list(check_not_failed(from_dist, cache)), force=options.force)
    events.report(*_left_behind(request, given))
    if options.index and len(given) == sum(len(_of_package(package, given)) for package in request.packages):
        message = "Only genai, ONNX Runtime and what wheels require come from --index, and no application."
        events.report(note("wheel-passed-over", message, "To send a version of your application, give its --wheel."))
    kept = [wheel for wheel in keepable if wheel in request.wheels]
    events.report(*(_replaced(wheel, plan, options) for wheel in keepable if wheel not in kept))
    indexes = Indexes(options.index, options.ort_index)
    return ShippingPlan(
        plan=plan,
        indexes=indexes,
        force=options.force,
        given=given,
        model=options.model,
        kept=stack.only([wheel.distribution for wheel in kept]),
    )


def _left_behind(request: Request, given: Sequence[Wheel]) -> Iterator[Finding]:
    """genai and ORT are taken from dist/ unasked, so the user may expect that of what else is there."""
    sent = {*(wheel.name for wheel in given), *(name for each in request.packages for name in each.distributions)}
    for wheel in _wheels_in([Path("dist", request.target.name)], ["*"]):
        if wheel.name not in sent and not ((record := record_of(wheel)) and record.spec.name == CANARY):
            sent.add(wheel.name)
            fix = f"To send it, add --wheel {shlex.quote(str(wheel.path))}"
            yield note("wheel-passed-over", f"{wheel.name} {wheel.version} is in dist/, but is not sent.", fix)


def _keepable(
    request: Request, stack: DeviceStack, options: ContentOptions, on_index: set[str]
) -> list[InstalledPackage]:
    """The device's ORT and genai, in that order, but for one of which the user has a wheel, here or on an index."""
    named = {wheel.recipe.name for wheel in request.wheels if isinstance(wheel, LocalWheel)}
    keepable = []
    for package in request.packages:
        is_ort = is_onnxruntime(package)
        if package.name in {*named, *request.settled, *on_index} or (is_ort and options.ort_index):
            continue
        name = next((name for name in family(package.distribution(cuda=False)) if name in stack.packages), None)
        with_cuda = name == package.distribution(cuda=True)
        if name and not (with_cuda and options.cpu):
            installed = InstalledPackage(
                recipe=package,
                version=stack.packages[name],
                distribution=name,
                has_cuda=with_cuda,
                requires=specifiers_in(stack.requirements[name]),
                left_out=left_out_of(stack.comments) if is_ort else None,
            )
            keepable.append(installed)
    return keepable


def _keeping_most(
    request: Request, keepable: Sequence[InstalledPackage], options: ContentOptions, cache: Cache
) -> Request:
    """ORT is the last to go, since it may have taken hours to compile. Only a new model can make genai go."""
    genai = next((wheel for wheel in keepable if wheel.recipe is request.recipe), None)
    if genai:
        request = dataclasses.replace(request, cpu=not genai.has_cuda, cuda=genai.has_cuda)
    choices = [kept for count in range(len(keepable), -1, -1) for kept in itertools.combinations(keepable, count)]
    if genai and not options.model:
        choices = choices[:1]
        if len(keepable) == len(request.packages):  # the model goes on with what it has
            request = dataclasses.replace(request, needs=())
    tried = []
    for kept in choices:
        names = [wheel.recipe.name for wheel in kept]
        others = [wheel for wheel in request.wheels if wheel.recipe.name not in names]
        keeping = dataclasses.replace(request, wheels=(*others, *kept), settled=(*request.settled, *names))
        tried.append(consult_indexes(keeping, options, cache, preview=False))
        if select(tried[-1]):
            return tried[-1]
    return tried[0]  # its refusal says what the device's packages lack


def _replaced(wheel: InstalledPackage, plan: Plan, options: ContentOptions) -> Finding:
    version = plan.onnxruntime if is_onnxruntime(wheel.recipe) else plan.genai
    newcomer = f"the model {options.model}" if options.model else plan.package
    return warning(
        "stack-replaced",
        f"The device's {wheel.title} cannot serve {newcomer}, so it is replaced by {wheel.recipe.name} {version}.",
        "To choose another, give its wheel with --wheel. `edgebuild rollback` restores the device's own.",
    )


def _request(target: Target, given: Sequence[Wheel], options: ContentOptions, cache: Cache) -> Request:
    """A wheel that is given leaves no other choice for its package. Nor does a genai in dist/, which may be patched."""
    needs = _model_needs(target, options, cache)
    request = dataclasses.replace(
        plain_request(GENAI, target),
        may_compile=False,
        cpu=options.cpu,
        needs=tuple(need for need in needs.versions if need.code != "model-data-link"),  # the device gets no links
        kernels_used=needs.kernels if options.model else None,
        ort_index=public_index(options.ort_index),
        must_run=True,
        force=options.force,
        command=(("edgebuild", "bundle"), *typed_flags(options, ContentOptions)),
    )
    recipe = request.recipe
    own = _of_package(recipe, given) or _built_for_target(request, cache)
    request = _following(request, own, cache)
    main = [_candidate(wheel, recipe, request, cache) for wheel in own]
    wheels: list[Prebuilt] = [wheel for wheel in main if wheel.has_cuda == request.wants_cuda]
    settled = [recipe.name] if own else []
    for package in request.dependencies:
        named = _of_package(package, given)
        if named:
            settled.append(package.name)
        for wheel in named or _built_dependencies(own, package, target, cache):
            wheels.append(_candidate(wheel, package, request, cache))
    return dataclasses.replace(request, wheels=(*wheels, *tabled_wheels(request.packages)), settled=tuple(settled))


def _model_needs(target: Target, options: ContentOptions, cache: Cache) -> ModelNeeds:
    if options.model and (plain := read_plain_graph(options.model)):
        return ModelNeeds(tuple(plain.survey.needs), plain.survey.kernels)
    needs = needs_of_model(options.model, target, cache, force=options.force)
    require(list(needs.not_runnable), force=options.force)
    return needs


def _of_package(package: Recipe, wheels: Sequence[Wheel]) -> list[Wheel]:
    return [wheel for wheel in wheels if wheel.name in package.distributions]


def _built_for_target(request: Request, cache: Cache) -> list[Wheel]:
    """Those in dist/<target>. A device is probed as orin-jp6.2.1, say, so those for a like target count too."""
    recipe, target = request.recipe, request.target
    names = [recipe.distribution(cuda=False)] if request.cpu else recipe.distributions
    wheels = _wheels_in([Path("dist", target.name)], names)
    if wheels or not request.wanted_sms:
        return wheels
    alike = _wheels_in(Path("dist").glob("*/"), [recipe.distribution(cuda=True)])
    return [wheel for wheel in alike if not faults_of(wheel, recipe, request, cache)]


def _following(request: Request, own: Sequence[Wheel], cache: Cache) -> Request:
    """The user's wheels decide on CUDA: on a GPU any with it does, and elsewhere the last one that was built."""
    if not own:
        return request
    with_cuda = [has_cuda(wheel, request.recipe, cache) for wheel in own]
    wanted = any(with_cuda) if request.target.has_gpu else with_cuda[0]
    return dataclasses.replace(request, cpu=not wanted, cuda=wanted)


def _built_dependencies(own: Sequence[Wheel], package: Recipe, target: Target, cache: Cache) -> list[Wheel]:
    """Those in dist/<target>, and any other that the user's genai was built against: beside it, or where it was."""
    wheels = _wheels_in([Path("dist", target.name)], package.distributions)
    for dependent in own:
        record = record_of(dependent)
        if record is None or record.runtime is None:
            continue
        elsewhere = _wheels_in([dependent.path.parent], package.distributions)
        if record.runtime.kind == "wheel" and Path(record.runtime.path).is_file():
            elsewhere += _readable([Path(record.runtime.path)])
        for wheel in elsewhere:
            if wheel not in wheels and named_runtime(wheel.path, cache).libraries == record.runtime.libraries:
                wheels.append(wheel)
    return wheels


def _wheels_in(folders: Iterable[Path], names: Sequence[str]) -> list[Wheel]:
    """The last one that was written comes first."""
    paths: set[Path] = set()
    for folder in folders:
        for name in names:
            paths.update(folder.absolute().glob(f"{name.replace('-', '_')}-*.whl"))
    return _readable(sorted(paths, key=lambda path: path.lstat().st_mtime_ns, reverse=True))


def _readable(paths: Sequence[Path]) -> list[Wheel]:
    """The user did not name these files, so a damaged one is only a warning."""
    wheels = []
    for path in paths:
        try:
            wheels.append(read_wheel(path))
        except InputError as failure:
            events.report(*forced(failure.findings))
    return wheels


def _candidate(wheel: Wheel, package: Recipe, request: Request, cache: Cache) -> LocalWheel:
    record = record_of(wheel) if package is request.recipe else None
    candidate = LocalWheel(
        recipe=package,
        version=wheel.version,
        distribution=wheel.name,
        has_cuda=False,
        path=str(wheel.path),
        toolkit=_toolkit_to_load(record, request.target),
        built_against=record.runtime.libraries if record and record.runtime else None,
    )
    return inspected(candidate, wheel, request, cache)


def _toolkit_to_load(record: Record | None, target: Target) -> Toolkit | None:
    """One of the same major version serves, unless the wheel was built with a newer one than JetPack's own."""
    built_with = record.spec.toolchain.toolkit if record else None
    if built_with is None:
        return None
    for toolkit in target.toolkits:
        if toolkit.version == built_with.version:
            return toolkit
    if jetson.is_cuda_upgrade(target, built_with.version):
        return packaged_toolkit(built_with.version)
    return next((toolkit for toolkit in target.toolkits if major(toolkit.version) == major(built_with.version)), None)
