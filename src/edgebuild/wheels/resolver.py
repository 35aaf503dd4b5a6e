"""Which wheels suit a target, and one version of each dependency. resolvelib does the search, as it does for pip."""

import functools
import math
import platform
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import resolvelib
from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion
from resolvelib.structs import RequirementInformation

from edgebuild.core.errors import DownloadError, InputError
from edgebuild.core.versions import release_numbers, supported_tags
from edgebuild.targets.distributions import (
    COMPILED_OPENCV,
    GENAI_DISTRIBUTIONS,
    OPENCV_DISTRIBUTIONS,
    ORT_DISTRIBUTIONS,
)
from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.target import Target
from edgebuild.wheels.index import IndexFile

_OLDEST_GLIBC = "2.17"
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
ROUND_LIMIT = 20_000

_IMPOSSIBLE = "<impossible>"  # the one dependency of a candidate that cannot be used


@dataclass(frozen=True)
class Compatibility:
    arch: str
    python: str
    glibc: str
    is_jetson: bool = False

    @classmethod
    def of(cls, target: Target) -> "Compatibility":
        if not (target.arch and target.python):
            raise InputError(
                "target-incomplete",
                f"The architecture or Python of {target.name} is unknown, so no wheel can be chosen for it.",
                "Make its target file with `edgebuild doctor --save` on the device.",
            )
        return cls(target.arch, target.python, target.glibc or _OLDEST_GLIBC, is_jetson=bool(target.l4t))

    @classmethod
    def of_interpreter(cls, interpreter: Interpreter) -> "Compatibility":
        return cls(interpreter.arch, interpreter.version, platform.libc_ver()[1])

    def __str__(self) -> str:
        return f"Python {self.python} on {self.arch}"

    def preference(self, wheel_tags: Iterable[tags.Tag]) -> int:
        """Higher for a wheel that suits more closely, and 0 for one that does not suit."""
        return max(self._preferences.get(tag, 0) for tag in wheel_tags)

    def applies(self, requirement: Requirement, extra: str) -> bool:
        return requirement.marker is None or requirement.marker.evaluate({**self._markers, "extra": extra})

    @functools.cached_property
    def _preferences(self) -> dict[tags.Tag, int]:
        families = ["linux"]
        for minor in range(release_numbers(self.glibc)[1], 4, -1):
            families.append(f"manylinux_2_{minor}")
            if minor in _LEGACY_MANYLINUX:
                families.append(_LEGACY_MANYLINUX[minor])
        best_first = supported_tags(self.python, [f"{family}_{self.arch}" for family in families])
        return {tag: place for place, tag in enumerate(reversed(best_first), start=1)}

    @functools.cached_property
    def _markers(self) -> dict[str, str]:
        newest_patch = f"{self.python}.99"  # a Target names no patch release
        return {
            "implementation_name": "cpython",
            "implementation_version": newest_patch,
            "os_name": "posix",
            "platform_machine": self.arch,
            "platform_python_implementation": "CPython",
            # Packages know a Jetson by `"tegra" in platform_release`. Others compare it as a version.
            "platform_release": "0+tegra" if self.is_jetson else "0",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": newest_patch,
            "python_version": self.python,
            "sys_platform": "linux",
        }


@dataclass(frozen=True)
class ProjectVersion:
    """One version of a project. `requires` may have to download it, and gives None if it turns out unusable."""

    name: str
    version: str
    requires: Callable[[], Sequence[str] | None] = field(compare=False)
    file: IndexFile | None = None  # None for what is given, installed or spare
    extra: str = ""

    def meets(self, specifier: SpecifierSet) -> bool:
        try:
            return not specifier or specifier.contains(self.version, prereleases=True)
        except InvalidVersion:  # Ubuntu's own packages have versions such as 1.1build1
            return False


@dataclass(frozen=True)
class Dependency:
    """A requirement on a project, or on one of its extras."""

    name: str
    specifier: SpecifierSet
    extra: str = ""

    def __str__(self) -> str:
        extra = f"[{self.extra}]" if self.extra else ""
        return f"{self.name}{extra}{self.specifier}"


