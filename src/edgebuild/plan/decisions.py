"""The reason for each choice in a plan, and how well it is proven."""

import dataclasses
from collections.abc import Iterator

from edgebuild.plan.compilers import cxx_range, nvcc_range
from edgebuild.plan.jobs import usable_memory_mb
from edgebuild.plan.obstacles import genai_obstacles, ort_recipe
from edgebuild.plan.plan import Decision, Plan
from edgebuild.plan.request import Request
from edgebuild.plan.spec import BuildSpec
from edgebuild.plan.stacks import Stack
from edgebuild.recipe.format import Evidence, Release
from edgebuild.recipe.published import Published
from edgebuild.system.files import human_size

_ORIGINS = {"installed": "installed", "wheel": "your wheel", "tarball": "your tarball", "folder": "your folder"}


def explain(request: Request, stack: Stack, plan: Plan) -> Iterator[Decision]:
    # Named targets come from published tables, and only a probe measures free memory.
    facts: Evidence = "probed" if request.builder.free_memory_mb is not None else "reported"
    if stack.genai:
        yield _genai(request, stack, stack.genai)
    if plan.onnxruntime:
        yield _onnxruntime(request, stack)
    if stack.toolkit:
        sms = ", ".join(map(str, request.wanted_sms))
        why = "--cuda-home" if request.toolkit else "the first toolkit that suits"
        yield _decision("CUDA", f"{stack.toolkit.version}, SM {sms}", f"{why}: {stack.toolkit.home}", facts)
    else:
        yield _decision("CUDA", "none", "--cpu" if request.cpu else "no GPU was found or named", facts)
    for pin in plan.pins:
        yield _decision("pin", pin, f"genai {plan.genai} misbehaves without it", "run")
    for wheel in plan.downloads:
        yield _decision("download", wheel.requirement, f"from {wheel.index or 'the package index'}", wheel.evidence)
    for spec in plan.products:
        yield from _compiling(request, plan, spec, facts)
    if plan.specs:
        yield _decision("memory", human_size(plan.memory_mb * 2**20), "at most, with every job at its peak", "inferred")
        yield _decision("disk", human_size(plan.disk_mb * 2**20), "for sources and the build folder", "inferred")


def _decision(subject: str, value: str, reason: str, evidence: Evidence) -> Decision:
    return Decision(subject=subject, value=value, reason=reason, evidence=evidence)


def _genai(request: Request, stack: Stack, chosen: Published | Release) -> Decision:
    newer = [] if isinstance(chosen, Published) or request.checkout else _newer_than(request, chosen)
    if isinstance(chosen, Published):
        reason = "a published wheel suits, so nothing is compiled"
    elif request.checkout:
        reason = "--source" if request.checkout.source.folder else "--ref"
    elif newer and (obstacle := next(genai_obstacles(request, dataclasses.replace(stack, genai=newer[-1])), None)):
        reason = f"the newest that suits: {obstacle.message.splitlines()[0].rstrip('.')}"
    else:
        reason = "the newest release, and it suits this ORT, CUDA, compiler and Python"
    return _decision(request.recipe.short_name, chosen.version, reason, chosen.evidence)


def _newer_than(request: Request, release: Release) -> list[Release]:
    releases = request.recipe.newest_first()
    return releases[: releases.index(release)]


def _onnxruntime(request: Request, stack: Stack) -> Decision:
    ort = stack.ort
    if isinstance(ort, Published):
        return _decision("onnxruntime", ort.version, "a published wheel suits; audited once downloaded", ort.evidence)
    if isinstance(ort, Release):
        why = (
            "--recipe" if request.recipe.short_name == "onnxruntime" else "no published wheel suits, so it is compiled"
        )
        return _decision("onnxruntime", ort.version, why, ort.evidence)
    if ort.kind == "version":
        return _decision("onnxruntime", ort.version, "taken to be a wheel that suits the target", "inferred")
    return _decision("onnxruntime", ort.version, f"{_ORIGINS[ort.kind]}: {ort.path}", "probed")


def _compiling(request: Request, plan: Plan, spec: BuildSpec, facts: Evidence) -> Iterator[Decision]:
    recipe = ort_recipe(request) if spec.short_name == "onnxruntime" else request.recipe
    tools, source = spec.toolchain, spec.source
    requirements = recipe.requirements_for(spec.version, tools.toolkit.version if tools.toolkit else None)
    release = recipe.find_release(spec.version)
    evidence = release.evidence if release else "inferred"
    if source.repository:
        yield _decision(
            "download", source.repository, f"at {source.commit or source.ref}, and what CMake fetches", "read"
        )
    how = [recipe.duration, "unity build" if spec.unity else "", "after the canary" if plan.canary_of(spec) else ""]
    yield _decision("compile", spec.title, "; ".join(filter(None, how)), evidence)
    yield _decision("  C++", f"GCC {tools.gcc.version}", f"{tools.gcc.cxx}; needs {cxx_range(requirements)}", "read")
    if tools.toolkit and tools.nvcc_gcc:
        yield _decision(
            "  nvcc host",
            f"GCC {tools.nvcc_gcc.version}",
            f"{tools.nvcc_gcc.cxx}; needs {nvcc_range(requirements, tools.toolkit)}",
            "read" if tools.nvcc_gcc == tools.gcc else "inferred",
        )
    memory = usable_memory_mb(request.builder)
    capacity = (
        f"{request.builder.cores or 'unknown'} cores, {'unknown' if memory is None else memory} MiB free, "
        f"{spec.memory_per_job_mb} MiB a job"
    )
    yield _decision("  jobs", str(plan.jobs[spec.name]), "--jobs" if request.jobs else capacity, facts)
