"""Choosing the wheels that go to a device. None is compiled here: that is for `build` and `cross`."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from edgebuild import events
from edgebuild.audit.cached import audit, require
from edgebuild.binary.wheel import Wheel, read_wheel
from edgebuild.builder.record import Record, load_record, record_path
from edgebuild.device.loader_path import loader_folders, loader_wheel
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import Finding, error, has_errors
from edgebuild.model.needs import Need
from edgebuild.options import ContentOptions
from edgebuild.ort.locate import find_runtime
from edgebuild.packages.environment import require_distinct
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.plan.obstacles import jetpack_obstacle
from edgebuild.plan.stacks import JETSON_INDEX
from edgebuild.recipe.load import GENAI, load_recipe
from edgebuild.recipe.published import Published, published_wheels
from edgebuild.system.cache import Cache
from edgebuild.system.versions import major, satisfies
from edgebuild.targets import jetson, remedies
from edgebuild.targets.distributions import (
    CPU_GENAI,
    CPU_ORT,
    CUDA_GENAI,
    CUDA_ORT,
    GENAI_DISTRIBUTIONS,
    ORT_DISTRIBUTIONS,
)
from edgebuild.targets.named import packaged_toolkit
from edgebuild.targets.target import Target, Toolkit


@dataclass(frozen=True)
class Chosen:
    genai: Wheel
    onnxruntime: Wheel
    toolkit: Toolkit | None  # the target's, which the wheels will load
    wheels: list[Wheel]  # all of them

    @property
    def has_cuda(self) -> bool:
        return self.genai.name == CUDA_GENAI


def choose_wheels(target: Target, options: ContentOptions, needs: Sequence[Need], cache: Cache) -> Chosen:
    """The given wheels, completed from dist/<target> and then from published ones. `needs` are the model's."""
    if not options.cpu and (too_old := jetpack_obstacle(target)):
        raise RefusalError.of([too_old])
    given = [read_wheel(path) for path in options.wheel]
    require_distinct(given)
    shop = _Shop(target, options, needs, Wheelhouse.of(target, cache))
    ort = _first(given, ORT_DISTRIBUTIONS)
    genai = _first(given, GENAI_DISTRIBUTIONS) or shop.built((CPU_GENAI,) if options.cpu else GENAI_DISTRIBUTIONS)
    genai = genai or shop.built_for_a_like_target() or shop.published_genai(ort)
    record = _record_of(genai)
    toolkit = _toolkit_for(record, target) if genai.name == CUDA_GENAI else None
    ort = ort or _built_against(genai, record, cache) or shop.onnxruntime_for(genai, toolkit)
    wheels = list({wheel.name: wheel for wheel in (ort, genai, *given)}.values())
    findings = [finding for wheel in wheels for finding in audit(wheel.path, target, cache)]
    require([*findings, *_mismatches(genai, ort), *_lacks(target, genai, toolkit)], force=options.force)
    wanted = [*load_recipe(GENAI).pins_for(genai.version), "pip"]
    wheels += sorted(shop.wheelhouse.dependencies(wheels, wanted, {}), key=lambda wheel: wheel.name)
    if folders := loader_folders(target, toolkit):
        wheels.append(loader_wheel(folders, cache))
    return Chosen(genai, ort, toolkit, wheels)


@dataclass(frozen=True)
class _Shop:
    target: Target
    options: ContentOptions
    needs: Sequence[Need]
    wheelhouse: Wheelhouse

    def built(self, names: Sequence[str]) -> Wheel | None:
        """The last one that `build` or `cross` made for this target."""
        folder = Path("dist", self.target.name)
        return _newest(_wheels_in(folder, names))

    def built_for_a_like_target(self) -> Wheel | None:
        """A device is probed as orin-jp6.2.1, say, and wheels for agx-orin-jp6.2 serve it too."""
        if self.options.cpu or not self.target.sm:
            return None
        paths = [path for folder in Path("dist").glob("*/") for path in _wheels_in(folder, (CUDA_GENAI,))]
        return _newest([path for path in paths if not has_errors(audit(path, self.target, self.wheelhouse.cache))])

    def published_genai(self, ort: Wheel | None) -> Wheel:
        wants_cuda = not self.options.cpu and self.target.has_gpu
        toolkit = _toolkit_for(None, self.target) if wants_cuda else None
        versions = [ort.version] if ort else [wheel.version for wheel in self._published("onnxruntime", toolkit)]
        for wheel in self._published("genai", toolkit) if toolkit or not wants_cuda else ():
            if any(satisfies(version, wheel.onnxruntime) for version in versions):
                return self.wheelhouse.obtain(wheel.requirement, wheel.index)
        kind = f"{'with CUDA' if wants_cuda else 'for the CPU'} on Python {self.target.python}"
        raise RefusalError(
            "wheel-not-built",
            f"No wheel of genai {kind} is in dist/{self.target.name}, and no published one suits.",
            "Make one with `edgebuild cross --target`, or `edgebuild build` on such a device; or give it with --wheel.",
        )

    def onnxruntime_for(self, genai: Wheel, toolkit: Toolkit | None) -> Wheel:
        with_cuda, versions = genai.name == CUDA_GENAI, _onnxruntime_range(genai)
        if built := self.built((CUDA_ORT,) if with_cuda else ORT_DISTRIBUTIONS):
            return built
        if self.options.ort_index not in (None, JETSON_INDEX):
            name = CUDA_ORT if with_cuda else CPU_ORT
            return self.wheelhouse.obtain(f"{name}{versions}", self.options.ort_index)
        for wheel in self._published("onnxruntime", toolkit) if toolkit or not with_cuda else ():
            if satisfies(wheel.version, versions):
                return self.wheelhouse.obtain(wheel.requirement, wheel.index)
        raise RefusalError(
            "ort-not-found",
            f"genai {genai.version} needs ONNX Runtime{versions}, and no published wheel suits {self.target.name}.",
            f"Give the one that it was built against with --wheel, or try --ort-index {JETSON_INDEX}.",
        )

    def _published(self, package: str, toolkit: Toolkit | None) -> Iterator[Published]:
        for wheel in published_wheels():
            if (
                wheel.is_onnxruntime == (package == "onnxruntime")
                and wheel.suits(self.target, toolkit, (self.target.sm,) if toolkit and self.target.sm else ())
                and (wheel.index is None or self.options.ort_index)
                and all(satisfies(wheel.version, need.versions) for need in self.needs if need.package == package)
            ):
                yield wheel


