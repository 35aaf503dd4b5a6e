"""The requirements that hold among a set of packages on a target, with the extras that they ask of each other."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edgebuild.targets.distributions import GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS, family
from edgebuild.wheels.resolver import Compatibility, is_requirement


class InForce(NamedTuple):
    by: str
    name: str
    requirement: Requirement  # without its marker

    def __str__(self) -> str:
        return f"{self.by} needs {self.requirement}"

    @property
    def is_on_stack(self) -> bool:
        """The resolver passes over these, since genai and ONNX Runtime are chosen for the GPU."""
        return self.name in (*ORT_DISTRIBUTIONS, *GENAI_DISTRIBUTIONS)

    def rejected(self, versions: Mapping[str, str]) -> list[str]:
        """Those of its family that it does not allow, each with its version."""
        present = [name for name in family(self.name) if name in versions]
        allows = self.requirement.specifier.contains
        return [f"{name} {versions[name]}" for name in present if not allows(versions[name], prereleases=True)]


def in_force(roots: Iterable[str], requires: Mapping[str, Sequence[str]], target: Compatibility) -> Iterator[InForce]:
    """`requires` has the lines of each package's metadata."""
    waiting = [(name, "") for name in roots]
    seen = set(waiting)
    while waiting:
        by, extra = waiting.pop()
        for requirement in map(Requirement, filter(is_requirement, requires.get(by, ()))):
            if target.applies(requirement, extra) and not (extra and target.applies(requirement, "")):
                name, requirement.marker = canonicalize_name(requirement.name), None
                yield InForce(by, name, requirement)
                reached = {(name, canonicalize_name(each)) for each in ("", *requirement.extras)}
                waiting += sorted(reached - seen)
                seen |= reached
