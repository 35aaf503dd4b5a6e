"""Everything that the planner may know."""

from dataclasses import dataclass, field

from edgebuild.findings import Finding
from edgebuild.model.needs import Need
from edgebuild.ort.runtime import Runtime
from edgebuild.plan.spec import Checkout
from edgebuild.recipe.format import Recipe
from edgebuild.recipe.published import Published
from edgebuild.targets.target import Target, Toolkit


@dataclass(frozen=True, kw_only=True)
class Request:
    target: Target  # where the wheel must work
    builder: Target  # where it is compiled: the same, but for a container or a cross build
    recipe: Recipe
    ort_recipe: Recipe
    canary: Recipe
    published: tuple[Published, ...] = ()
    runtime: Runtime | None = None  # None leaves the choice of ORT to the planner
    runtime_faults: tuple[Finding, ...] = ()  # what the audit holds against `runtime`
    installed: Runtime | None = None
    checkout: Checkout | None = None
    python: str | None = None
    cpu: bool = False
    toolkit: Toolkit | None = None
    sms: tuple[int, ...] = ()
    defines: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    cross_defines: dict[str, str] | None = None  # None for a native build
    jobs: int | None = None
    model: str | None = None
    needs: tuple[Need, ...] = ()
    ort_headers: str | None = None
    ort_index: str | None = None
    published_genai: bool = False  # a published genai may stand in for a build
    installs: bool = True
    force: bool = False
    command: tuple[tuple[str, ...], ...] = (("edgebuild", "build"),)  # as typed, flag by flag, for the way out

    @property
    def wants_cuda(self) -> bool:
        return not self.cpu and self.recipe.uses_cuda and bool(self.toolkit or self.sms or self.target.has_gpu)

    @property
    def wanted_sms(self) -> tuple[int, ...]:
        return (self.sms or ((self.target.sm,) if self.target.sm else ())) if self.wants_cuda else ()

    @property
    def running_ort(self) -> Runtime | None:
        """The user's wheel that genai will load."""
        if self.runtime and not self.runtime.is_wheel:
            return self.installed if self.installs else None
        return self.runtime
