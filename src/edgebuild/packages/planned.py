"""The wheels of a plan that need no compiling."""

from pathlib import Path
from typing import Protocol

from edgebuild.binary.wheel import Wheel, read_wheel
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import JETSON_INDEX
from edgebuild.recipe.published import Published
from edgebuild.system.credentials import public_url
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS


class IndexOptions(Protocol):
    """The indexes as the user typed them. A plan never holds their credentials, so they come from here."""

    @property
    def index(self) -> str | None: ...

    @property
    def ort_index(self) -> str | None: ...


def public_index(index: str | None) -> str | None:
    """An index as a plan names it: without credentials, and the same from any folder."""
    if not index or index == JETSON_INDEX:
        return index
    if "://" in index:
        return public_url(index)
    return str(Path(index).expanduser().absolute())


def obtain_download(download: Published, options: IndexOptions, wheelhouse: Wheelhouse) -> Wheel:
    index = download.index
    for typed in (options.index, options.ort_index):
        if typed and public_index(typed) == download.index:
            index = typed
    return wheelhouse.obtain(download.requirement, index, sha256=download.sha256)


def prebuilt_wheels(plan: Plan, options: IndexOptions, wheelhouse: Wheelhouse) -> list[Wheel]:
    """ORT comes first."""
    wheels = [read_wheel(Path(path)) for path in plan.wheels]
    if plan.runtime and plan.runtime.kind == "wheel":
        wheels.append(read_wheel(Path(plan.runtime.path)))
    wheels += [obtain_download(download, options, wheelhouse) for download in plan.downloads]
    return sorted(wheels, key=lambda wheel: wheel.name not in ORT_DISTRIBUTIONS)
