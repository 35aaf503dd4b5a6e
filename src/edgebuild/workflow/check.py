"""Will this model run on that runtime?"""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgebuild import events
from edgebuild.errors import InputError
from edgebuild.findings import Finding, note
from edgebuild.model.inspection import inspect_folder
from edgebuild.model.memory import memory_findings
from edgebuild.model.repairs import make_repairs
from edgebuild.model.settings import genai_complaints
from edgebuild.model.source import HubModel, local_folder
from edgebuild.model.survey import Survey
from edgebuild.ort.locate import find_runtime
from edgebuild.ort.operators import installed_operators, tabled_operators
from edgebuild.recipe.load import GENAI, load_recipe
from edgebuild.system.cache import Cache
from edgebuild.targets.distributions import GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS
from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.probe import probe
from edgebuild.targets.target import Target
from edgebuild.workflow.models import provider_of


class ModelReport(msgspec.Struct, frozen=True, kw_only=True):
    """The `model` part of the JSON document. An empty specifier means any version."""

    path: Path | None
    onnxruntime: str | None
    genai: str | None
    needs_onnxruntime: str
    needs_genai: str
    weight_bytes: int | None
    kv_bytes_per_token: int | None
    max_length: int | None  # a cautious one for the target


@dataclass(frozen=True)
class Stack:
    """The versions to judge a model against. Those that are installed can be asked, through `interpreter`."""

    onnxruntime: str | None
    genai: str | None
    interpreter: Interpreter | None = None
    ask_onnxruntime: bool = True
    ask_genai: bool = True

    @classmethod
    def named(
        cls, target: Target, interpreter: Interpreter | None, cache: Cache, *, ort: str | None, ref: str | None
    ) -> "Stack":
        runtime = find_runtime(ort, None, cache)
        version = runtime.version if runtime else _installed(target, ORT_DISTRIBUTIONS)
        return cls(version, genai_version(ref, target), interpreter, ask_onnxruntime=not ort, ask_genai=not ref)

    def judge(self, survey: Survey, cache: Cache) -> list[Finding]:
        operators = complaints = None
        if self.interpreter and self.onnxruntime and self.ask_onnxruntime and survey.demands:
            operators = installed_operators(self.interpreter, cache)
        if self.onnxruntime and not operators:
            operators = tabled_operators(self.onnxruntime)
        if self.interpreter and self.genai and self.ask_genai and survey.unknown_settings:
            complaints = genai_complaints(self.interpreter.executable, [survey.config])
        return survey.findings(operators or self.onnxruntime, self.genai, complaints[0] if complaints else None)


def probe_and_survey(model: str, interpreter: Interpreter, cache: Cache) -> tuple[Target, Survey | None]:
    """Three things that each take as long: the machine, ORT's operators (into the cache), and a model's folder."""
    with ThreadPoolExecutor(2) as meanwhile:
        meanwhile.submit(installed_operators, interpreter, cache)
        target = meanwhile.submit(probe, interpreter, cache)
        survey = inspect_folder(folder) if (folder := local_folder(model)) else None
        return target.result(), survey


def genai_version(ref: str | None, target: Target) -> str | None:
    """The version that `--ref` names, else the target's own."""
    if not ref:
        return _installed(target, GENAI_DISTRIBUTIONS)
    if release := load_recipe(GENAI).find_release(ref):
        return release.version
    if re.fullmatch(r"v?\d{1,4}\.\d{1,4}(\.\d{1,4})?", ref, re.ASCII):
        return ref.removeprefix("v")
    raise InputError("ref-unknown", f"The version of genai at {ref} is not known.", "Give --ref a release, as 0.9.2.")


def check(
    model: str,
    target: Target,
    stack: Stack,
    cache: Cache,
    *,
    surveyed: Survey | None = None,
    max_length: int | None = None,
    fix: bool = False,
) -> tuple[ModelReport, list[Finding]]:
    folder, survey, findings = _survey(model, surveyed, target, stack.genai, cache)
    if fix and not folder:
        raise InputError("model-not-found", f"{model} is not here to be repaired.", "Run `edgebuild pull` first.")
    if fix and folder and survey.repairs:
        events.report(*make_repairs(folder, survey.repairs))
        survey = inspect_folder(folder)
    footprint = survey.footprint
    report = ModelReport(
        path=folder,
        onnxruntime=stack.onnxruntime,
        genai=stack.genai,
        needs_onnxruntime=survey.versions("onnxruntime"),
        needs_genai=survey.versions("genai"),
        weight_bytes=footprint.weight_bytes if footprint else None,
        kv_bytes_per_token=footprint.kv_bytes_per_token if footprint else None,
        max_length=footprint.cautious_length(target) if footprint and target.memory_mb else None,
    )
    events.publish("model", report)
    findings += stack.judge(survey, cache)
    return report, [*findings, *(memory_findings(footprint, target, max_length) if footprint else ())]


def _survey(
    model: str, surveyed: Survey | None, target: Target, genai: str | None, cache: Cache
) -> tuple[Path | None, Survey, list[Finding]]:
    if folder := local_folder(model):
        return folder, surveyed or inspect_folder(folder), []
    remote = HubModel.named(model, provider_of(target), genai)
    pulled = (HubModel.named(model, provider, genai).cached(cache) for provider in (remote.provider, "cuda", "cpu"))
    if folder := next(filter(None, pulled), None):
        return folder, inspect_folder(folder), []
    basis = "the catalogue's data" if remote.entry else "its configs and graphs on the Hub"
    remark = note("model-not-pulled", f"{model} is not here in full, so this is from {basis}.")
    return None, remote.survey_from_afar(cache), [remark]


def _installed(target: Target, family: tuple[str, ...]) -> str | None:
    return next((target.packages[name] for name in family if name in target.packages), None)
