"""The packages that are the user's own. A public one of the same name could be a stranger's, so it replaces none."""

from __future__ import annotations

import shlex
from typing import Collection

from edgebuild.core.errors import RefusalError
from edgebuild.core.findings import listed
from edgebuild.deploy.installer import distributions
from edgebuild.deploy.installer.manifest import Manifest, private_of, wheel_of
from edgebuild.deploy.installer.release import Venv
from edgebuild.deploy.installer.releases import Releases


def private_in(environment: Venv) -> set[str]:
    """Those that were given, came from the user's index, or that pip took from a file, a folder or an address."""
    installed = distributions.installed_in(environment.path)
    names = {name for name, each in installed.items() if each.is_direct}
    names |= private_of(environment.manifest or {}) & installed.keys()
    return names - distributions.with_requirements(distributions.STACK, installed)  # what those need is public


def private_on(releases: Releases) -> set[str]:
    """The device remembers them, also when no release has them any more."""
    return {*releases.history().private, *private_in(Venv(releases.link))}


def after(sent: Manifest, new: Venv, releases: Releases, public: Collection[str]) -> list[str]:
    """What the device is to remember once the `new` release is in use. It may be the one that is so already."""
    installed = distributions.installed_in(new.path)
    given = private_of(sent) - distributions.with_requirements(distributions.STACK, installed)
    return sorted(private_on(releases).difference(public) | given)


def namesakes_in(sent: Manifest, releases: Releases, allowed: Collection[str]) -> RefusalError | None:
    """A wheel that one of the device's releases has is none."""
    known = {file["sha256"] for release in [Venv(releases.link), *releases.others] for file in release.files}
    wheels = {name: wheel_of(name, sent) for name in private_on(releases) - private_of(sent) - set(allowed)}
    names = sorted(name for name, wheel in wheels.items() if wheel and wheel["sha256"] not in known)
    if not names:
        return None
    versions = listed([f"{name} {sent['packages'][name]}" for name in names])
    message = (
        f"This device has had your own {listed(names)}.\n"
        f"The {versions} that would replace it is not known to be yours, and could be a stranger's."
    )
    return RefusalError("wheel-not-yours", message, f"Give yours, by --index or --wheel. {to_allow(names)}")


def to_allow(names: Collection[str]) -> str:
    flags = shlex.join(word for name in names for word in ("--public", name))
    return f"If the public one is what you want, add {flags}"
