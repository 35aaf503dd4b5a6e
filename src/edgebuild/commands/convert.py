"""`convert`: make a genai model from Hugging Face weights or an ONNX decoder, check it, and let it answer."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgebuild.commands.base.task import Group, Summary, TaskResult, task
from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import CompileError, InputError, RefusalError, SmokeError
from edgebuild.core.events import require
from edgebuild.core.files import human_size, remove
from edgebuild.core.findings import forced, warning
from edgebuild.core.options import Options, flag
from edgebuild.core.outputs import filling
from edgebuild.deploy.installer.permissions import private_modes
from edgebuild.models.compatibility import ModelReport, RuntimeVersions
from edgebuild.models.conversion import smolvlm, weights
from edgebuild.models.conversion.builders import (
    builder_interpreter,
    choose_builder,
    fallback_for,
    reference_interpreter,
)
from edgebuild.models.conversion.checkpoint import Checkpoint, find_checkpoint
from edgebuild.models.conversion.comparison import Comparison
from edgebuild.models.conversion.own_graph import compare_own_model, write_own_model
from edgebuild.models.graph_files import PlainGraph, read_plain_graph
from edgebuild.models.inference.defaults import choose_interpreter
from edgebuild.models.inference.trials import trial_for
from edgebuild.models.inference.worker import started
from edgebuild.models.inspection import inspect_folder
from edgebuild.models.memory import memory_findings
from edgebuild.models.needs import Provider
from edgebuild.models.tokenizer_faults import TEMPLATE_FILE
from edgebuild.plan.facts.stack import after_setup
from edgebuild.plan.options import FORCE_HELP, TARGET_HELP
from edgebuild.targets.interpreter import Interpreter, find_interpreter
from edgebuild.targets.named import load_target
from edgebuild.targets.probe import probe
from edgebuild.targets.target import Target
from edgebuild_runtime import Answer
from edgebuild_runtime.errors import ModelError
from edgebuild_runtime.prompts import NO_TEMPLATE, Prompter

__all__ = ["ConvertOptions", "ConvertResult", "convert"]


@dataclass(frozen=True, kw_only=True)
class ConvertOptions(Options):
    model: str = flag("A folder of Hugging Face weights, a Hugging Face id, or an ONNX decoder.", configurable=False)
    output: Path | None = flag("A new folder for the result. Default: named after the model.", None, configurable=False)
    tokenizer: Path | None = flag("The folder with an ONNX decoder's tokenizer. Default: beside the graph.", None)
    target: str | None = flag(TARGET_HELP, None)
    python: str | None = flag("The Python whose genai the model is for. Default: as for `run`.", None)
    ref: str | None = flag("The genai release that must load it. Default: the target's, or the planned one.", None)
    ort: str | None = flag("The ONNX Runtime that must load it. Default: the target's, or the planned one.", None)
    cpu: bool = flag("Convert for the CPU, even if the target has a GPU.", False)
    trust_remote_code: bool = flag("Let the builder run the model repository's own code.", False, configurable=False)
    force: bool = flag(FORCE_HELP, False)


@dataclass(frozen=True)
class ConvertResult(TaskResult):
    model: ModelReport
    target: Target
    builder: str | None  # the release of genai whose builder ran; None for an ONNX decoder and SmolVLM
    results: list[Answer]  # empty if there is no genai here to try it on
    comparison: Comparison
    next_command: list[str]

    @property
    def answer(self) -> Answer | None:
        return self.results[0] if self.results else None

    def summary(self) -> Summary:
        model = self.model
        genai = _release(model.genai, model.needs_genai, self.builder)
        onnxruntime = _release(model.onnxruntime, model.needs_onnxruntime)
        rows = [
            ("model", f"{model.path} ({human_size(model.weight_bytes or 0)})"),
            ("made for", f"{self.target.name}: genai {genai}, ONNX Runtime {onnxruntime}"),
        ]
        differences = {
            "logits": (self.comparison.logits, f"from the source's{' in int4' if self.builder else ''}, on the CPU"),
            "tokens": (self.comparison.tokens, "from those of tokenizer.json"),
            "KV cache": (self.comparison.cache, "from a run without it, on the CPU"),
        }
        for name, (share, where) in differences.items():
            rows.append((name, "not compared" if share is None else f"{share:.2%} {where}"))
        if self.answer:
            rows += [("asked", self.answer.prompt), ("it said", " ".join(self.answer.text.split()))]
        return Summary(rows=[*rows, ("next", shlex.join(self.next_command))])


@task(Group.MODELS, place=2)
def convert(options: ConvertOptions, cache: Cache) -> ConvertResult:
    """Turn Hugging Face weights into a compact genai model for a target, or an ONNX decoder into a genai model."""
    installed = _interpreter_with_genai(options.python)
    target = load_target(options.target) if options.target else probe(installed or find_interpreter(None), cache)
    events.publish("target", target)
    runtime = intended_runtime(target, cache, ort=options.ort, ref=options.ref)
    provider: Provider = "cuda" if target.has_gpu and not options.cpu else "cpu"
    plain = read_plain_graph(options.model)
    if options.tokenizer and not plain:
        raise InputError("flag-invalid", "--tokenizer goes only with an ONNX file.", "Leave it out.")
    source = plain or find_checkpoint(options.model, cache, with_code=options.trust_remote_code)
    output = (options.output or Path(_default_name(source, provider))).absolute()

    builder = None
    with filling(output) as draft, _as_private_as(source, draft):
        if isinstance(source, PlainGraph):
            write_own_model(source, options.tokenizer, draft, provider)
            interpreter, comparison = installed, compare_own_model(source, draft, installed, cache)
        elif source.is_smolvlm:
            interpreter, comparison = _convert_smolvlm(source, provider, draft, cache, force=options.force)
        else:
            builder, interpreter, comparison = _convert_weights(source, options, runtime, provider, draft, cache)
    # From here on the model stays, whatever is found: it may have taken an hour, and may need only an edit.
    events.publish("comparison", comparison)
    survey = inspect_folder(output)
    report = ModelReport.of(output, survey, runtime, target)
    events.publish("model", report)
    findings = runtime.judge(survey, cache)
    if survey.footprint:
        findings += forced(memory_findings(survey.footprint, target, genai=runtime.genai))
    require(findings, force=options.force)
    with contextlib.suppress(ModelError):  # --force has let it pass
        if not Prompter(output).template.known:
            events.report(
                warning("chat-format", NO_TEMPLATE, f"To chat with it, save a template as its {TEMPLATE_FILE}.")
            )
    following = ["deploy", "--host", "DEVICE"] if options.target else ["run", "--prompt", "Hello"]
    command = ["edgebuild", *following, "--model", str(output)]
    return ConvertResult(report, target, builder, _try(output, interpreter, provider), comparison, command)


def intended_runtime(target: Target, cache: Cache, *, ort: str | None, ref: str | None) -> RuntimeVersions:
    """A version stays open on a machine that is no Jetson and has none, since it can install the newest."""
    named = RuntimeVersions.named(target, None, cache, ort=ort, ref=ref)
    if target.l4t and not (named.genai and named.onnxruntime):
        with contextlib.suppress(RefusalError):
            return after_setup(named, target, (), cache)
    return named


@contextlib.contextmanager
def _as_private_as(source: PlainGraph | Checkpoint, draft: Path) -> Iterator[None]:
    """If not all users may read the user's own weights, only the user may read what is made of them."""
    if isinstance(source, PlainGraph):
        files = source.files
    else:
        files = {} if source.repository else {name: source.folder / name for name in source.sizes}
    is_private = bool(private_modes({f"model/{name}": path for name, path in files.items()}))
    if is_private:
        draft.chmod(0o700)
    yield
    for path in filter(Path.is_file, draft.rglob("*")) if is_private else ():
        path.chmod(0o600)


