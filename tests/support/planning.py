"""Requests for the planner, made without looking at any machine."""

import functools

from edgebuild.ort.runtime import Runtime
from edgebuild.plan.request import Request
from edgebuild.recipe.load import CANARY, GENAI, ONNXRUNTIME, load_recipe
from edgebuild.recipe.published import published_wheels
from edgebuild.targets.named import named_target


@functools.cache
def shipped_data():
    recipes = {"recipe": GENAI, "ort_recipe": ONNXRUNTIME, "canary": CANARY}
    return {key: load_recipe(name) for key, name in recipes.items()} | {"published": published_wheels()}


def request_for(target, ort=None, **fields):
    """`target` is a Target or its name; `ort` is a Runtime, or the version of a GPU wheel."""
    target = named_target(target) if isinstance(target, str) else target
    runtime = Runtime(kind="version", name="onnxruntime-gpu", version=ort) if isinstance(ort, str) else ort
    return Request(**{"target": target, "builder": target, "runtime": runtime, **shipped_data(), **fields})
