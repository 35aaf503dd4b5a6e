"""`check`: will this model run on that runtime."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import TargetFlags, flag
from edgebuild.findings import has_errors
from edgebuild.system.files import human_size

if TYPE_CHECKING:
    from edgebuild.model.compatibility import ModelReport


@dataclass(frozen=True, kw_only=True)
class CheckFlags(TargetFlags):
    model: str = flag("A folder, a catalogue name such as phi-3-vision, or a Hugging Face id.")
    ort: str | None = flag("An ONNX Runtime version, wheel, tarball or folder. Default: the installed one.", None)
    ref: str | None = flag("A genai release. Default: the installed one.", None)
    max_length: int | None = flag("The sequence length to judge memory for. Default: the config's.", None)
    fix: bool = flag("Make the repairs that lose nothing, and keep each original beside its file.", False)


@command
def check(flags: CheckFlags) -> Outcome:
    """Say whether a model will run on a runtime, without loading its weights."""
    from edgebuild.workflow import check as workflow

    result = workflow.check(
        flags.model,
        flags.cache,
        python=flags.python,
        target=flags.target,
        ort=flags.ort,
        ref=flags.ref,
        max_length=flags.max_length,
        fix=flags.fix,
    )
    verdict = "It will not run." if has_errors(result.findings) else "Nothing rules it out."
    rows = [("model", str(result.model.path or flags.model)), *_rows(result.model, result.target.name)]
    return Outcome(verdict, rows, result.findings)


def _rows(report: "ModelReport", target: str) -> list[tuple[str, str]]:
    def versions(needed: str, found: str | None) -> str:
        return f"needs {needed or 'no particular version'}; " + (f"checked against {found}" if found else "none here")

    rows = [
        ("onnxruntime", versions(report.needs_onnxruntime, report.onnxruntime)),
        ("genai", versions(report.needs_genai, report.genai)),
    ]
    if report.weight_bytes and report.kv_bytes_per_token:
        cache = f"{human_size(report.kv_bytes_per_token * 1024)} of KV cache for each 1,024 tokens"
        rows.append(("memory", f"{human_size(report.weight_bytes)} of weights, and {cache}"))
    if report.max_length is not None:
        rows.append(("max_length", f"up to {report.max_length} on {target}"))
    return rows
