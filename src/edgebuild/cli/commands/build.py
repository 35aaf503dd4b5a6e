"""`plan`, `fetch`, `build` and `demo`: one set of options, taken more or less far."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import Flags, PythonFlags, flag
from edgebuild.options import BuildOptions

if TYPE_CHECKING:
    from edgebuild.plan.plan import Plan
    from edgebuild.workflow.build import Report


@dataclass(frozen=True, kw_only=True)
class BuildFlags(BuildOptions, Flags):
    pass


@dataclass(frozen=True, kw_only=True)
class PlanFlags(BuildFlags):
    save: Path | None = flag("Write the plan to this file, for `build --plan`.", None)


@dataclass(frozen=True, kw_only=True)
class DemoFlags(PythonFlags):
    cuda_home: Path | None = flag("The CUDA toolkit. Default: the first one found.", None)
    cuda_arch: tuple[str, ...] = flag("The GPU's SM. Default: this machine's, else an Orin's 87.", ())
    cpu: bool = flag("Build without CUDA.", False)
    ort: str | None = flag("A wheel of ONNX Runtime. Default: a published one for the CPU.", None)
    ort_headers: str | None = flag("ONNX Runtime's headers: a folder, github or conda.", None)
    output: Path | None = flag("The folder for the wheel. Default: dist/<target>.", None)


@command
def plan(flags: PlanFlags) -> Outcome:
    """Say what `build` would do and why, or why it cannot. Nothing is downloaded or changed."""
    from edgebuild.system import documents
    from edgebuild.workflow.planning import preview

    made = preview(flags, flags.cache)
    if flags.save:
        documents.save(flags.save, made)
    return Outcome(rows=plan_rows(made), text=f"Saved to {flags.save}." if flags.save else "", wrap=True)


@command
def fetch(flags: BuildFlags) -> Outcome:
    """Download all that `build --offline` with the same flags needs."""
    from edgebuild.workflow import build as workflow

    workflow.fetch(flags, flags.cache)
    return Outcome(f"{flags.cache.root} now holds all that `edgebuild build --offline` needs.")


@command
def build(flags: BuildFlags) -> Outcome:
    """Plan, compile, audit, install and self-test onnxruntime-genai."""
    from edgebuild.workflow import build as workflow

    return Outcome(rows=report_rows(workflow.build(flags, flags.cache)))


@command
def demo(flags: DemoFlags) -> Outcome:
    """Build the canary against a real ONNX Runtime, and run it in a scratch environment."""
    from edgebuild.workflow import demo as workflow

    return Outcome(rows=report_rows(workflow.demo(BuildOptions.taken_from(flags), flags.cache)))


def plan_rows(made: "Plan") -> list[tuple[str, ...]]:
    rows = [(entry.subject, entry.value, f"[{entry.evidence}]", entry.reason) for entry in made.decisions]
    return [("target", made.target.name), *rows]


def report_rows(report: "Report") -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        ("wheel", f"{_shortest(product.path)}{' (cached)' if product.cached else ''}")
        for product in report.made.products
    ]
    tallies = (product.compilation.text for product in report.made.products if product.compilation)
    rows += [("compiled", text) for text in tallies if text]
    if report.installed_into:
        names = ", ".join(f"{wheel.name} {wheel.version}" for wheel in report.made.wheels)
        rows.append(("installed", f"{names} in {report.installed_into}"))
    if report.proof:
        rows.append(("proven", f"on {report.proof.provider.upper()}: {report.proof.text}"))
    if report.proof and report.proof.figures:
        rows.append(("speed", report.proof.figures))
    return rows


def _shortest(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
