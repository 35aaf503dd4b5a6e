"""`check`: say whether a model will run on a runtime, without loading its weights."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from edgebuild import events
from edgebuild.errors import InputError
from edgebuild.findings import Finding, forced, has_errors
from edgebuild.inference.environment import usual_python
from edgebuild.model import tokenizers
from edgebuild.model.compatibility import ModelReport, RuntimeVersions
from edgebuild.model.inspection import inspect_folder
from edgebuild.model.kernels import missing_kernels
from edgebuild.model.memory import memory_findings
from edgebuild.model.obtain import survey_hub_model
from edgebuild.model.plain_graph import read_plain_graph
from edgebuild.model.providers import missing_cuda
from edgebuild.model.repairs import make_repairs
from edgebuild.model.source import local_folder
from edgebuild.model.survey import Survey
from edgebuild.ort.left_out import LeftOut
from edgebuild.ort.locate import left_out_kernels
from edgebuild.ort.operators import installed_operators
from edgebuild.packages.environment import inspected_interpreter
from edgebuild.system.cache import Cache
from edgebuild.targets.distributions import CUDA_GENAI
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
    plain = read_plain_graph(model)
    folder = None if plain else local_folder(model)
    if target:
        interpreter, machine = None, load_target(target)
        survey = inspect_folder(folder) if folder else None
    else:
        interpreter = inspected_interpreter(usual_python(python))
        machine, survey = _probe_and_survey(interpreter, folder, cache, ask_genai=not ref)
    events.publish("target", machine)

    versions = RuntimeVersions.named(machine, interpreter, cache, ort=ort, ref=ref)
    if plain:
        survey, versions = plain.survey, replace(versions, genai=None)
    elif survey is None:
        folder, survey = survey_hub_model(model, machine, cache, genai=versions.genai)
    if fix and not plain:
        survey = _repair(model, folder, survey)

    report = ModelReport.of(plain.path if plain else folder, survey, versions, machine)
    events.publish("model", report)
    findings = versions.judge(survey, cache)
    if folder and interpreter and not ref:
        findings = _with_word_of_genai(findings, survey, folder, interpreter, cache)
        if CUDA_GENAI not in machine.packages and versions.genai:
            findings += missing_cuda(survey.config)
    if survey.footprint:
        findings += memory_findings(survey.footprint, machine, max_length, genai=versions.genai)
    findings += _missing_kernels(survey, left_out_kernels(ort, interpreter, cache), machine)
    return CheckResult(report, machine, findings)


def _with_word_of_genai(
    findings: list[Finding], survey: Survey, folder: Path, interpreter: Interpreter, cache: Cache
) -> list[Finding]:
    """What is refused already is the better explained, and may be what genai would complain of."""
    if has_errors(findings) or "tokenizer_dir" in survey.config["model"]:
        return findings
    complaints = tokenizers.ask_genai(interpreter, folder, cache) or tokenizers.Complaints()
    known = {finding.code for finding in findings}
    return [*findings, *(finding for finding in complaints.findings() if finding.code not in known)]


def _missing_kernels(survey: Survey, left_out: LeftOut | None, machine: Target) -> list[Finding]:
    if left_out is None:
        return []
    findings = list(missing_kernels(survey.kernels, left_out))
    return findings if machine.has_gpu else forced(findings)


def _probe_and_survey(
    interpreter: Interpreter, folder: Path | None, cache: Cache, *, ask_genai: bool
) -> tuple[Target, Survey | None]:
    """ORT and genai are asked meanwhile, since that takes as long. Their answers go into the cache."""
    with ThreadPoolExecutor(2) as pool:
        pool.submit(installed_operators, interpreter, cache)
        if folder and ask_genai:
            pool.submit(tokenizers.ask_genai, interpreter, folder, cache)
        # The probe mostly waits, which lets the threads start their processes. Reading the graphs would hold the GIL.
        machine = probe(interpreter, cache)
        survey = inspect_folder(folder) if folder else None
        return machine, survey


def _repair(model: str, folder: Path | None, survey: Survey) -> Survey:
    if not folder:
        raise InputError("model-not-found", f"{model} is not here to be repaired.", "Run `edgebuild pull` first.")
    if not survey.repairs:
        return survey
    # The files are read again, so that an edit made while the machine was probed is not undone.
    events.report(*make_repairs(folder, inspect_folder(folder).repairs))
    return inspect_folder(folder)
