"""The manifest: all that a release holds, with hashes, and what it needs of a device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any

import msgspec

from edgebuild.core.versions import major
from edgebuild.deploy.installer.distributions import STACK
from edgebuild.models.needs import Need
from edgebuild.targets import jetson
from edgebuild.targets.target import Target

FORMAT = 4  # format 3 lacks private, format 2 also modes, and format 1 also applications and model_needs


class File(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Those under wheels/ are installed. Any other lands at `path` in the environment."""

    path: str
    size: int
    sha256: str


class Needs(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is empty is not checked."""

    arch: str
    python: str
    glibc: str = ""
    l4t: tuple[str, ...] = ()  # major.minor of each release that ships the same system
    soc: str = ""
    libraries: tuple[str, ...] = ()

    @classmethod
    def of(cls, target: Target, *, cuda: str | None) -> "Needs":
        """`cuda` is the toolkit that the wheels use, if they use one."""
        revisions = [target.l4t] if target.l4t else []
        if series := jetson.series_for(target):
            revisions += series.l4ts
        minors = {".".join(revision.split(".")[:2]) for revision in revisions}
        soc, libraries = "", []
        if cuda:
            soc = target.soc or ""
        if cuda and target.l4t:  # only on a Jetson are these libraries in known places
            libraries.append(f"libcudart.so.{major(cuda)}")
            if target.cudnn:
                libraries.append(f"libcudnn.so.{major(target.cudnn)}")
        return cls(
            arch=target.arch or "",
            python=target.python or "",
            glibc=target.glibc or "",
            l4t=tuple(sorted(minors)),
            soc=soc,
            libraries=tuple(libraries),
        )


class PackedTrial(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Its request is for the worker in the same release, so a later edgebuild does not have to know it."""

    subject: str
    request: dict[str, Any]
    expected: str


class Manifest(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """It holds no date and no local path: the same inputs give the same manifest, and so the same release."""

    format: int = FORMAT
    target: str
    needs: Needs
    packages: dict[str, str]  # distribution to version
    applications: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET  # the packages that the user gave
    private: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET  # those, and the own packages of the user's index
    restricted: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET  # those from a source that is not open to all
    relies_on: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET  # packages of the device. No bundle has any.
    model: str = ""
    model_needs: tuple[Need, ...] = ()  # for planning a later deployment that keeps the model
    unpacked_bytes: int
    files: tuple[File, ...]
    modes: dict[str, int] = {}  # of the model's files and folders that not all users may read
    trials: dict[str, tuple[PackedTrial, ...]]  # for "cpu" and for "cuda", which has none unless the wheels have CUDA

    @property
    def has_public_libraries(self) -> bool:
        """Before format 4, that is not known."""
        return self.private is not msgspec.UNSET and bool(self.packages.keys() - STACK - set(self.private))


@dataclass(frozen=True)
class Shipment:
    """A manifest, and a reader of its files: loose in the cache, or in a bundle."""

    manifest: Manifest
    read: Callable[[File], AbstractContextManager[IO[bytes]]]
    has_private_wheel: bool = False
    public: Sequence[str] = ()  # the packages that are shown to succeed what pip installed on the device