# The versions of a project that meet a specifier, best first. The search reads only as many as it needs.
Finder = Callable[[str, SpecifierSet], Iterable[ProjectVersion]]
_Key = tuple[str, str]
_Cause = RequirementInformation[Dependency, ProjectVersion]


class UnsatisfiableError(DownloadError):
    """No set of the versions on offer meets all the requirements."""

    def __init__(self, causes: Sequence[_Cause], target: Compatibility) -> None:
        reasons = "\n".join(dict.fromkeys(map(_describe, causes)))
        super().__init__(
            "wheel-unavailable",
            f"No set of wheels for {target} meets these requirements.\n{reasons}",
            "Check pip's settings and the versions of the wheels that you gave; or give the missing wheel as a file.",
        )
        self.projects = {cause.requirement.name for cause in causes}
        self.unmet = sorted({str(cause.requirement) for cause in causes})


@dataclass(frozen=True)
class Problem:
    """The `given` candidates are all taken. An `installed` one is kept where it suits.

    A `spare` one is at hand too, but it is for the finder to offer it.
    """

    target: Compatibility
    requirements: Sequence[str]
    given: Mapping[str, ProjectVersion]
    installed: Mapping[str, ProjectVersion]
    without: Collection[str] = ()
    spare: Mapping[str, ProjectVersion] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        return name in self.given or name in self.installed

    def ignores(self, name: str) -> bool:
        """An index's ORT or genai would overwrite the one that was chosen for the GPU, whichever name that one has."""
        if name in GENAI_DISTRIBUTIONS:
            return any(map(self.has, GENAI_DISTRIBUTIONS))
        return name in ORT_DISTRIBUTIONS or name in self.without


def resolve(problem: Problem, find: Finder) -> list[ProjectVersion]:
    """What completes the given and the installed."""
    provider = _Provider(problem, find)
    resolver = resolvelib.Resolver(provider, resolvelib.BaseReporter())
    try:
        result = resolver.resolve(provider.roots, max_rounds=ROUND_LIMIT)
    except resolvelib.ResolutionImpossible as conflict:
        raise UnsatisfiableError(list(conflict.causes), problem.target) from None
    except resolvelib.ResolutionTooDeep:
        raise DownloadError(
            "wheel-unavailable",
            f"No set of wheels for {problem.target} was found in {ROUND_LIMIT} steps.",
            "Narrow the requirements, or give more of the wheels as files.",
        ) from None
    chosen = [candidate for (_, extra), candidate in sorted(result.mapping.items()) if not extra]
    return [candidate for candidate in chosen if candidate.file or not problem.has(candidate.name)]


def is_requirement(requirement: str) -> bool:
    try:
        Requirement(requirement)
    except InvalidRequirement:
        return False
    return True


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as cause:
        raise InputError(
            "wheel-invalid", f"{text!r} is not a valid requirement.", "Correct it, or use another wheel."
        ) from cause


def _describe(cause: _Cause) -> str:
    if cause.parent is None:
        return f"{cause.requirement} is asked for."
    if cause.requirement.name == _IMPOSSIBLE:
        return f"{cause.parent.name} {cause.parent.version} is for another Python, or its metadata is wrong."
    return f"{cause.parent.name} {cause.parent.version} needs {cause.requirement}."


class _Priority(NamedTuple):
    """The lowest is decided first, and so gets its newest version. pip goes by the same order."""

    is_not_given: bool
    is_not_in_conflict: bool
    is_not_pinned: bool
    has_no_ceiling: bool
    place_asked: float
    takes_any_version: bool
    key: _Key


