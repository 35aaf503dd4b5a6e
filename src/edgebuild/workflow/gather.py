"""From options and machines to the planner's Request. All looking around is done here, so that planning is pure."""

import dataclasses
import os
from pathlib import Path

from edgebuild import events
from edgebuild.audit.cached import require
from edgebuild.builder.dependencies import source_folders
from edgebuild.builder.invocation import COMPILER_VARIABLES
from edgebuild.errors import InputError
from edgebuild.model.needs import Need
from edgebuild.options import BuildOptions
from edgebuild.ort.locate import find_runtime, installed_runtime
from edgebuild.ort.numpy_abi import numpy_findings
from edgebuild.ort.runtime import Runtime
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.plan.request import Request
from edgebuild.plan.stacks import JETSON_INDEX, suitable_orts
from edgebuild.recipe.load import CANARY, GENAI, ONNXRUNTIME, load_recipe
from edgebuild.recipe.published import published_wheels
from edgebuild.request.checkout import find_checkout
from edgebuild.request.runtime import runtime_faults
from edgebuild.system.cache import Cache
from edgebuild.targets.distributions import CPU_ORT, CUDA_ORT, ORT_DISTRIBUTIONS
from edgebuild.targets.machines import Machines
from edgebuild.targets.target import Target, Toolkit


def request_here(options: BuildOptions, machines: Machines, cache: Cache, *, download: bool) -> Request:
    """With `download`, what only a download can tell is found out too: an unknown ref, an index's wheel."""
    interpreter, builder = machines.interpreter, machines.builder
    installed = installed_runtime(interpreter, cache)
    # This machine's include folders and -march have no place in a wheel for another.
    inherited = () if machines.is_cross else COMPILER_VARIABLES
    request = dataclasses.replace(
        _request(options, machines.target, installed, cache, download=download),
        builder=builder,
        python=interpreter.executable,
        toolkit=machines.toolkit,
        cross_defines=machines.cross_defines,
        environment={name: os.environ[name] for name in inherited if os.environ.get(name)},
    )
    if download and options.ort_index and request.runtime is None and (index := _index(request, options.ort_index)):
        name = CUDA_ORT if request.wants_cuda else CPU_ORT
        wheel = Wheelhouse.of(builder, cache).obtain(name, index)
        request = dataclasses.replace(request, runtime=find_runtime(str(wheel.path), None, cache))
    events.report(*numpy_findings(request.runtime, builder.packages.get("numpy"), interpreter, cache))
    return _audited(request, cache)


def request_on_device(options: BuildOptions, target: Target, cache: Cache) -> Request:
    """The build as it would go on a device that is not at hand. A way out is then for typing there."""
    name = next((name for name in ORT_DISTRIBUTIONS if name in target.packages), None)
    installed = Runtime(kind="version", name=name, version=target.packages[name]) if name else None
    request = _request(options, target, installed, cache, download=False)
    command = tuple(flag for flag in request.command if flag[0] != "--target")
    toolkit = _toolkit_of(target, options.cuda_home) if options.cuda_home else None
    return _audited(dataclasses.replace(request, command=command, toolkit=toolkit), cache)


def _request(
    options: BuildOptions, target: Target, installed: Runtime | None, cache: Cache, *, download: bool
) -> Request:
    sms, defines = options.sms, _with_absolute_folders(options.defines)
    recipe = load_recipe(options.recipe or GENAI)
    runtime = find_runtime(options.ort, None, cache) if options.ort else None if options.new_ort else installed
    is_version = bool(options.ort and runtime and runtime.kind == "version")
    if is_version and download:
        raise InputError(
            "ort-not-found",
            f"--ort {options.ort} is only a version, and a build needs the library itself.",
            "Give --ort a wheel, a tarball or a folder; or use --new-ort.",
        )
    if runtime and is_version and options.cpu:
        runtime = Runtime(kind="version", version=runtime.version)
    return Request(
        target=target,
        builder=target,
        recipe=recipe,
        ort_recipe=load_recipe(ONNXRUNTIME),
        canary=load_recipe(CANARY),
        published=published_wheels(),
        runtime=runtime if recipe.depends else None,
        installed=installed,
        checkout=find_checkout(recipe, options.ref, options.source, cache, download=download),
        cpu=options.cpu,
        sms=sms,
        defines=defines,
        jobs=options.jobs,
        model=options.model and _absolute_if_there(options.model),
        needs=_model_needs(options, target, cache),
        ort_index=options.ort_index,
        ort_headers=options.ort_headers and _absolute_if_there(options.ort_headers),
        installs=not options.no_install,
        force=options.force,
        command=(("edgebuild", "build"), *options.as_typed(without=("ort",) if is_version else ())),
    )


def _absolute_if_there(name_or_path: str) -> str:
    """A saved plan may be carried out from another folder."""
    return str(Path(name_or_path).absolute()) if Path(name_or_path).is_dir() else name_or_path


def _audited(request: Request, cache: Cache) -> Request:
    faults = runtime_faults(request.runtime, request.target, cache)
    needed = tuple(fault for fault in faults if request.wants_cuda or fault.code != "wheel-gpu-code")
    return dataclasses.replace(request, runtime_faults=needed)


def _model_needs(options: BuildOptions, target: Target, cache: Cache) -> tuple[Need, ...]:
    if not options.model:
        return ()
    from edgebuild.model.obtain import model_needs

    needs, findings = model_needs(options.model, target, cache)
    require(findings, force=options.force)
    return needs


def _index(request: Request, named: str) -> str | None:
    if named != JETSON_INDEX:
        return named
    toolkits = [request.toolkit] if request.toolkit else request.builder.toolkits
    return next((wheel.index for kit in toolkits for wheel in suitable_orts(request, kit) if wheel.index), None)


def _toolkit_of(target: Target, home: Path) -> Toolkit:
    for toolkit in target.toolkits:
        if str(home) in (toolkit.home, "/usr/local/cuda"):
            return toolkit
    homes = " or ".join(toolkit.home for toolkit in target.toolkits)
    raise InputError(
        "cuda-home-invalid",
        f"{target.name} has no CUDA toolkit at {home}.",
        f"Leave out --cuda-home{f', or give it {homes}' if homes else ''}.",
    )


def _with_absolute_folders(defines: dict[str, str]) -> dict[str, str]:
    """CMake runs in another folder, and a shell does not expand ~ after an equals sign."""
    folders = {
        name: Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - Path's raises on an unknown user
        for name, value in source_folders(defines).items()
    }
    for name, folder in folders.items():
        if not folder.is_dir():
            raise InputError("flag-invalid", f"--define {name} names {folder}, which is no folder.", "Check the path.")
    return defines | {name: str(folder) for name, folder in folders.items()}
