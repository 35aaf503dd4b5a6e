"""A model for the other workflows: what it needs, and its folder."""

from pathlib import Path

from edgebuild import events
from edgebuild.errors import DownloadError
from edgebuild.findings import Finding, warning
from edgebuild.model import store
from edgebuild.model.exports import Provider
from edgebuild.model.inspection import inspect_folder
from edgebuild.model.memory import memory_findings
from edgebuild.model.needs import Need
from edgebuild.model.source import HubModel, local_folder
from edgebuild.system.cache import Cache
from edgebuild.targets.target import Target


def model_needs(model: str, target: Target, cache: Cache) -> tuple[tuple[Need, ...], list[Finding]]:
    """The versions that a model needs, and the findings that hold for every version. No weights are downloaded."""
    if folder := local_folder(model):
        survey = inspect_folder(folder)
    else:
        remote = HubModel.named(model, provider_of(target), None)
        # A catalogue name stands for all its exports, so the one that happens to be pulled must not decide.
        folder = None if remote.entry else remote.cached(cache)
        survey = inspect_folder(folder) if folder else remote.survey_from_afar(cache)
    memory = memory_findings(survey.footprint, target) if survey.footprint else ()
    return tuple(survey.needs), [*survey.findings(), *memory]


def obtain_model(model: str, cache: Cache, *, genai: str | None, cuda: bool) -> Path:
    """A folder as it is, else the variant that suits this genai, downloaded unless it is in the cache."""
    if folder := local_folder(model):
        return folder
    remote = HubModel.named(model, "cuda" if cuda else "cpu", genai)
    if folder := remote.cached(cache):
        return folder
    try:
        download = remote.locate(cache)
    except DownloadError:
        if cuda or not (folder := HubModel.named(model, "cuda", genai).cached(cache)):
            raise
        message = f"The CPU variant of {model} cannot be had, so the CUDA variant runs on the CPU, slowly."
        events.report(
            warning("model-variant", message, f"With a network: `edgebuild pull --model {model} --variant cpu`")
        )
        return folder
    folder = store.cached_folder(remote.repository, download.variant, cache)
    download.into(folder, genai)
    return folder


def provider_of(target: Target) -> Provider:
    return "cuda" if target.sm or target.cuda else "cpu"
