"""The build specs of a stack."""

from collections.abc import Iterator

from edgebuild.errors import RefusalError
from edgebuild.plan.compilers import choose_compilers
from edgebuild.plan.obstacles import ort_recipe
from edgebuild.plan.request import Request
from edgebuild.plan.spec import BuildSpec, Toolchain
from edgebuild.plan.specs import build_specs, checkout_of
from edgebuild.plan.stacks import Stack
from edgebuild.recipe.format import Recipe, Release


def specs_for(request: Request, stack: Stack) -> Iterator[BuildSpec]:
    """Each long build, with its canary before it."""
    for recipe, release in ((ort_recipe(request), stack.ort), (request.recipe, stack.genai)):
        if not isinstance(release, Release):
            continue
        asked_for = recipe is request.recipe
        yield from build_specs(
            recipe,
            (request.checkout if asked_for else None) or checkout_of(recipe, release),
            _toolchain(request, recipe, release, stack),
            canary=request.canary,
            dependencies={"onnxruntime": stack.ort.version},
            defines=request.defines if asked_for else {},
            environment=request.environment,
        )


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
