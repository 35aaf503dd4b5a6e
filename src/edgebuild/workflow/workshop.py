"""Getting each wheel of a plan: the user's own, downloaded, cached or compiled. Every one is audited."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.audit.cached import audit, require
from edgebuild.binary.wheel import Wheel, read_wheel
from edgebuild.builder import source
from edgebuild.builder.engine import Built, Engine, OrtInput, deliver
from edgebuild.builder.farm.farm import opened_farm
from edgebuild.builder.farm.tally import Tally
from edgebuild.builder.launchers import Launchers
from edgebuild.builder.record import record_path
from edgebuild.builder.workspace import workspaces_folder
from edgebuild.errors import CompileError, InputError, file_errors_as
from edgebuild.findings import error
from edgebuild.options import BuildOptions, WheelOptions
from edgebuild.ort.header_text import read_headers
from edgebuild.ort.headers import find_headers
from edgebuild.ort.locate import find_runtime
from edgebuild.ort.stage import require_library
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.plan.plan import BuildSpec, Plan
from edgebuild.system.cache import Cache
from edgebuild.system.files import free_bytes
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.targets.machines import Machines


@dataclass(frozen=True)
class Product:
    """A compiled wheel, where the user finds it."""

    path: Path
    name: str
    version: str
    sha256: str
    record: Path
    cached: bool
    compilation: Tally | None = None  # None if nothing was compiled


@dataclass(frozen=True)
class Made:
    wheels: list[Wheel]  # all that the plan installs, ORT first
    products: list[Product]


def output_folder(options: WheelOptions, plan: Plan) -> Path:
    """Made at once, so that one that cannot be written is not found out after hours."""
    output = options.output or Path("dist", plan.target.name).absolute()
    if plan.products:
        output.mkdir(parents=True, exist_ok=True)
    return output


def hand_over(built: Built, tally: Tally | None, output: Path, earlier: list[Product]) -> Product:
    """Into the output folder and the report."""
    wheel = read_wheel(built.wheel)
    with file_errors_as(CompileError):
        path = deliver(built.wheel, built.record, output)
    product = Product(path, wheel.name, wheel.version, built.record.sha256, record_path(path), built.cached, tally)
    events.publish("wheel", product)
    events.publish("wheels", [*earlier, product])
    return product


@dataclass(frozen=True)
class Workshop:
    plan: Plan
    machines: Machines
    options: BuildOptions
    cache: Cache

    @functools.cached_property
    def wheelhouse(self) -> Wheelhouse:
        return Wheelhouse.of(self.machines.builder, self.cache)

    def make(self) -> Made:
        output = output_folder(self.options, self.plan)
        wheels = list(self._ready_wheels)
        products: list[Product] = []
        for spec in self.plan.products:
            ort = self._ort_input(spec, wheels)
            cached = self._engine.cached(spec, ort)
            built, tally = (cached, None) if cached else self._rehearse_and_build(spec, ort)
            self._audit(built.wheel)
            wheels.append(read_wheel(built.wheel))
            products.append(hand_over(built, tally, output, products))
        return Made(wheels, products)

    def fetch(self) -> None:
        """Download all that `make` needs."""
        wheels = self._ready_wheels
        for spec in self.plan.products:
            self._engine.fetch(spec, self._ort_input(spec, wheels))

    def fetch_requirements(self, installed: Mapping[str, str]) -> None:
        """Download what installing will need, so that no lack of it shows only after hours of compiling."""
        later = [requirement for spec in self.plan.products for requirement in spec.requires]
        self.wheelhouse.dependencies(self._ready_wheels, [*later, *self.plan.pins], installed)

    @functools.cached_property
    def _engine(self) -> Engine:
        return Engine(self.machines.interpreter, self.wheelhouse, Launchers(), self.cache)

    @functools.cached_property
    def _ready_wheels(self) -> Sequence[Wheel]:
        runtime = self.plan.runtime
        wheels = [read_wheel(Path(runtime.path))] if runtime and runtime.kind == "wheel" else []
        for published in self.plan.downloads:
            wheels.append(self.wheelhouse.obtain(published.requirement, published.index))
        for wheel in wheels:
            # A CPU wheel of ORT is right for the canary, whatever the target's GPU.
            self._audit(wheel.path, unremarkable=("wheel-cpu-only",))
        return wheels

    def _ort_input(self, spec: BuildSpec, wheels: Sequence[Wheel]) -> OrtInput:
        """The planned ORT, or the one among the `wheels` so far. One that is compiled brings its own headers."""
        wheel = next((wheel for wheel in wheels if wheel.name in ORT_DISTRIBUTIONS), None)
        runtime = self.plan.runtime or (find_runtime(str(wheel.path), None, self.cache) if wheel else None)
        if compiled := next((other for other in self.plan.products if other.makes == "onnxruntime"), None):
            folder = source.folder_of(compiled.source, self.cache) / compiled.headers
            return OrtInput(runtime, read_headers(folder, spec.ort_headers))
        if runtime is None:
            raise InputError("file-invalid", "The plan names no ONNX Runtime.", "Make it again with `edgebuild plan`.")
        require_library(runtime)
        choice, force = self.options.ort_headers or self.plan.ort_headers, self.options.force
        headers = find_headers(
            runtime, spec.ort_headers, self.cache, choice=choice, oldest_api=spec.oldest_api, force=force
        )
        return OrtInput(runtime, headers)

    def _rehearse_and_build(self, spec: BuildSpec, ort: OrtInput) -> tuple[Built, Tally]:
        from edgebuild.workflow.rehearsal import prove_rehearsal

        if not self._engine.resumable(spec, ort):
            self._require_disk(spec)
        source.folder_of(spec.source, self.cache)  # a download that fails should not wait for the canary
        options, ccache, jobs = self.options, self.machines.builder.ccache, self.plan.jobs[spec.name]
        with opened_farm(spec.toolchain, ccache, options.remote_cache, options.helpers, jobs, self.cache) as farm:
            engine = dataclasses.replace(self._engine, launchers=farm.launchers)
            if canary := self.plan.rehearsal_of(spec):
                built = engine.build(canary, ort, self.plan.jobs[canary.name])
                self._audit(built.wheel, unremarkable=("wheel-unchecked",))
                prove_rehearsal(canary, built.wheel, ort.runtime, self.machines.interpreter, self.cache)
                farm.take_tally()
            return engine.build(spec, ort, jobs + farm.remote_jobs), farm.take_tally()

    def _require_disk(self, spec: BuildSpec) -> None:
        folder = workspaces_folder(self.cache)
        if (free := free_bytes(folder) // 2**20) < spec.disk_mb:
            full = error(
                "disk-full",
                f"Compiling {spec.title} takes about {spec.disk_mb} MiB in {folder}, and {free} MiB is free.",
                "Free some (`edgebuild clean`), or set EDGEBUILD_CACHE to a folder on a larger disk.",
            )
            require([full], force=self.options.force)

    def _audit(self, wheel: Path, unremarkable: tuple[str, ...] = ()) -> None:
        findings = audit(wheel, self.machines.target, self.cache)
        require([finding for finding in findings if finding.code not in unremarkable], force=self.options.force)
