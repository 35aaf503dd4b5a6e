"""What the installer says of a device."""

import msgspec

from edgebuild.deploy.installer.history import Attempt
from edgebuild.models.needs import Need
from edgebuild.plan.facts.ready import DeviceStack
from edgebuild_runtime import Answer


class ServiceState(msgspec.Struct, frozen=True):
    """`state` is the server's own word, such as ready, or else systemd's. It is absent where there is no unit."""

    state: str = "absent"
    healthy: bool = False
    enabled: bool = False  # whether it starts at boot
    url: str | None = None
    environment: str | None = None  # the folder that it runs from
    has_other_model: bool = False  # than that of its environment


class Contents(msgspec.Struct, frozen=True):
    """What an environment holds. One that `setup` made has no `release` until a deployment takes it over."""

    release: int | None
    packages: dict[str, str]
    applications: tuple[str, ...]
    requirements: dict[str, tuple[str, ...]]  # what each application needs, and what those packages need
    model: str
    model_needs: tuple[Need, ...]
    private: tuple[str, ...] = ()  # the packages that are the user's own, be they applications or libraries
    edits: tuple[str, ...] = ()  # the files that were changed, removed or added, other than by pip
    by_pip: tuple[str, ...] = ()  # the packages that were installed into it after its deployment


class Status(msgspec.Struct, frozen=True):
    venv: str
    current: Contents | None = None
    previous: Contents | None = None  # what a rollback of this device alone would restore
    why_no_previous: str = ""
    releases: tuple[Contents, ...] = ()  # all others that it can go to
    files: tuple[tuple[int, frozenset[str]], ...] = ()  # each release's number, and a short hash of each of its files
    brought: frozenset[str] = frozenset()  # those that the last deployment added
    stack: DeviceStack = DeviceStack()
    libraries: tuple[tuple[str, str, tuple[str, ...]], ...] = ()  # each other package, its version and requirements
    private: frozenset[str] = frozenset()  # the user's own packages that it has or has had
    doubtful: dict[str, tuple[str, str]] = {}  # the version and identity of each that may be the user's own
    attempt: Attempt | None = None
    runs: tuple[float, ...] = ()  # as in its history
    service: ServiceState = ServiceState()

    def was_passed_over(self, last: Attempt | None) -> bool:
        return bool(last and self.attempt and not last.covers(self.attempt, self.runs))


class Deployment(msgspec.Struct, frozen=True):
    """The release that is in use when the installer ends. A rollback may find none, and leaves that so."""

    venv: str
    release: int | None
    packages: dict[str, str]
    model: str
    changed: bool
    results: tuple[Answer, ...]
    sent_bytes: int = 0
    applications: tuple[str, ...] = ()
    private: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    service: ServiceState = ServiceState()
