"""The packages that are the user's own. A public one of the same name could be a stranger's, so it replaces none.

pip does not note which index it took a package from. So each that it installed counts too, until `deploy` finds that
very package in pip's sources. So does one from a source with a login, which may be a mirror or the user's own.
"""

from __future__ import annotations

import shlex
from typing import Collection

from edgebuild.core.errors import RefusalError
from edgebuild.core.findings import listed
from edgebuild.deploy.installer import distributions
from edgebuild.deploy.installer.history import History
from edgebuild.deploy.installer.manifest import Manifest, private_of
from edgebuild.deploy.installer.release import Venv
from edgebuild.deploy.installer.releases import Releases
from edgebuild.wheels.builds import identity_of

_NAMES_LISTED = 50


def private_in(environment: Venv) -> set[str]:
    """Those that were given, came from the user's index, or that pip took from a file, a folder or an address."""
    installed = _beside_the_stack(environment)
    return {name for name, each in installed.items() if each.is_direct} | (
        private_of(environment.manifest or {}) & installed.keys()
    )


def private_on(releases: Releases) -> set[str]:
    """The device remembers them, also when no release has them any more."""
    return {*releases.history().private, *private_in(Venv(releases.link))}


def doubtful_on(releases: Releases) -> dict[str, list[str]]:
    """The version and identity of each package that pip has installed there, or that needed a login."""
    in_use = Venv(releases.link)
    installed = _beside_the_stack(in_use)
    names = distributions.installed_by_others(installed, in_use.receipt())
    return {**releases.history().doubtful, **{name: _build(installed[name]) for name in names}}


def given_in(sent: Manifest, new: Venv) -> set[str]:
    return private_of(sent) & _beside_the_stack(new).keys()


def remember(history: History, releases: Releases, given: Collection[str] = ()) -> None:
    """Before the link turns away from the release in use."""
    history.private = sorted({*private_on(releases), *given})
    history.doubtful = doubtful_on(releases)


def settle(history: History, sent: Manifest, new: Venv, public: Collection[str]) -> None:
    """Forget those that are now known to be public, or that the user allows to be."""
    history.private = [name for name in history.private if name not in public or name in private_of(sent)]
    history.doubtful = {
        name: build for name, build in history.doubtful.items() if name not in {*public, *sent["packages"]}
    }
    installed = _beside_the_stack(new)
    history.doubtful.update({name: _build(installed[name]) for name in installed.keys() & sent.get("restricted", ())})


def namesakes_in(
    sent: Manifest, new: Venv, releases: Releases, *, also: Collection[str], public: Collection[str]
) -> RefusalError | None:
    """Nothing has run in the `new` release yet. The very package that the device has is no namesake."""
    doubtful, installed = doubtful_on(releases), _beside_the_stack(new)
    known = {**doubtful, **{name: _build(each) for name, each in _beside_the_stack(Venv(releases.link)).items()}}
    own = {*private_on(releases), *also, *(doubtful.keys() - sent.get("restricted", ()))}
    taken = own.intersection(sent["packages"]) - private_of(sent) - set(public)
    names = sorted(name for name in taken if name in installed and _build(installed[name]) != known.get(name))
    if not names:
        return None
    versions = listed([f"{name} {installed[name].version}" for name in names], _NAMES_LISTED)
    message = "These have the names of packages that may be your own, here or on another of these devices."
    return RefusalError(
        "wheel-not-yours",
        f"{message}\nThey could be a stranger's: {versions}",
        f"Give yours, by --index or --wheel. {to_allow(names)}",
    )


def to_allow(names: Collection[str]) -> str:
    flags = shlex.join(word for name in names for word in ("--public", name))
    return f"If the public one is what you want, add {flags}"


def _beside_the_stack(environment: Venv) -> distributions.Distributions:
    """What genai, ONNX Runtime and the runtime need is known to be public."""
    installed = distributions.installed_in(environment.path)
    public = distributions.with_requirements([*distributions.STACK, distributions.SYSTEM_OPENCV], installed)
    return {name: each for name, each in installed.items() if name not in public}


def _build(distribution: distributions.Distribution) -> list[str]:
    return [distribution.version, identity_of(distribution.info)]
