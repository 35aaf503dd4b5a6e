"""docs/vision-models.md: the families and the catalogue, and the planner's answer for each on each JetPack."""

import itertools
from collections.abc import Iterator, Sequence

from edgebuild.core.cache import Cache
from edgebuild.core.errors import RefusalError
from edgebuild.core.files import human_size
from edgebuild.core.findings import has_errors
from edgebuild.core.versions import tightest
from edgebuild.models.catalogue import KnownModel, catalogue
from edgebuild.models.compatibility import RuntimeVersions
from edgebuild.models.memory import memory_needs
from edgebuild.models.needs import Need, family_needs
from edgebuild.plan.facts.stack import after_setup
from edgebuild.targets import jetson
from edgebuild.targets.named import named_target
from edgebuild_runtime import families
from edgebuild_runtime.families.base import Family
from edgebuild_runtime.memory import Footprint
from tools.reference.markdown import table

_INTRODUCTION = """# Vision models

`edgebuild check --model MODEL --target BOARD-jpVERSION` gives the answer for one model and one board. Any export in
genai's format whose `model.type` is in this table takes pictures, whether or not it has a name here. SmolVLM must come
from [`convert`](converting.md#smolvlm), since genai has no type for it."""

_HEADINGS = ("`--model`", "Type", "genai", "JetPack", "Memory", "Boards", "Tokens a picture", "What was run")
_NOTES = """- **JetPack** lists those on which `setup` finds a genai and an ONNX Runtime for the model.
- **Memory** is the estimate of `check` for a short conversation about one picture on CUDA, without the system's own.
  Where an export's size is not known here, `check` and `setup` read its configs and graphs on the Hub.
- **Boards** are those on which that fits.
- **Tokens a picture** are the most that one costs at low and at high detail.
- **What was run** ran on the CPU, and [in part on a GPU](status.md#on-a-gpu). A known-answer model is a tiny one
  that is laid out as the family's exports are, and names a picture's colour. Its inputs were held against those of
  genai's own processor. It shows that the family is wired rightly, and nothing about the published weights."""


def sections() -> Iterator[str]:
    yield _INTRODUCTION
    yield table(_HEADINGS, _rows())
    yield _NOTES


def _rows() -> Iterator[Sequence[str]]:
    """The catalogue's models in its order, and then the families that have none there."""
    named = [entry for entry in catalogue().values() if entry.family]
    for entry in named:
        yield _row(entry.family, entry)
    for family in dict.fromkeys(families.by_type().values()):
        if all(entry.family is not family for entry in named):
            yield _row(family, None)


def _row(family: type[Family], entry: KnownModel | None) -> Sequence[str]:
    survey = entry.survey("cuda") if entry else None
    needs = survey.needs if survey else list(family_needs(family, has_graphs=False))
    genai = tightest(need.versions for need in needs if need.package == "genai")
    jetpacks = [series for series in jetson.tables().series if _has_plan(series, needs)]
    footprint = survey.footprint if survey else None
    memory = _memory(footprint) if footprint else (entry and entry.remark) or "not known"
    return (
        f"`{entry.name}`" if entry else "a folder",
        ", ".join(f"`{kind}`" for kind in family.types),
        f"`{genai}`" if genai else "any",
        _spans(jetpacks),
        memory,
        ", ".join(_boards(footprint, jetpacks)) if footprint else "",
        " to ".join(f"{tokens:,}" for tokens in dict.fromkeys((family.low_tokens, family.high_tokens))),
        "its real weights" if entry and entry.was_run else "a known-answer model",
    )


def _memory(footprint: Footprint) -> str:
    terms = footprint.terms(footprint.shortest_length, memory_mb=0, on_cuda=True)
    return f"{human_size(sum(terms.values()))}, with {human_size(footprint.weight_bytes)} of weights"


def _boards(footprint: Footprint, jetpacks: list[jetson.Series]) -> Iterator[str]:
    releases = [release for series in jetpacks for release in series.releases]
    for board in jetson.tables().boards:
        own = [release for release in releases if board in jetson.boards_for(release)]
        if own and not has_errors(memory_needs(footprint, named_target(f"{board.name}-jp{own[-1]}"))[1]):
            yield board.name


def _has_plan(series: jetson.Series, needs: Sequence[Need]) -> bool:
    newest = list(series.releases)[-1]
    target = named_target(f"{jetson.boards_for(newest)[-1].name}-jp{newest}")
    try:
        after_setup(RuntimeVersions(None, None), target, needs, Cache.default())
    except RefusalError:
        return False
    return True


def _spans(chosen: list[jetson.Series]) -> str:
    spans = []
    for is_chosen, run in itertools.groupby(jetson.tables().series, chosen.__contains__):
        first, *rest = (name for series in run for name in series.releases)
        if is_chosen:
            spans.append(f"{first} to {rest[-1]}" if rest else first)
    return ", ".join(spans) or "none"
