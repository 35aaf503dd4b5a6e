"""`pull`: download one variant of a model."""

from pathlib import Path

from edgebuild import events
from edgebuild.model.compatibility import genai_at, installed_genai
from edgebuild.model.obtain import PulledModel, pull_model
from edgebuild.system.cache import Cache
from edgebuild.targets.file import load_target
from edgebuild.targets.interpreter import find_interpreter
from edgebuild.targets.probe import probe


def pull(
    model: str,
    cache: Cache,
    *,
    python: str | None = None,
    target: str | None = None,
    ref: str | None = None,
    variant: str | None = None,
    output: Path | None = None,
) -> PulledModel:
    machine = load_target(target) if target else probe(find_interpreter(python), cache)
    genai = genai_at(ref) if ref else installed_genai(machine)
    pulled = pull_model(model, cache, genai=genai, variant=variant, output=output)
    events.publish("model", pulled)
    return pulled
