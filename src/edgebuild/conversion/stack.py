"""The genai and ONNX Runtime that a converted model is for: those that are named, installed, or would be set up."""

from edgebuild.model.compatibility import RuntimeVersions
from edgebuild.plan.request import Request
from edgebuild.plan.selection import Selection, select
from edgebuild.plan.suggestions import suggest
from edgebuild.recipe.load import GENAI, load_recipe
from edgebuild.request.collect import plain_request
from edgebuild.system.cache import Cache
from edgebuild.targets.target import Target


def intended_runtime(target: Target, cache: Cache, *, ort: str | None, ref: str | None) -> RuntimeVersions:
    """A version stays open on a machine that is no Jetson and has none, since it can install the newest."""
    named = RuntimeVersions.named(target, None, cache, ort=ort, ref=ref)
    if (named.genai and named.onnxruntime) or not target.l4t:
        return named
    selection = _planned(plain_request(load_recipe(GENAI), target))
    if selection is None:
        return named
    onnxruntime, genai = (candidate.version for candidate in selection.candidates)
    return RuntimeVersions(named.onnxruntime or onnxruntime, named.genai or genai)


def _planned(request: Request) -> Selection | None:
    """Where a stock device needs packages first, this is what it gets after `setup` has installed them."""
    if selection := select(request):
        return selection
    suggestion = suggest(request)
    return suggestion.selection if suggestion else None
