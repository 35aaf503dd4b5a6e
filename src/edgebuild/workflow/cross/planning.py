"""The plan for a build in images that may not even be pulled yet."""

import dataclasses

from msgspec import structs

from edgebuild import events
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import note, warning
from edgebuild.options import BuildOptions, CrossOptions, typed_flags
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import Request
from edgebuild.recipe.load import GENAI, ONNXRUNTIME, load_recipe
from edgebuild.system.cache import Cache
from edgebuild.targets import jetson
from edgebuild.targets.file import load_target
from edgebuild.targets.named import named_targets
from edgebuild.targets.sysroot import ARCH
from edgebuild.targets.target import Target
from edgebuild.workflow.gather import request_on_device
from edgebuild.workflow.planning import decide


def plan_in_images(options: CrossOptions, cache: Cache, *, emulated: bool) -> Plan:
    target = load_target(options.target or "")
    if target.arch != ARCH:
        raise RefusalError(
            "target-not-aarch64",
            f"`cross` builds for {ARCH}, and {target.name} is {target.arch or 'of no known architecture'}.",
            "Use `edgebuild build`, or correct the target file.",
        )
    request = request_on_device(BuildOptions.taken_from(options), target, cache)
    if request.runtime and request.runtime.kind == "version":
        raise InputError(
            "ort-not-found",
            f"Of ONNX Runtime {request.runtime.version} only the version is known, and a build needs the library.",
            "Give --ort the wheel that the device has; or use --new-ort, on JetPack 6 with --ort-index jetson.",
        )
    request = dataclasses.replace(
        request,
        builder=_as_in_the_images(target, stock=not options.base_image),
        cross_defines={},
        command=(("edgebuild", "cross"), *typed_flags(options, CrossOptions)),
    )
    try:
        return decide(_with_any_recipe(request) if emulated else request)
    except RefusalError as refusal:
        if not options.base_image and any(finding.code == "compiler-unsuitable" for finding in refusal.findings):
            message = f"The stock images of {target.name} lack these tools, and nothing on this machine can mend that."
            fix = "Add them to an image of your own, and give it with --base-image; docs/cross.md says how."
            refusal.findings.append(note("way-out", message, fix))
        raise


def warn_of_emulation(plan: Plan, options: CrossOptions) -> None:
    asked_for = load_recipe(options.recipe or GENAI)
    for spec in plan.products:
        recipe = asked_for if asked_for.name == spec.name else load_recipe(ONNXRUNTIME)
        events.report(
            warning(
                "emulation-slow",
                f"Compiling {spec.title} takes {recipe.duration}, and about ten times as long under qemu.",
                "Leave out --emulate to cross-compile it." if recipe.cross else "A wheel for --ort would spare that.",
            )
        )


def _as_in_the_images(target: Target, *, stock: bool) -> Target:
    """The device's system. Whether it has compilers, and how much memory, says nothing about a container."""
    series = jetson.series_for(target)
    alike = (named for named in named_targets().values() if series and named.jetpack in series.releases)
    system = next(alike, target) if stock else target
    unknown = dict.fromkeys(("python_headers", "cores", "memory_mb", "free_memory_mb", "swap_mb", "free_disk_mb"))
    return structs.replace(system, packages={}, **unknown)


def _with_any_recipe(request: Request) -> Request:
    recipe, ort_recipe = (structs.replace(each, cross=True) for each in (request.recipe, request.ort_recipe))
    return dataclasses.replace(request, recipe=recipe, ort_recipe=ort_recipe)