class _Provider(resolvelib.AbstractProvider[Dependency, ProjectVersion, _Key]):
    """An extra is searched as a project of its own, which depends on the same version of the plain one."""

    def __init__(self, problem: Problem, find: Finder) -> None:
        self._problem = problem
        self._find = find
        self._opencv = next((name for name in (*problem.given, *problem.installed) if name in OPENCV_DISTRIBUTIONS), "")
        self.roots = [Dependency(name, SpecifierSet()) for name in problem.given]
        self.roots += self._needs(problem.requirements, extra="")
        self._places = {self.identify(need): place for place, need in enumerate(self.roots)}

    def _needs(self, requirements: Iterable[str], extra: str) -> list[Dependency]:
        needs = []
        for requirement in map(parse_requirement, requirements):
            name: str = canonicalize_name(requirement.name)
            if self._problem.ignores(name) or not self._problem.target.applies(requirement, extra):
                continue
            if name in OPENCV_DISTRIBUTIONS:
                # All four write the folder cv2 and share their version numbers, so the first one serves for any.
                name = self._opencv = self._opencv or name
            if requirement.url and not (self._problem.has(name) or name in self._problem.spare):
                raise DownloadError(
                    "wheel-unavailable",
                    f"{name} is required from an address of its own, and edgebuild takes wheels only from indexes.",
                    f"Give a wheel of {name} with --wheel.",
                )
            for wanted in ["", *sorted(requirement.extras)]:
                needs.append(Dependency(name, requirement.specifier, canonicalize_name(wanted)))
        return needs

    def identify(self, requirement_or_candidate: Dependency | ProjectVersion) -> _Key:
        return requirement_or_candidate.name, requirement_or_candidate.extra

    def get_preference(
        self,
        identifier: _Key,
        resolutions: Mapping[_Key, ProjectVersion],
        candidates: Mapping[_Key, Iterator[ProjectVersion]],
        information: Mapping[_Key, Iterator[_Cause]],
        backtrack_causes: Sequence[_Cause],
    ) -> _Priority:
        causes = list(information[identifier])
        operators = {clause.operator for cause in causes for clause in cause.requirement.specifier}
        in_conflict = {self.identify(cause.requirement) for cause in backtrack_causes}
        in_conflict |= {self.identify(cause.parent) for cause in backtrack_causes if cause.parent}
        return _Priority(
            is_not_given=identifier[0] not in self._problem.given,
            is_not_in_conflict=identifier not in in_conflict,
            is_not_pinned=operators.isdisjoint({"==", "==="}),
            has_no_ceiling=operators.isdisjoint({"<", "<=", "~="}),
            place_asked=self._places.get(identifier, math.inf),
            takes_any_version=not operators,
            key=identifier,
        )

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[Dependency]],
        incompatibilities: Mapping[_Key, Iterator[ProjectVersion]],
    ) -> Callable[[], Iterable[ProjectVersion]]:
        name, extra = identifier
        specifier = SpecifierSet()
        for need in (*requirements[identifier], *requirements.get((name, ""), ())):
            specifier &= need.specifier
        return functools.partial(self._matches, Dependency(name, specifier, extra), set(incompatibilities[identifier]))

    def _matches(self, need: Dependency, rejected: set[ProjectVersion]) -> Iterator[ProjectVersion]:
        seen = {candidate.version for candidate in rejected}
        for candidate in self._offers(need):
            if candidate.meets(need.specifier) and candidate.version not in seen:
                seen.add(candidate.version)
                yield replace(candidate, extra=need.extra)

    def _offers(self, need: Dependency) -> Iterator[ProjectVersion]:
        if need.name in self._problem.given:
            yield self._problem.given[need.name]
        elif need.name != _IMPOSSIBLE:
            if need.name in self._problem.installed:
                yield self._problem.installed[need.name]
                if need.name == COMPILED_OPENCV:
                    return  # an index's has neither CUDA nor GStreamer
            yield from self._find(need.name, need.specifier)

    def is_satisfied_by(self, requirement: Dependency, candidate: ProjectVersion) -> bool:
        return candidate.meets(requirement.specifier)

    def get_dependencies(self, candidate: ProjectVersion) -> list[Dependency]:
        requires = candidate.requires()
        if requires is None:
            return [Dependency(_IMPOSSIBLE, SpecifierSet())]
        needs = self._needs(requires, candidate.extra)
        if candidate.extra:
            needs.insert(0, Dependency(candidate.name, SpecifierSet(f"==={candidate.version}")))
        return needs
