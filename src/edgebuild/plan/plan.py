"""A Plan and its build specs: data that can be saved, and carried out later without a recipe."""

import msgspec

from edgebuild.ort.runtime import Runtime
from edgebuild.plan.spec import BuildSpec
from edgebuild.recipe.format import Evidence
from edgebuild.recipe.published import Published
from edgebuild.targets.target import Target

FORMAT = 2


class _Data(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Decision(_Data, frozen=True, kw_only=True):
    subject: str
    value: str
    reason: str
    evidence: Evidence


class Plan(_Data, frozen=True, kw_only=True):
    """ORT is the user's `runtime`, or one of `downloads`, or made by one of `specs`."""

    format: int = FORMAT
    genai: str | None
    onnxruntime: str | None
    target: Target
    python: str | None = None
    model: str | None = None
    runtime: Runtime | None = None
    ort_headers: str | None = None
    downloads: tuple[Published, ...] = ()
    specs: tuple[BuildSpec, ...] = ()
    pins: tuple[str, ...] = ()
    jobs: dict[str, int] = {}
    disk_mb: int = 0
    memory_mb: int = 0
    decisions: tuple[Decision, ...] = ()

    @property
    def products(self) -> list[BuildSpec]:
        """The specs whose wheels are wanted, in the order to build them."""
        return [spec for spec in self.specs if spec.canary_for is None]

    @property
    def has_cuda(self) -> bool:
        return any(spec.toolchain.toolkit for spec in self.specs) or any(wheel.cuda for wheel in self.downloads)

    def canary_of(self, product: BuildSpec) -> BuildSpec | None:
        return next((spec for spec in self.specs if spec.canary_for == product.name), None)
