"""What a recipe file holds. docs/recipes.md explains each key."""

import re
from typing import Annotated, Literal

import msgspec
from packaging.requirements import Requirement as PythonRequirement
from packaging.specifiers import SpecifierSet

from edgebuild.system.versions import release_numbers, satisfies

FORMAT = 1
PLACEHOLDER = re.compile(r"\{(\w+)\}")
PLACEHOLDERS = (
    *("source", "build", "ort_home", "ort_version", "python", "cmake", "ctest", "jobs"),
    *("cc", "cxx", "cuda_host_cxx", "cuda_home", "cuda_architectures"),
)

# How well something is known, from best to worst.
Evidence = Literal["probed", "run", "read", "reported", "inferred"]
Commit = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{40}$")]
Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][\w.+-]*$")]
Size = Annotated[int, msgspec.Meta(gt=0)]
HeaderName = Annotated[str, msgspec.Meta(pattern=r"^[\w-]+\.(h|inc)$")]

# For recipes and plans that were written before they could name headers. Every genai build needs these.
DEFAULT_ORT_HEADERS = ("onnxruntime_c_api.h", "onnxruntime_float16.h")


class _Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Unity(_Table, frozen=True):
    target: str
    exclude: tuple[str, ...] = ()
    batch: Size = 12


class Tested(_Table, frozen=True):
    """A CUDA major version and an architecture with which a release was built and self-tested."""

    cuda: int
    arch: str


class Release(_Table, frozen=True):
    version: str
    commit: Commit | None = None
    evidence: Evidence = "read"
    tested: tuple[Tested, ...] = ()
    unity: Unity | None = None

    def __post_init__(self) -> None:
        release_numbers(self.version)


class Requirement(_Table, frozen=True):
    """Each field but the last two is a version specifier. `releases` and `when_cuda` say where it applies."""

    releases: str = ""
    when_cuda: str | None = None
    onnxruntime: str = ""
    python: str = ""
    gcc: str = ""
    cuda: str = ""
    cudnn: str = ""
    nvcc_gcc: str = ""
    evidence: Evidence = "read"
    why: str = ""

    def __post_init__(self) -> None:
        for field in self.__struct_fields__[:-2]:
            SpecifierSet(getattr(self, field) or "")


class Replacement(_Table, frozen=True):
    """Another source for one of CMake's downloads."""

    repository: str
    commit: Commit


class Settings(_Table, frozen=True):
    """Applies to the matching `releases`; with `cuda`, only to builds with (true) or without (false) CUDA."""

    releases: str = ""
    cuda: bool | None = None
    arguments: tuple[str, ...] = ()
    defines: dict[str, str] = {}
    environment: dict[str, str] = {}
    pins: tuple[str, ...] = ()
    build_packages: tuple[str, ...] = ()
    replace: dict[str, Replacement] = {}
    start_first: str = ""
    needs_cuda_provider_file: bool = False
    cxx_standard: int | None = None
    cuda_headers: tuple[str, ...] = ()
    cuda_libraries: tuple[str, ...] = ()
    module_cuda_libraries: tuple[str, ...] = ()
    module_lto: bool = False

    def __post_init__(self) -> None:
        SpecifierSet(self.releases)
        for requirement in (*self.pins, *self.build_packages):
            PythonRequirement(requirement)
        for text in (*self.arguments, *self.defines.values(), *self.environment.values()):
            if unknown := set(PLACEHOLDER.findall(text)) - set(PLACEHOLDERS):
                raise ValueError(f"Unknown placeholder {{{unknown.pop()}}}; there are {', '.join(PLACEHOLDERS)}")


class Driver(_Table, frozen=True):
    """The project's own build script. `cmake_folder` is below the build folder; `wheel` and `stale` below that."""

    script: str
    python: Literal["edgebuild", "target"]
    configure: tuple[str, ...]
    compile: tuple[str, ...]
    defines_flag: str
    cmake_project: Name
    cmake_folder: str
    wheel: str
    stale: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for path in (self.script, self.cmake_folder, self.wheel, *self.stale):
            if path.startswith("/") or ".." in path.split("/"):
                raise ValueError(f"{path} leads out of its folder")


class Recipe(_Table, frozen=True):
    format: int
    name: Name
    makes: Literal["genai", "onnxruntime", "canary"]
    version_file: str
    driver: Driver
    memory_per_job_mb: Size
    disk_mb: Size
    releases: Annotated[tuple[Release, ...], msgspec.Meta(min_length=1)]
    repository: str = ""
    folder: str = ""
    headers: str = ""
    ort_headers: tuple[HeaderName, ...] = DEFAULT_ORT_HEADERS
    cross: bool = False
    duration: str = ""
    requires: tuple[str, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    settings: tuple[Settings, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.repository) == bool(self.folder):
            raise ValueError("Expected either `repository` or `folder`")

    def newest_first(self) -> list[Release]:
        return sorted(self.releases, key=lambda release: release_numbers(release.version), reverse=True)

    def find_release(self, ref: str) -> Release | None:
        """The release that a version, its tag or its commit (seven digits or more) names."""
        for release in self.releases:
            by_commit = len(ref) >= 7 and (release.commit or "").startswith(ref.lower())
            if by_commit or ref.removeprefix("v") == release.version:
                return release
        return None

    def requirements_for(self, version: str, cuda: str | None) -> list[Requirement]:
        return [
            requirement
            for requirement in self.requirements
            if satisfies(version, requirement.releases)
            and (requirement.when_cuda is None or (cuda and satisfies(cuda, requirement.when_cuda)))
        ]

    def settings_for(self, version: str, *, cuda: bool) -> list[Settings]:
        return [entry for entry in self.settings if satisfies(version, entry.releases) and entry.cuda in (None, cuda)]

    def pins_for(self, version: str) -> tuple[str, ...]:
        return tuple(pin for entry in self.settings if satisfies(version, entry.releases) for pin in entry.pins)