def _wheels_in(folder: Path, names: Sequence[str]) -> list[Path]:
    return [path.absolute() for name in names for path in folder.glob(f"{name.replace('-', '_')}-*.whl")]


def _newest(paths: Sequence[Path]) -> Wheel | None:
    if not paths:
        return None
    newest = max(paths, key=lambda path: path.stat().st_mtime_ns)
    events.say(f"Taking {newest}")
    return read_wheel(newest)


def _first(wheels: Sequence[Wheel], names: Sequence[str]) -> Wheel | None:
    return next((wheel for wheel in wheels if wheel.name in names), None)


def _record_of(wheel: Wheel) -> Record | None:
    with contextlib.suppress(InputError):
        return load_record(record_path(wheel.path))
    return None


def _toolkit_for(record: Record | None, target: Target) -> Toolkit | None:
    """The toolkit that the wheel will load. One of the same major version serves, unless it is too old a JetPack's."""
    built_with = record and record.spec.toolchain.toolkit
    if not built_with:
        return next(iter(target.toolkits), None)
    alike = [toolkit for toolkit in target.toolkits if major(toolkit.version) == major(built_with.version)]
    nearest = min(alike, key=lambda toolkit: toolkit.version != built_with.version, default=None)
    if jetson.is_cuda_upgrade(target, built_with.version) and not (nearest and nearest.version == built_with.version):
        return packaged_toolkit(built_with.version)
    return nearest


def _lacks(target: Target, genai: Wheel, toolkit: Toolkit | None) -> Iterator[Finding]:
    """The audit only warns of these, and the test on the device would find them after the whole transfer."""
    series = jetson.series_for(target)
    if genai.name != CUDA_GENAI or not series:
        return
    if toolkit not in target.toolkits:
        version = toolkit.version if toolkit else series.cuda
        commands = remedies.as_text(remedies.install_cuda(target, version))
        yield error("cuda-missing", f"{target.name} lacks CUDA {version}, which the wheels load.", commands)
    if not target.cudnn:
        commands = remedies.as_text(remedies.install_cudnn(target))
        yield error("cudnn-missing", f"{target.name} lacks cuDNN, which the wheels load.", commands)


def _built_against(genai: Wheel, record: Record | None, cache: Cache) -> Wheel | None:
    """The wheel with the very libraries of the build: beside genai's, or where the build found it."""
    if not (record and record.runtime):
        return None
    for path in (*_wheels_in(genai.path.parent, ORT_DISTRIBUTIONS), Path(record.runtime.path)):
        found = find_runtime(str(path), None, cache) if path.is_file() else None
        if found and found.kind == "wheel" and found.libraries == record.runtime.libraries:
            return read_wheel(path)
    return None


def _onnxruntime_range(genai: Wheel) -> str:
    for text in genai.requires:
        with contextlib.suppress(InvalidRequirement):  # the wheelhouse refuses it later
            if canonicalize_name((wanted := Requirement(text)).name) in ORT_DISTRIBUTIONS:
                return str(wanted.specifier)
    return ""


def _mismatches(genai: Wheel, ort: Wheel) -> Iterator[Finding]:
    if not satisfies(ort.version, versions := _onnxruntime_range(genai)):
        message = f"genai {genai.version} needs ONNX Runtime {versions}, not {ort.version}."
        yield error("ort-too-old", message, "Give a newer one with --wheel.")
    if genai.name == CUDA_GENAI and ort.name != CUDA_ORT:
        message = f"{ort.name} {ort.version} is a CPU build, and this genai is for CUDA."
        yield error("ort-without-cuda", message, "Give a wheel of onnxruntime-gpu with --wheel.")
