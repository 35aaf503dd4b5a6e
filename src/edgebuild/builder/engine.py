"""One spec in, one wheel out. The canary, ORT and genai all go this way, natively and cross."""

import contextlib
import hashlib
import importlib.metadata
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from edgebuild import __version__, events
from edgebuild.binary.wheel import Wheel, read_wheel
from edgebuild.builder import dependencies, source
from edgebuild.builder.attempts import Attempts
from edgebuild.builder.launchers import Launchers
from edgebuild.builder.packaging_env import make_venv, packaging_wheels
from edgebuild.builder.record import Record, load_record, record_path
from edgebuild.builder.workspace import Workspace, workspaces_folder
from edgebuild.errors import CompileError, InputError, file_errors_as
from edgebuild.ort.header_text import Headers
from edgebuild.ort.runtime import Runtime
from edgebuild.ort.stage import fill_home, fill_home_with_headers
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.plan.plan import BuildSpec
from edgebuild.system import documents, trees
from edgebuild.system.cache import Cache, fingerprint
from edgebuild.system.files import flush_to_disk, remove, replacing, sha256_of
from edgebuild.targets.interpreter import Interpreter


@dataclass(frozen=True)
class OrtInput:
    """What a spec compiles against. There is no `runtime` until ORT itself is built."""

    runtime: Runtime | None
    headers: Headers

    @property
    def header_hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in self.headers.items()}

    def stage(self, home: Path) -> None:
        remove(home)
        if self.runtime:
            fill_home(home, self.runtime, self.headers, as_links=True)
        else:
            fill_home_with_headers(home, self.headers)


@dataclass(frozen=True)
class Built:
    wheel: Path
    record: Record
    cached: bool


@dataclass(frozen=True)
class Engine:
    interpreter: Interpreter
    wheelhouse: Wheelhouse
    launchers: Launchers
    cache: Cache

    def cached(self, spec: BuildSpec, ort: OrtInput) -> Built | None:
        """The wheel of an earlier build from the same inputs, if it is still whole."""
        return self._built_in(self._result_folder(self._pinned(spec), ort))

    def resumable(self, spec: BuildSpec, ort: OrtInput) -> bool:
        return (workspaces_folder(self.cache) / self._workspace_name(self._pinned(spec), ort)).exists()

    @file_errors_as(CompileError)
    def build(self, spec: BuildSpec, ort: OrtInput, jobs: int) -> Built:
        """A rehearsal is always compiled anew: it is there to show what the machine can do today."""
        spec = self._pinned(spec)
        folder, name = self._result_folder(spec, ort), self._workspace_name(spec, ort)
        with self.cache.lock(name):
            if not spec.rehearses and (built := self._built_in(folder)):
                return built
            started = time.monotonic()
            with self._attempts(spec, ort, jobs, name) as (attempts, resumed, tools):
                wheel = read_wheel(attempts.make_wheel(resumed=resumed)).path
                record = Record(
                    edgebuild=__version__,
                    key=folder.name,
                    wheel=wheel.name,
                    sha256=sha256_of(wheel),
                    spec=spec,
                    runtime=ort.runtime,
                    headers=ort.header_hashes,
                    tools=_tool_versions(tools),
                    unity=attempts.unity,
                    jobs=attempts.jobs,
                    seconds=round(time.monotonic() - started, 1),
                )
                return Built(deliver(wheel, record, folder), record, cached=False)

    @file_errors_as(CompileError)
    def fetch(self, spec: BuildSpec, ort: OrtInput) -> None:
        """Download all that `build` would. Only configuring shows what CMake downloads."""
        spec = self._pinned(spec)
        name = f"{self._workspace_name(spec, ort)}-fetch"
        with self.cache.lock(name), self._attempts(spec, ort, 1, name) as (attempts, resumed, _):
            attempts.configure(resumed=resumed)

    @contextlib.contextmanager
    def _attempts(
        self, spec: BuildSpec, ort: OrtInput, jobs: int, name: str
    ) -> Iterator[tuple[Attempts, bool, list[Wheel]]]:
        """Lays out the workspace, and removes it unless a failure leaves something to carry on with."""
        origin = source.folder_of(spec.source, self.cache)
        tools = packaging_wheels(self.wheelhouse, spec.build_packages)
        workspace = Workspace(workspaces_folder(self.cache) / name, spec)
        if spec.rehearses:
            remove(workspace.root)
        logs = self.cache.folder("logs")
        for old_log in logs.glob(f"{name}.*log"):
            old_log.unlink()
        with events.step(f"Staging {spec.title}"):
            resumed = workspace.open()
            trees.copy_tree(origin, workspace.source)
            # Replaced only where it differs: a header with a new date would compile everything again.
            ort.stage(workspace.root / "ort.new")
            trees.move_tree(workspace.root / "ort.new", workspace.ort_home)
            make_venv(workspace.venv, self.interpreter, tools)
        yield Attempts(workspace, self.launchers, jobs, logs / f"{name}.log", self.cache), resumed, tools
        shutil.rmtree(workspace.root, ignore_errors=True)

    def _built_in(self, folder: Path) -> Built | None:
        for path in folder.glob("*.build.json"):
            with contextlib.suppress(InputError, OSError):
                record = load_record(path)
                wheel = path.with_name(record.wheel)
                if record.key == folder.name and self.cache.hashes([wheel]) == [record.sha256]:
                    return Built(wheel, record, cached=True)
        return None

    def _pinned(self, spec: BuildSpec) -> BuildSpec:
        supplied = dependencies.supplied_by_user(spec, self.cache)
        return structs.replace(spec, source=source.pinned(spec.source, self.cache), user_sources=supplied)

    def _workspace_name(self, spec: BuildSpec, ort: OrtInput) -> str:
        """The same after a source file is mended, so that the build carries on."""
        unedited = structs.replace(spec.source, sha256=source.lineage(spec.source, self.cache))
        return self._result_folder(structs.replace(spec, source=unedited), ort).name

    def _result_folder(self, spec: BuildSpec, ort: OrtInput) -> Path:
        """Named by the content of every input. Where the source or ORT was found does not count."""
        content = structs.replace(spec, source=structs.replace(spec.source, folder="", ref="", repository=""))
        key = fingerprint([content, ort.runtime and ort.runtime.libraries, ort.header_hashes])
        return self.cache.root / "built" / f"{spec.name}-{spec.version}-{key}"


def deliver(wheel: Path, record: Record, folder: Path) -> Path:
    """Put a wheel and its record into a folder; each appears whole."""
    with replacing(folder / wheel.name) as draft:
        shutil.copyfile(wheel, draft)
    documents.save(record_path(folder / wheel.name), record)
    flush_to_disk(folder)
    return folder / wheel.name


def _tool_versions(downloaded: list[Wheel]) -> dict[str, str]:
    own = {name: importlib.metadata.version(name) for name in ("cmake", "ninja", "pip", "setuptools")}
    return own | {wheel.name: wheel.version for wheel in downloaded}
