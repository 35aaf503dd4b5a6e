"""`bundle`: one file for a device that has no network."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgebuild.commands.base.task import Group, Summary, TaskResult, task
from edgebuild.commands.shared.devices import main_contents, with_versions
from edgebuild.core.cache import Cache
from edgebuild.core.files import human_size
from edgebuild.core.options import flag
from edgebuild.core.outputs import require_replaceable
from edgebuild.deploy.bundle import is_bundle, write_bundle
from edgebuild.deploy.contents import pack
from edgebuild.deploy.kept import Kept
from edgebuild.deploy.manifest import File
from edgebuild.plan.facts.shipping import plan_shipment
from edgebuild.plan.facts.target import resolve_target
from edgebuild.plan.options import PYTHON_HELP, TARGET_HELP, ContentOptions
from edgebuild.plan.plan import Plan
from edgebuild.targets.target import Target

__all__ = ["BundleOptions", "BundleResult", "bundle"]


@dataclass(frozen=True, kw_only=True)
class BundleOptions(ContentOptions):
    python: str | None = flag(PYTHON_HELP, None)
    target: str | None = flag(TARGET_HELP, None)
    output: Path | None = flag("The file to write. Default: dist/<target>.bundle.", None)


@dataclass(frozen=True)
class BundleResult(TaskResult):
    path: Path
    bytes: int
    target: Target
    plan: Plan
    packages: dict[str, str]
    applications: Sequence[str]  # the packages that the user gave
    private: Sequence[str]  # those, and the own packages of --index
    model: str
    files: Sequence[File]

    def summary(self) -> Summary:
        rows = [
            ("bundle", f"{self.path} ({human_size(self.bytes)})"),
            ("for", f"{self.target.name}, Python {self.target.python}"),
            ("holds", main_contents(self.packages, self.model, (*self.applications, *self.private))),
            ("on the device", shlex.join(["sh", self.path.name])),
        ]
        return Summary(
            rows=rows, text=f"Its packages: {', '.join(with_versions(sorted(self.packages), self.packages))}"
        )


@task(Group.SHIP, place=2)
def bundle(options: BundleOptions, cache: Cache) -> BundleResult:
    """Pack ORT, genai, the self-test and perhaps a model into one file that installs itself with no network."""
    target = resolve_target(options.target, options.python, cache)
    path = options.output or Path("dist", f"{target.name}.bundle").absolute()
    require_replaceable(path, "bundle", is_bundle)
    planned = plan_shipment(target, options, cache)
    shipment = pack(planned, Kept(), cache)
    write_bundle(path, shipment)
    return BundleResult(
        path=path,
        bytes=path.stat().st_size,
        target=target,
        plan=planned.plan,
        packages=shipment.manifest.packages,
        applications=shipment.manifest.applications or (),
        private=shipment.manifest.private or (),
        model=shipment.manifest.model,
        files=shipment.manifest.files,
    )
