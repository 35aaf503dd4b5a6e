"""Wheels for a target from a package index, through pip, so that the user's pip settings apply."""

import contextlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from edgebuild import events
from edgebuild.binary.wheel import Wheel, read_wheel
from edgebuild.errors import DownloadError, InputError, file_errors_as
from edgebuild.system import process
from edgebuild.system.cache import Cache, fingerprint
from edgebuild.system.files import flush_to_disk, sha256_of, write_atomically
from edgebuild.system.versions import release_numbers
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.targets.target import Target

_OLD_MANYLINUX = ("manylinux2014", "manylinux2010", "manylinux1")
_OLDEST_GLIBC = "2.17"


@dataclass(frozen=True)
class Wheelhouse:
    cache: Cache
    arch: str
    python: str
    glibc: str

    @classmethod
    def of(cls, target: Target, cache: Cache) -> "Wheelhouse":
        if not (target.arch and target.python):
            raise InputError(
                "target-incomplete",
                f"The architecture or Python of {target.name} is unknown, so no wheel can be chosen for it.",
                "Make its target file with `edgebuild doctor --save` on the device.",
            )
        return cls(cache, target.arch, target.python, target.glibc or _OLDEST_GLIBC)

    def obtain(self, requirements: Sequence[str], index: str | None = None) -> list[Wheel]:
        """One wheel for each requirement: from the cache if one there meets it, else downloaded."""
        shelf = self.cache.folder("wheels") / f"{self.arch}-py{self.python}-{fingerprint([self.glibc, index])[:8]}"
        with self.cache.lock(f"wheels/{shelf.name}"):
            if missing := [requirement for requirement in requirements if not self._find(shelf, requirement)]:
                self.cache.require_network(" and ".join(missing))
                with events.step(f"Downloading {', '.join(missing)}"), file_errors_as(DownloadError):
                    self._download(shelf, missing, index)
            found = [self._find(shelf, requirement) for requirement in requirements]
        return [read_wheel(path) for path in found if path]

    def dependencies(self, wheels: Sequence[Wheel], wanted: Iterable[str], installed: Mapping[str, str]) -> list[Wheel]:
        """What else `wheels` and the `wanted` requirements need, given the versions that are installed.

        ORT is never among them: an index's ORT would take the place of the user's Jetson wheel.
        """
        given = {wheel.name for wheel in wheels}
        added: dict[str, Wheel] = {}
        limits: dict[str, SpecifierSet] = {}
        pending = [*wanted, *(requirement for wheel in wheels for requirement in wheel.requires)]
        while pending:
            for requirement in self._applicable(pending):
                name = canonicalize_name(requirement.name)
                if name not in given and not name.startswith(ORT_DISTRIBUTIONS):
                    limits[name] = limits.get(name, SpecifierSet()) & requirement.specifier
            versions = {**installed, **{name: wheel.version for name, wheel in added.items()}}
            unmet = [
                f"{name}{limit}"
                for name, limit in limits.items()
                if name not in versions or not limit.contains(versions[name], prereleases=True)
            ]
            new = self.obtain(unmet) if unmet else []
            added |= {wheel.name: wheel for wheel in new}
            pending = [requirement for wheel in new for requirement in wheel.requires]
        return list(added.values())

    def _applicable(self, requirements: Iterable[str]) -> Iterable[Requirement]:
        machine = {"python_version": self.python, "python_full_version": f"{self.python}.99", "extra": ""}
        machine |= {"platform_machine": self.arch, "sys_platform": "linux", "platform_system": "Linux"}
        for text in requirements:
            try:
                requirement = Requirement(text)
            except InvalidRequirement as cause:
                raise InputError("wheel-invalid", f"A wheel requires {text!r}.", "Use another wheel.") from cause
            if requirement.marker is None or requirement.marker.evaluate(machine):
                yield requirement

    def _find(self, shelf: Path, text: str) -> Path | None:
        requirement = Requirement(text)
        named = ((parse_wheel_filename(path.name), path) for path in shelf.glob("*.whl"))
        suitable = [
            (version, path)
            for (name, version, _, _), path in named
            if name == canonicalize_name(requirement.name) and requirement.specifier.contains(version, prereleases=True)
        ]
        for _, path in sorted(suitable, reverse=True):
            with contextlib.suppress(OSError):
                if path.with_suffix(".sha256").read_bytes() == self.cache.hashes([path])[0].encode():
                    return path
        return None

    def _download(self, shelf: Path, requirements: list[str], index: str | None) -> None:
        minors = range(release_numbers(self.glibc)[1], 4, -1)
        platforms = ["linux", *(f"manylinux_2_{minor}" for minor in minors), *_OLD_MANYLINUX]
        with self.cache.scratch() as scratch:
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", str(scratch)]
            pip += [f"--python-version={self.python}", *(f"--platform={tag}_{self.arch}" for tag in platforms)]
            # With an index of its own, no other may answer: it could hold a wheel of the same name for other GPUs.
            only_index = {"PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": index} if index else {}
            result = process.run([*pip, "--no-input", *requirements], env={"TMPDIR": str(scratch), **only_index})
            if not result.ok:
                wanted = f"{', '.join(requirements)} for Python {self.python} on {self.arch}"
                raise DownloadError(
                    "wheel-unavailable",
                    f"pip found no {wanted}.\n{result.complaint}",
                    "Check the network, the free disk and pip's settings; or give the wheel as a file.",
                )
            for wheel in scratch.glob("*.whl"):
                flush_to_disk(wheel)
                write_atomically((shelf / wheel.name).with_suffix(".sha256"), sha256_of(wheel))
                wheel.replace(shelf / wheel.name)
