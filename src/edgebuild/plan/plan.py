"""A Plan and its build specs: data that can be saved, and carried out later without a recipe."""

from typing import Literal

import msgspec

from edgebuild.ort.runtime import Runtime
from edgebuild.recipe.format import Driver, Evidence, HeaderName, Name, Replacement, Unity
from edgebuild.recipe.published import Published
from edgebuild.targets.target import Compiler, Target, Toolkit

FORMAT = 1


class _Data(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Source(_Data, frozen=True, kw_only=True):
    """A repository at a commit, or at a `ref` until its commit is known; or a folder with the hash of its files.

    A relative `folder` is one that edgebuild ships.
    """

    repository: str = ""
    ref: str = ""
    commit: str | None = None
    folder: str = ""
    sha256: str | None = None


class Toolchain(_Data, frozen=True, kw_only=True):
    """All that tells a cross build from a native one."""

    arch: str | None
    python: str | None
    glibc: str | None
    gcc: Compiler
    nvcc_gcc: Compiler | None = None
    toolkit: Toolkit | None = None
    sms: tuple[int, ...] = ()
    defines: dict[str, str] = {}


class BuildSpec(_Data, frozen=True, kw_only=True):
    """One wheel to compile. `arguments`, `defines` and `environment` may hold a recipe's placeholders."""

    name: Name
    makes: Literal["genai", "onnxruntime", "canary"]
    version: Name
    source: Source
    toolchain: Toolchain
    driver: Driver
    onnxruntime: str
    oldest_api: int = 0  # the oldest ORT header that will do
    ort_headers: tuple[HeaderName, ...] = ()  # the ORT headers that it includes
    headers: str = ""  # where an ORT's own source has its headers
    arguments: tuple[str, ...] = ()
    defines: dict[str, str] = {}
    environment: dict[str, str] = {}
    user_defines: dict[str, str] = {}
    user_environment: dict[str, str] = {}
    user_sources: dict[str, str] = {}  # the hash of each dependency's folder that `user_defines` names
    build_packages: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()  # what the wheel will need once installed, but for ORT
    replace: dict[Name, Replacement] = {}
    unity: Unity | None = None
    start_first: str = ""
    rehearses: str | None = None  # on a canary: the name of the spec that it goes before
    memory_per_job_mb: int
    disk_mb: int

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}" if self.makes != "canary" else "the canary"


class Decision(_Data, frozen=True, kw_only=True):
    subject: str
    value: str
    reason: str
    evidence: Evidence


class Plan(_Data, frozen=True, kw_only=True):
    """ORT is the user's `runtime`, or one of `downloads`, or made by one of `specs`."""

    format: int = FORMAT
    genai: str | None
    onnxruntime: str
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
        return [spec for spec in self.specs if spec.rehearses is None]

    @property
    def has_cuda(self) -> bool:
        return any(spec.toolchain.toolkit for spec in self.specs) or any(wheel.cuda for wheel in self.downloads)

    def rehearsal_of(self, product: BuildSpec) -> BuildSpec | None:
        return next((spec for spec in self.specs if spec.rehearses == product.name), None)
