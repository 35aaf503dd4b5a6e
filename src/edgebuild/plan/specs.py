"""From a recipe's release to a build spec."""

from collections.abc import Iterator

from msgspec import structs
from packaging.specifiers import SpecifierSet

from edgebuild.errors import RefusalError
from edgebuild.plan.compilers import choose_compilers
from edgebuild.plan.obstacles import ort_recipe
from edgebuild.plan.plan import BuildSpec, Plan, Source, Toolchain
from edgebuild.plan.request import Checkout, Request
from edgebuild.plan.stacks import Stack
from edgebuild.recipe.format import DEFAULT_ORT_HEADERS, Recipe, Release, Settings
from edgebuild.system.versions import release_numbers, satisfies

_LTO = "CMAKE_INTERPROCEDURAL_OPTIMIZATION"


def specs_for(request: Request, stack: Stack) -> Iterator[BuildSpec]:
    """Each long build, with its canary before it."""
    for recipe, release in ((ort_recipe(request), stack.ort), (request.recipe, stack.genai)):
        if not isinstance(release, Release):
            continue
        asked_for = recipe is request.recipe
        checkout = (request.checkout if asked_for else None) or checkout_of(recipe, release)
        spec = _spec(recipe, checkout, _toolchain(request, recipe, release, stack), stack.ort.version)
        spec = structs.replace(
            spec, user_defines=request.defines if asked_for else {}, user_environment=request.environment
        )
        if recipe.makes != "canary":
            yield _rehearsal(request.canary, spec, recipe.settings_for(release.version, cuda=bool(stack.toolkit)))
        yield spec


def checkout_of(recipe: Recipe, release: Release) -> Checkout:
    if recipe.folder:
        return Checkout(Source(folder=recipe.folder), release)
    return Checkout(Source(repository=recipe.repository, ref=f"v{release.version}", commit=release.commit), release)


def _toolchain(request: Request, recipe: Recipe, release: Release, stack: Stack) -> Toolchain:
    builder, toolkit = request.builder, stack.toolkit
    # Under --force a compiler may be unsuitable, but there is no building with none, or for no SM.
    if not builder.compilers or (request.wants_cuda and not (toolkit and request.wanted_sms)):
        raise RefusalError(
            "cannot-force",
            "Even --force needs a GCC and, for CUDA, a toolkit and an SM.",
            "Run the command without --force to see the way out.",
        )
    requirements = recipe.requirements_for(release.version, toolkit.version if toolkit else None)
    gcc, nvcc_gcc = choose_compilers(builder.compilers, requirements, toolkit)
    gcc = gcc or builder.compilers[0]
    return Toolchain(
        arch=request.target.arch,
        python=builder.python,
        glibc=builder.glibc,
        gcc=gcc,
        nvcc_gcc=(nvcc_gcc or gcc) if toolkit else None,
        toolkit=toolkit,
        sms=request.wanted_sms,
        defines=request.cross_defines or {},
    )


def _spec(recipe: Recipe, checkout: Checkout, toolchain: Toolchain, onnxruntime: str) -> BuildSpec:
    release, cuda = checkout.release, bool(toolchain.toolkit)
    settings = recipe.settings_for(release.version, cuda=cuda)
    return BuildSpec(
        name=recipe.name,
        makes=recipe.makes,
        version=release.version,
        source=checkout.source,
        toolchain=toolchain,
        driver=recipe.driver,
        onnxruntime=onnxruntime,
        oldest_api=_oldest_api(recipe, release),
        ort_headers=recipe.ort_headers,
        headers=recipe.headers,
        arguments=tuple(_arguments(recipe, checkout, cuda)),
        defines={name: value for entry in settings for name, value in entry.defines.items()},
        environment={name: value for entry in settings for name, value in entry.environment.items()},
        build_packages=tuple(package for entry in settings for package in entry.build_packages),
        requires=recipe.requires,
        replace={name: source for entry in settings for name, source in entry.replace.items()},
        unity=release.unity,
        start_first=next((entry.start_first for entry in reversed(settings) if entry.start_first), ""),
        memory_per_job_mb=recipe.memory_per_job_mb,
        disk_mb=recipe.disk_mb,
    )


def _arguments(recipe: Recipe, checkout: Checkout, cuda: bool) -> Iterator[str]:
    """Where the driver itself has listed its options, those decide on the arguments that only some releases take."""
    for entry in recipe.settings:
        if entry.releases and checkout.options is not None:
            applies = checkout.options >= {word for word in entry.arguments if word.startswith("--")}
        else:
            applies = satisfies(checkout.release.version, entry.releases)
        if applies and entry.cuda in (None, cuda):
            yield from entry.arguments


def _oldest_api(recipe: Recipe, release: Release) -> int:
    requirements = recipe.requirements_for(release.version, None)
    limits = [limit for requirement in requirements for limit in SpecifierSet(requirement.onnxruntime)]
    return max(((*release_numbers(limit.version), 0)[1] for limit in limits if limit.operator == ">="), default=0)


def _rehearsal(canary: Recipe, long_build: BuildSpec, settings: list[Settings]) -> BuildSpec:
    """The canary with the long build's toolchain, and with all that the long build demands of it."""
    checkout = checkout_of(canary, canary.newest_first()[0])
    return structs.replace(
        _spec(canary, checkout, long_build.toolchain, long_build.onnxruntime),
        user_defines=_canary_defines(long_build, settings),
        user_environment=long_build.user_environment,
        rehearses=long_build.name,
    )


def _canary_defines(long_build: BuildSpec, settings: list[Settings]) -> dict[str, str]:
    lists = {"CANARY_ORT_HEADERS": list(long_build.ort_headers)}
    defines = {}
    for entry in settings:
        lists.setdefault("CANARY_CUDA_HEADERS", []).extend(entry.cuda_headers)
        lists.setdefault("CANARY_CUDA_LIBRARIES", []).extend(entry.cuda_libraries)
        lists.setdefault("CANARY_MODULE_CUDA_LIBRARIES", []).extend(entry.module_cuda_libraries)
        if entry.cxx_standard:
            defines["CANARY_CXX_STANDARD"] = str(entry.cxx_standard)
        if entry.module_lto:
            defines["CANARY_MODULE_LTO"] = "ON"
    defines |= {name: ";".join(items) for name, items in lists.items() if items}
    if _LTO in long_build.defines:
        defines[_LTO] = long_build.defines[_LTO]
    # A user's own compiler and linker flags can be what makes a build work, or fail.
    return defines | {name: value for name, value in long_build.user_defines.items() if name.startswith("CMAKE_")}


def completed_plan(plan: Plan, genai: Recipe) -> Plan:
    """Add what a plan lacks that was saved before specs named their headers. No value in it changes."""
    old = next((spec for spec in plan.products if spec.makes == "genai" and not spec.ort_headers), None)
    if old is None:
        return plan
    settings = genai.settings_for(old.version, cuda=bool(old.toolchain.toolkit))
    defines = dict(old.defines)
    for entry in settings:
        if _LTO in entry.defines:
            defines.setdefault(_LTO, entry.defines[_LTO])
    completed = structs.replace(old, ort_headers=DEFAULT_ORT_HEADERS, defines=defines)
    specs = []
    for spec in plan.specs:
        if spec is old:
            specs.append(completed)
        elif spec.rehearses == old.name:
            specs.append(structs.replace(spec, user_defines=_canary_defines(completed, settings) | spec.user_defines))
        else:
            specs.append(spec)
    return structs.replace(plan, specs=tuple(specs))
