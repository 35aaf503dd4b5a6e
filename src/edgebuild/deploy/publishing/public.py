"""Which wheels are known to be public. A site gets only those, and what the user names.

The address that a wheel came from says nothing: a company's mirror of PyPI also serves its own packages. So the public
index is asked for the very file. That tells it the package's name, which may be private too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edgebuild.core.credentials import public_url
from edgebuild.targets.binary.wheel import Wheel
from edgebuild.targets.distributions import GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS
from edgebuild.wheels.links import local_path
from edgebuild.wheels.pip_settings import pips_default_index, read_pip_settings
from edgebuild.wheels.runtime_wheel import runtime_requirements
from edgebuild.wheels.wheelhouse import Wheelhouse

_UPSTREAM = {*GENAI_DISTRIBUTIONS, *ORT_DISTRIBUTIONS}


@dataclass(frozen=True)
class PublicIndex:
    """Its methods raise DownloadError if it cannot be asked."""

    address: str
    wheelhouse: Wheelhouse

    @classmethod
    def at(cls, address: str | None, wheelhouse: Wheelhouse) -> "PublicIndex":
        return cls(address or pips_default_index(), wheelhouse)

    def __str__(self) -> str:
        return public_url(self.address)

    def has(self, wheel: Wheel) -> bool:
        """For a wheel that was found on this machine."""
        return (bool(local_path(self.address)) or wheel.name in _UPSTREAM) and self._lists(wheel)

    def among(self, dependencies: Sequence[Wheel], published: Sequence[Wheel]) -> list[Wheel]:
        """Those that it has. `published` are the wheels that need them, or that are in the site already."""
        is_a_source = str(self).rstrip("/") in [public_url(each).rstrip("/") for each in read_pip_settings().indexes]
        if is_a_source or local_path(self.address):  # it hears of each name from pip anyway, or of none
            return list(filter(self._lists, dependencies))
        names = {"pip", "numpy", *_names(runtime_requirements())}
        needing = [wheel for wheel in published if wheel.name in _UPSTREAM]
        found, waiting = [], [*dependencies, *published]
        while True:  # what a public package requires has a public name
            names.update(*(_names(wheel.requires) for wheel in needing))
            asked = [wheel for wheel in waiting if wheel.name in names]
            if not asked:
                return [wheel for wheel in dependencies if wheel in found]
            waiting = [wheel for wheel in waiting if wheel not in asked]
            needing = list(filter(self._lists, asked))
            found += needing

    def _lists(self, wheel: Wheel) -> bool:
        cache = self.wheelhouse.cache
        if not local_path(self.address):
            cache.require_network(f"the list of {wheel.name}'s files at {self}")
        [sha256] = cache.hashes([wheel.path])
        return any(file.sha256 == sha256 for file in self.wheelhouse.listing(wheel.name, self.address))


def _names(requirements: Iterable[str]) -> set[str]:
    return {canonicalize_name(Requirement(text).name) for text in requirements}
