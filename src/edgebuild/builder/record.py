"""The record of a build: every input with its hash, kept beside the wheel."""

from pathlib import Path

import msgspec

from edgebuild.ort.runtime import Runtime
from edgebuild.plan.plan import BuildSpec
from edgebuild.system import documents

FORMAT = 1


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    edgebuild: str
    key: str
    wheel: str
    sha256: str
    spec: BuildSpec
    runtime: Runtime | None
    headers: dict[str, str]  # file name to SHA-256
    tools: dict[str, str]  # CMake, Ninja and the packaging tools, with their versions
    unity: bool
    jobs: int
    seconds: float


def record_path(wheel: Path) -> Path:
    return wheel.with_suffix(".build.json")


def load_record(path: Path) -> Record:
    return documents.load(path, Record, "build record", newest_format=FORMAT)