def _release(chosen: str | None, needed: str, builder: str | None = None) -> str:
    return chosen or (f">={builder}" if builder else needed) or "with no known limit"


def _interpreter_with_genai(python: str | None) -> Interpreter | None:
    try:
        return choose_interpreter(python, venv=None)
    except SmokeError:
        return None


def _default_name(source: PlainGraph | Checkpoint, provider: Provider) -> str:
    if isinstance(source, PlainGraph):
        return f"{source.path.stem}-genai"
    precision = smolvlm.PRECISIONS[provider] if source.is_smolvlm else "int4"
    return f"{Path(source.name).absolute().name}-{precision}-{provider}"


def _convert_smolvlm(
    checkpoint: Checkpoint, provider: Provider, output: Path, cache: Cache, *, force: bool
) -> tuple[Interpreter, Comparison]:
    """Its graphs are the same for every genai. A builder's environment only lends genai and PyTorch to compare."""
    checkpoint.require_convertible()
    smolvlm.require_writable(checkpoint)
    machine = probe(find_interpreter(sys.executable), cache)
    builder = choose_builder(RuntimeVersions(None, None), machine)
    weights.require_room(checkpoint, builder, output, machine, cache, force=force)
    checkpoint.report_what_is_left_out()
    checkpoint.download(cache)
    smolvlm.write_smolvlm(checkpoint, output, provider, cache)
    genai = builder_interpreter(builder, cache)
    reference = reference_interpreter(cache) if builder.has_transformers_4 else genai
    return genai, smolvlm.compare_smolvlm(checkpoint, output, genai, reference, cache)


def _convert_weights(
    checkpoint: Checkpoint,
    options: ConvertOptions,
    runtime: RuntimeVersions,
    provider: Provider,
    output: Path,
    cache: Cache,
) -> tuple[str, Interpreter, Comparison]:
    """All that can refuse comes before the first large download."""
    checkpoint.require_convertible(force=options.force)
    machine = probe(find_interpreter(sys.executable), cache)
    builder = choose_builder(runtime, machine)
    weights.require_known_architecture(checkpoint, builder, machine, cache)
    weights.require_room(checkpoint, builder, output, machine, cache, force=options.force)
    checkpoint.report_what_is_left_out()
    checkpoint.download(cache)
    try:
        return builder.genai, *weights.convert_weights(checkpoint, builder, output, cache, provider=provider)
    except (CompileError, SmokeError) as failure:
        older = fallback_for(builder, runtime, machine) if failure.findings[0].code != "convert-memory" else None
        if not older or checkpoint.architecture not in weights.known_architectures(older, machine, cache):
            raise
        events.say(f"{failure.findings[0].message}\nThe builder of genai {older.genai} tries it next.")
    for path in output.iterdir():
        remove(path)
    return older.genai, *weights.convert_weights(checkpoint, older, output, cache, provider=provider)


def _try(folder: Path, interpreter: Interpreter | None, provider: Provider) -> list[Answer]:
    """On the CPU. The answer is only shown, since a model of the user's own need not know the question."""
    untried = "The model has not answered yet"
    fix = "Ask it something with `edgebuild run`, where genai is installed."
    if interpreter is None:
        events.report(warning("convert-untried", f"{untried}, as there is no genai here.", fix))
        return []
    try:
        with events.step("Asking it a question on the CPU"), started(interpreter) as worker:
            answer = trial_for(folder).ask(worker, str(folder), "cpu")
    except SmokeError as failure:
        if provider == "cpu":
            raise
        message = f"{untried}. It is for CUDA, and failed on the CPU.\n{failure.findings[0].message}"
        events.report(warning("convert-untried", message, fix))
        return []
    return [answer]
