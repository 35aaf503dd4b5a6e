"""What a device will keep of its release, as far as that bears on the choice of the new wheels."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from edgebuild.core.findings import Finding, listed, note, warning
from edgebuild.deploy.installer.distributions import STACK, name_in
from edgebuild.deploy.installer.private import to_allow
from edgebuild.deploy.protocol import Status
from edgebuild.plan.facts.ready import DeviceStack
from edgebuild.targets.binary.wheel import Wheel
from edgebuild.targets.distributions import family
from edgebuild.wheels.in_force import in_force
from edgebuild.wheels.resolver import Compatibility, ProjectVersion
from edgebuild.wheels.wheelhouse import Wheelhouse, spare_version

_NAMES_LISTED = 20


@dataclass(frozen=True)
class Kept:
    packages: dict[str, str] = field(default_factory=dict)  # the version of each
    requirements: tuple[str, ...] = ()  # theirs, and those of the packages that they need
    extras: tuple[str, ...] = ()  # those that they ask of a wheel that is given
    spare: tuple[ProjectVersion, ...] = ()  # all its libraries, which stay where a new wheel needs them and they suit
    remembered: frozenset[str] = frozenset()  # the user's own packages that the device has had
    doubtful: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # those that may be, each with its build
    public: Collection[str] = ()  # those that the user now wants from pip's sources

    @classmethod
    def of(
        cls,
        status: Status,
        given: Sequence[Wheel],
        stack: DeviceStack,
        target: Compatibility,
        public: Collection[str] = (),
    ) -> "Kept":
        """A `status` with no release in use keeps nothing."""
        remembered = status.private.difference(public)
        if not (current := status.current):
            return cls(remembered=remembered, doubtful=status.doubtful)
        replaced = {name for wheel in given for name in family(wheel.name)}.union(public)
        names = [name for name in current.applications if name in current.packages and name not in replaced]
        libraries = [library for library in status.libraries if library[0] not in replaced]
        needs = list(in_force(names, {name: requires for name, _, requires in libraries}, target))
        of_stack = [text for name in stack.packages for text in stack.requirements[name]]
        # Nothing records the extras that pip was asked for, so the device lists all that is installed for one.
        of_device = [text for name in names for text in current.requirements[name]]
        # The NumPy that they run on stays too, since their metadata allows some with which they fail.
        numpy = {"numpy"}.intersection(map(name_in, of_stack), current.packages) - replaced
        return cls(
            packages={name: current.packages[name] for name in (*names, *stack.packages, *numpy)},
            requirements=tuple(dict.fromkeys([*of_device, *(str(need.requirement) for need in needs), *of_stack])),
            extras=tuple(
                f"{need.name}[{extra}]" for need in needs if need.name in replaced for extra in need.requirement.extras
            ),
            spare=tuple(spare_version(*library) for library in libraries),
            remembered=remembered,
            doubtful=status.doubtful,
            public=public,
        )

    @property
    def own(self) -> list[str]:
        """What the user gave or installed. It stays until they give another."""
        return sorted(self.packages.keys() - STACK - {"numpy"})

    @property
    def private(self) -> list[str]:
        return [*self.own, *self.remembered]

    def following(self, wheelhouse: Wheelhouse) -> list[str]:
        """The requirements on packages that the user's index has, or that are to be `public`. Those are chosen anew."""
        names = set(map(name_in, self.requirements)) - self.packages.keys() - STACK
        there = {*filter(wheelhouse.own_index.current, names), *self.public}
        return [text for text in self.requirements if name_in(text) in there]

    def passed_over(self, wheelhouse: Wheelhouse, sent: set[str]) -> Iterator[Finding]:
        for name in sorted(set(self.own) - sent):
            if (current := wheelhouse.own_index.current(name)) not in (None, self.packages[name]):
                message = f"The device keeps {name} {self.packages[name]}, though the index's current one is {current}."
                yield warning("wheel-passed-over", message, f"To go to {current}, give its file with --wheel.")

    def withdrawn(self, chosen: Sequence[ProjectVersion], wheelhouse: Wheelhouse) -> Iterator[Finding]:
        """A requirement may allow no other version."""
        needed = set(map(name_in, self.requirements))
        versions = {
            each.name: each.version for each in (*(each for each in self.spare if each.name in needed), *chosen)
        }
        for name, version in sorted(versions.items()):
            if wheelhouse.own_index.is_yanked(name, version):
                message = f"The release has {name} {version}, which is yanked on the index, as no other version suits."
                yield warning("wheel-yanked", message, f"Deploy an application that allows the current {name}.")

    def limits_on(self, chosen: Sequence[ProjectVersion]) -> list[str]:
        """The requirements on packages that the new release brings itself. The others stay as they are."""
        names = {each.name for each in chosen if each.file}
        return [text for text in self.requirements if name_in(text) in names]

    def shown_to_be_public(self, chosen: Sequence[ProjectVersion], wheelhouse: Wheelhouse) -> list[str]:
        """What pip installed on the device, if the source of the new version has that very build too."""
        names = self.doubtful.keys() - self.remembered
        files = [each.file for each in chosen if each.file and each.name in names]
        files = [file for file in files if not wheelhouse.own_index.is_private(file.name)]
        return [file.name for file in files if wheelhouse.has_beside(file, *self.doubtful[file.name])]

    def hints(self, refused: Sequence[str], wheelhouse: Wheelhouse) -> Iterator[Finding]:
        """What the index has as its own stays private, whatever the device is told."""
        if names := [name for name in refused if not wheelhouse.own_index.is_private(name)]:
            yield note(
                "wheel-not-yours", f"You gave this device {listed(names)}, or installed it there.", to_allow(names)
            )

    def blame(self, limits: Sequence[str]) -> Finding:
        names = self.own or sorted(self.packages)
        message = f"The device keeps {listed(names, _NAMES_LISTED)}.\nThese need {listed(limits)}."
        return note("application-conflict", message, "Give newer wheels of them, remove them there, or give --fresh.")
