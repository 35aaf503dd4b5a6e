"""`check`: say whether a model will run on a runtime, without loading its weights."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.errors import InputError
from edgebuild.findings import Finding, forced
from edgebuild.model.compatibility import ModelReport, RuntimeVersions
from edgebuild.model.inspection import inspect_folder
from edgebuild.model.kernels import missing_kernels
from edgebuild.model.memory import memory_findings
from edgebuild.model.obtain import survey_hub_model
from edgebuild.model.repairs import make_repairs
from edgebuild.model.source import local_folder
from edgebuild.model.survey import Survey
from edgebuild.ort.locate import find_runtime
from edgebuild.ort.operators import installed_operators
from edgebuild.ort.runtime import Runtime
from edgebuild.packages.environment import inspected_interpreter
from edgebuild.system.cache import Cache
from edgebuild.targets.file import load_target
from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.probe import probe
from edgebuild.targets.target import Target


@dataclass(frozen=True)
class CheckResult:
    """The model will not run if one of the `findings` is an error."""

    model: ModelReport
    target: Target
    findings: list[Finding]


def check(
    model: str,
    cache: Cache,
    *,
    python: str | None = None,
    target: str | None = None,
    ort: str | None = None,
    ref: str | None = None,
    max_length: int | None = None,
    fix: bool = False,
) -> CheckResult:
    folder = local_folder(model)
    if target:
        interpreter, machine = None, load_target(target)
        survey = inspect_folder(folder) if folder else None
    else:
        interpreter = inspected_interpreter(python)
        machine, survey = _probe_and_survey(interpreter, folder, cache)
    events.publish("target", machine)

    versions = RuntimeVersions.named(machine, interpreter, cache, ort=ort, ref=ref)
    if survey is None:
        folder, survey = survey_hub_model(model, machine, cache, genai=versions.genai)
    if fix:
        survey = _repair(model, folder, survey)

    report = ModelReport.of(folder, survey, versions, machine)
    events.publish("model", report)
    findings = versions.judge(survey, cache)
    if survey.footprint:
        findings += memory_findings(survey.footprint, machine, max_length, genai=versions.genai)
    findings += _missing_kernels(survey, find_runtime(ort, interpreter, cache), machine)
    return CheckResult(report, machine, findings)


def _missing_kernels(survey: Survey, runtime: Runtime | None, machine: Target) -> list[Finding]:
    if runtime is None or runtime.left_out is None:
        return []
    findings = list(missing_kernels(survey.kernels, runtime.left_out))
    return findings if machine.has_gpu else forced(findings)


def _probe_and_survey(interpreter: Interpreter, folder: Path | None, cache: Cache) -> tuple[Target, Survey | None]:
    """Three things that each take as long: the machine, ORT's operators (into the cache), and the model's folder."""
    with ThreadPoolExecutor(2) as pool:
        pool.submit(installed_operators, interpreter, cache)
        probed = pool.submit(probe, interpreter, cache)
        survey = inspect_folder(folder) if folder else None
        return probed.result(), survey


def _repair(model: str, folder: Path | None, survey: Survey) -> Survey:
    if not folder:
        raise InputError("model-not-found", f"{model} is not here to be repaired.", "Run `edgebuild pull` first.")
    if not survey.repairs:
        return survey
    # The files are read again, so that an edit made while the machine was probed is not undone.
    events.report(*make_repairs(folder, inspect_folder(folder).repairs))
    return inspect_folder(folder)
