"""Where options end: a plan, with what carrying it out takes and no saved plan may hold.

That is the credentials of the indexes, this machine's tools, and where this run puts its results.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgebuild.core.cache import Cache
from edgebuild.core.credentials import public_url
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import JETSON_INDEX
from edgebuild.targets.binary.wheel import Wheel, read_wheel
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.targets.probe import Machines
from edgebuild.targets.target import Target
from edgebuild.wheels.published import Published, names_that_may_suit
from edgebuild.wheels.wheelhouse import Wheelhouse


@dataclass(frozen=True)
class Indexes:
    """As the user typed them, with any credentials."""

    index: str | None = None
    ort_index: str | None = None

    def download(self, wheel: Published, wheelhouse: Wheelhouse) -> Wheel:
        return wheelhouse.obtain(wheel.requirement, self._index_of(wheel), sha256=wheel.sha256)

    def record(self, wheel: Published, wheelhouse: Wheelhouse) -> bytes:
        return wheelhouse.record(wheel.name, wheel.sha256, self._index_of(wheel))

    def for_target(self, target: Target, cache: Cache) -> str | None:
        """The `index`, or the target's within it, if it is a site of `publish`."""
        if not self.index:
            return None
        names = [*(names_that_may_suit(target, [target.sm]) if target.sm else ()), *names_that_may_suit(target, ())]
        wheelhouse = Wheelhouse.of(target, cache)
        found = wheelhouse.first_index([*(inner_index(self.index, name) for name in names), self.index])
        if not found:
            wheelhouse.require_index(self.index)
        return found or self.index

    def _index_of(self, wheel: Published) -> str | None:
        return _as_typed(wheel.index, self.ort_index) or _as_typed(wheel.index, self.index) or wheel.index


@dataclass(frozen=True, kw_only=True)
class ReadyPlan:
    plan: Plan
    indexes: Indexes
    force: bool

    def wheelhouse(self, machine: Target, cache: Cache) -> Wheelhouse:
        """If `publish` made the index that the plan takes wheels from, that has their dependencies too."""
        return Wheelhouse.of(machine, cache, also=self._index_of_dependencies(cache), withheld=self.plan.withheld)

    def _index_of_dependencies(self, cache: Cache) -> str | None:
        used = (_as_typed(wheel.index, self.indexes.index) for wheel in self.plan.downloads)
        return next(filter(None, used), None)

    def prebuilt_wheels(self, wheelhouse: Wheelhouse) -> list[Wheel]:
        """Those that need no compiling. ORT comes first."""
        plan = self.plan
        wheels = [read_wheel(Path(path)) for path in plan.wheels]
        if plan.runtime and plan.runtime.kind == "wheel":
            wheels.append(read_wheel(Path(plan.runtime.path)))
        wheels += [self.indexes.download(wheel, wheelhouse) for wheel in plan.downloads]
        return sorted(wheels, key=lambda wheel: wheel.name not in ORT_DISTRIBUTIONS)


@dataclass(frozen=True, kw_only=True)
class BuildPlan(ReadyPlan):
    output: Path
    remote_cache: str | None
    helpers: tuple[str, ...]  # distcc's

    def make_output(self) -> None:
        """Before compiling, so that a folder that cannot be written is not found out after hours."""
        if self.plan.products:
            self.output.mkdir(parents=True, exist_ok=True)


@dataclass(frozen=True, kw_only=True)
class LocalPlan(BuildPlan):
    machines: Machines


@dataclass(frozen=True, kw_only=True)
class DockerPlan(BuildPlan):
    images: dict[str, str]  # by role: base, and perhaps host and runtime
    named_roles: tuple[str, ...]  # those for which the user chose the image
    tag: str | None  # of the runtime image to make
    jobs: int | None  # None leaves them to the container's cores and memory
    register_binfmt: bool


class DeviceStack(msgspec.Struct, frozen=True):
    """The genai and ONNX Runtime that a device has."""

    packages: dict[str, str] = {}
    requirements: dict[str, tuple[str, ...]] = {}  # those of each package
    libraries: tuple[str, ...] = ()  # the names of their shared libraries
    comments: tuple[str, ...] = ()  # of the CUDA provider's file

    def only(self, names: Collection[str]) -> "DeviceStack":
        packages = {name: version for name, version in self.packages.items() if name in names}
        return msgspec.structs.replace(self, packages=packages) if packages else DeviceStack()


@dataclass(frozen=True, kw_only=True)
class ShippingPlan(ReadyPlan):
    given: list[Wheel]  # the user's, whether the plan has them or not
    model: str | None
    kept: DeviceStack  # what the plan takes from the device, and is not sent

    def _index_of_dependencies(self, cache: Cache) -> str | None:
        """The application may need the user's own packages from there, wherever genai comes from."""
        return super()._index_of_dependencies(cache) or self.indexes.for_target(self.plan.target, cache)


def public_index(index: str | None) -> str | None:
    """An index as a plan names it: without credentials, and the same from any folder."""
    if not index or index == JETSON_INDEX:
        return index
    if "://" in index:
        return public_url(index)
    return str(Path(index).expanduser().absolute())


def inner_index(index: str, name: str) -> str:
    """The address of one of the indexes in a folder that `publish` keeps."""
    return f"{index.rstrip('/')}/{name}"


def _as_typed(public: str | None, typed: str | None) -> str | None:
    """A plan's index with the credentials of `typed`, if it is that index or one inside it."""
    if not (public and typed):
        return None
    for index in (typed, inner_index(typed, public.rpartition("/")[2])):
        if public_index(index) == public:
            return index
    return None
