"""Every combination of CUDA, ORT and genai that a request allows, best first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from msgspec import structs

from edgebuild.ort.runtime import Runtime
from edgebuild.plan.request import Request
from edgebuild.recipe.format import Release
from edgebuild.recipe.published import Published
from edgebuild.system.versions import satisfies
from edgebuild.targets.target import Toolkit

JETSON_INDEX = "jetson"


@dataclass(frozen=True)
class Stack:
    """A Runtime is the user's own, a Published is downloaded, and a Release is compiled."""

    toolkit: Toolkit | None
    ort: Runtime | Published | Release
    genai: Published | Release | None = None  # the canary's release, if that is the recipe; None if ORT's is


def foundations(request: Request) -> Iterator[Stack]:
    """Each toolkit with each ORT, and no genai yet. A download comes before hours of compiling on any toolkit."""
    toolkits = _toolkits(request)
    if request.recipe.short_name == "onnxruntime":
        releases = [request.checkout.release] if request.checkout else request.recipe.newest_first()
        yield from (Stack(toolkit, release) for release in releases for toolkit in toolkits)
    elif not request.recipe.depends:
        yield from (Stack(toolkit, Runtime(kind="version", version="1.99")) for toolkit in toolkits)
    elif request.runtime:
        yield from (Stack(toolkit, request.runtime) for toolkit in toolkits)
    else:
        yield from (Stack(toolkit, wheel) for toolkit in toolkits for wheel in _published_orts(request, toolkit))
        yield from (Stack(toolkit, release) for release in request.ort_recipe.newest_first() for toolkit in toolkits)


def completions(request: Request, foundation: Stack) -> Iterator[Stack]:
    if request.recipe.short_name == "onnxruntime":
        yield foundation
    elif request.checkout:
        yield replace(foundation, genai=request.checkout.release)
    else:
        for wheel in request.published if request.published_genai else ():
            fits = wheel.suits(request.target, foundation.toolkit, request.wanted_sms)
            if fits and not wheel.is_onnxruntime and satisfies(foundation.ort.version, wheel.onnxruntime):
                yield replace(foundation, genai=wheel)
        yield from (replace(foundation, genai=release) for release in request.recipe.newest_first())


def suitable_orts(request: Request, toolkit: Toolkit | None) -> list[Published]:
    """The published ORT wheels for this target, whatever their index."""
    # The canary's CUDA code does not go through ORT, so the far smaller CPU wheel serves it.
    wanted = None if request.recipe.short_name == "canary" else toolkit
    suitable = (wheel for wheel in request.published if wheel.suits(request.target, wanted, request.wanted_sms))
    return [wheel for wheel in suitable if wheel.is_onnxruntime]


def _published_orts(request: Request, toolkit: Toolkit | None) -> Iterator[Published]:
    for wheel in suitable_orts(request, toolkit):
        if request.ort_index not in (None, JETSON_INDEX):
            yield structs.replace(wheel, index=request.ort_index, evidence="inferred")
        elif wheel.index is None or request.ort_index:
            yield wheel


def _toolkits(request: Request) -> list[Toolkit | None]:
    if not request.wants_cuda:
        return [None]
    if request.toolkit:
        return [request.toolkit]
    return [*(toolkit for toolkit in request.builder.toolkits if toolkit.has_nvcc)] or [None]
