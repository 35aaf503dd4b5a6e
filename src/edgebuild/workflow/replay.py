"""A saved plan, and whether this machine is still the one that it was made for."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import structs

from edgebuild.audit.cached import require
from edgebuild.builder.source import pinned
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import Finding, error
from edgebuild.options import BuildOptions, option_name
from edgebuild.ort.locate import find_runtime
from edgebuild.ort.runtime import Runtime
from edgebuild.plan.jobs import choose_jobs
from edgebuild.plan.plan import FORMAT, Plan
from edgebuild.plan.spec import Toolchain, migrate_spec
from edgebuild.plan.specs import completed_plan
from edgebuild.recipe.load import GENAI, load_recipe
from edgebuild.system import documents
from edgebuild.system.cache import Cache
from edgebuild.system.versions import satisfies
from edgebuild.targets.cuda import toolkit_at
from edgebuild.targets.file import checked
from edgebuild.targets.machines import Machines
from edgebuild.targets.probe import gcc_version
from edgebuild.targets.target import Compiler, Target

_DECIDED_BY_THE_PLAN = ("recipe", "ref", "source", "define", "cpu", "cuda_arch", "new_ort", "model")


def load_plan(path: Path, options: BuildOptions) -> Plan:
    if clashing := [option_name(name) for name in _DECIDED_BY_THE_PLAN if getattr(options, name)]:
        raise InputError(
            "flag-invalid",
            f"A saved plan is carried out as it is, so {' and '.join(clashing)} would have no effect.",
            "Leave out --plan, or make a new one with `edgebuild plan --save`.",
        )
    plan = documents.load(path, Plan, "plan", newest_format=FORMAT, migrations={1: _migrate})
    checked(plan.target, path)
    return completed_plan(plan, load_recipe(GENAI))


def _migrate(old: dict[str, Any]) -> dict[str, Any]:
    return {**old, "specs": [migrate_spec(spec) for spec in old.get("specs", ())]}


def as_planned(options: BuildOptions, plan: Plan) -> BuildOptions:
    """The options, with what they leave to the plan and the search for the machines must know."""
    tools = [spec.toolchain for spec in plan.specs]
    if any(toolchain.defines for toolchain in tools) and not options.sysroot:
        raise RefusalError.of([_stale("It is for a cross build, so it needs the same --sysroot.")])
    sms = tuple(str(sm) for toolchain in tools for sm in toolchain.sms)
    python = options.python or (None if options.sysroot else plan.python)
    return dataclasses.replace(options, python=python, cuda_arch=sms, cpu=not (sms or options.cuda_home))


def refreshed(plan: Plan, options: BuildOptions, machines: Machines, cache: Cache) -> Plan:
    """The plan with its ORT found again. Any other difference is a refusal: no input is ever swapped for another."""
    if plan.python is None:
        plan = _brought_here(plan, machines)
    toolchains = {repr(spec.toolchain): spec.toolchain for spec in plan.specs}.values()
    changes = [change for tools in toolchains for change in _changes(tools, machines)]
    sources = [spec.source for spec in plan.specs if spec.source.sha256]
    changes += [f"{source.folder} has changed." for source in sources if pinned(source, cache) != source]
    require([_stale(change) for change in changes], force=options.force)
    jobs = {spec.name: options.jobs or plan.jobs.get(spec.name, 1) for spec in plan.specs}
    runtime = plan.runtime and _same_runtime(plan.runtime, options, machines, cache)
    return structs.replace(plan, runtime=runtime, jobs=jobs)


def _brought_here(plan: Plan, machines: Machines) -> Plan:
    """A plan for a device that was not at hand says which versions to use. Only this machine knows where they are."""
    builder = machines.builder
    toolkits = [machines.toolkit] if machines.toolkit else [kit for kit in builder.toolkits if kit.has_nvcc]

    def same_gcc(planned: Compiler) -> Compiler:
        return next((gcc for gcc in builder.compilers if gcc.major == planned.major), planned)

    def located(tools: Toolchain) -> Toolchain:
        planned = tools.toolkit
        return structs.replace(
            tools,
            glibc=builder.glibc,
            gcc=same_gcc(tools.gcc),
            nvcc_gcc=tools.nvcc_gcc and same_gcc(tools.nvcc_gcc),
            toolkit=planned and next((kit for kit in toolkits if kit.version == planned.version), planned),
            defines=machines.cross_defines or {},
        )

    specs = tuple(structs.replace(spec, toolchain=located(spec.toolchain)) for spec in plan.specs)
    jobs = {spec.name: choose_jobs(builder, spec.memory_per_job_mb) for spec in specs}
    return structs.replace(plan, specs=specs, jobs=jobs)


def _changes(tools: Toolchain, machines: Machines) -> Iterator[str]:
    if tools.python not in (None, machines.interpreter.version):
        yield f"It is for Python {tools.python}, not {machines.interpreter.version}."
    if tools.defines != (machines.cross_defines or {}):
        yield "The root or its cross compilers have changed." if tools.defines else "It is for a native build."
    elif machines.is_cross:
        yield from _cross_tools_missing(tools, machines.builder)
    else:
        yield from _own_tools_changed(tools, machines)


def _cross_tools_missing(tools: Toolchain, builder: Target) -> Iterator[str]:
    """Nothing is run: a device's /usr/bin/g++ may well exist here too, and make code for this machine."""
    present = " and ".join(f"GCC {gcc.version}" for gcc in builder.compilers)
    for gcc in dict.fromkeys(filter(None, (tools.gcc, tools.nvcc_gcc))):
        if gcc not in builder.compilers:
            yield f"It uses GCC {gcc.version}, and the root's cross compilers are {present}."
    if tools.toolkit and tools.toolkit not in builder.toolkits:
        yield f"It uses CUDA {tools.toolkit.version}, and the root has {builder.cuda}."


def _own_tools_changed(tools: Toolchain, machines: Machines) -> Iterator[str]:
    for gcc in dict.fromkeys(filter(None, (tools.gcc, tools.nvcc_gcc))):
        found = gcc_version(gcc.cxx)
        if not (found and satisfies(found, f"=={gcc.version}.*")):
            yield f"It uses GCC {gcc.version}, and {gcc.cxx} is {found or 'missing'}."
    if planned := tools.toolkit:
        toolkit = machines.toolkit or toolkit_at(Path(planned.home))
        if toolkit.version != planned.version or Path(toolkit.home).resolve() != Path(planned.home).resolve():
            yield f"It uses CUDA {planned.version} at {planned.home}, not {toolkit.version} at {toolkit.home}."


def _same_runtime(planned: Runtime, options: BuildOptions, machines: Machines, cache: Cache) -> Runtime:
    """`--ort` may say where it is now."""
    where = options.ort or (None if planned.kind in ("installed", "version") else planned.path)
    found = find_runtime(where, machines.interpreter, cache)
    if found and found.has_library and found.kind != "version":
        if planned.kind == "version" and satisfies(found.version, f"=={planned.version}.*"):
            return found
        if found.libraries == planned.libraries:
            return found
    there = f"{found.name} {found.version}, with other libraries" if found else "none"
    raise RefusalError.of([_stale(f"It builds against ONNX Runtime {planned.version}; there is {there}.")])


def _stale(change: str) -> Finding:
    return error("plan-stale", f"The plan does not fit this machine.\n{change}", "Restore that, or make a new plan.")
