"""Configuring and compiling until there is a wheel, or a failure that another try cannot fix."""

import dataclasses
import errno
import re
import signal
from pathlib import Path

from edgebuild import events
from edgebuild.builder import dependencies
from edgebuild.builder.backends import Backend
from edgebuild.builder.invocation import Invocation, Resources
from edgebuild.builder.progress import CompileProgress
from edgebuild.builder.tuning import write_tuning
from edgebuild.builder.workspace import Workspace
from edgebuild.diagnose.log import diagnose_log
from edgebuild.errors import CompileError, DownloadError, EdgebuildError, file_system_finding
from edgebuild.findings import Finding, error, forced, warning
from edgebuild.system.cache import Cache
from edgebuild.system.files import free_bytes, remove, write_atomically
from edgebuild.system.process import Result

_FULL_BELOW_BYTES = 2**20
_DAMAGE = re.compile(
    r"file truncated|file too short|file format not recognized|[Mm]alformed archive|bad ELF|invalid string offset"
    r"|ninja: error: (build\.ninja|.*rules\.ninja|loading)|Parse error in cache file|CMakeFiles/[^ ]*\.cmake:\d+"
)
_TUNING_MAY_CAUSE = re.compile(r"^FAILED: .*(/Unity/|\.dir/(__/)*edgebuild/|cmake_pch|\.so\b)", re.MULTILINE)
_FAILED_BATCH = re.compile(r"^FAILED: .*/edgebuild/(\w+_unity_\d+\.\w+)\.o\b", re.MULTILINE)
_FETCHING = re.compile(r"FetchContent|-populate|_deps/\S+-src")
# Offline, CMake only warns of a download that is missing. The build may not need it, so it goes on.
_NOT_FETCHED = re.compile(r"directory\s+for\s+dependency\s+(\S+)\s+to\s+already\s+be\s+populated")


class Attempts:
    """The state of one spec's tries: fewer jobs after a kill, no unity build after an error, a clean folder once.

    `resumed` says that the workspace holds the work of an earlier run, which may be damaged.
    """

    def __init__(
        self, workspace: Workspace, backend: Backend, resources: Resources, cache: Cache, *, log: Path, resumed: bool
    ) -> None:
        self._workspace = workspace
        self._backend = backend
        self._resources = resources
        self._cache = cache
        self._log = log
        self._resumed = resumed
        self._plain_marker = workspace.root / "without-unity"
        self._batch_marker = workspace.root / "failed-batches"
        self._defines: dict[str, str] = {}
        self._not_fetched: list[str] = []
        self._tries = 0

    @property
    def jobs(self) -> int:
        return self._resources.jobs

    @property
    def unity(self) -> bool:
        spec = self._workspace.spec
        return bool(spec.unity or spec.cmake_include) and not self._plain_marker.exists()

    @property
    def _failed_batches(self) -> list[str]:
        return self._batch_marker.read_text().split() if self._batch_marker.exists() else []

    def make_wheel(self) -> Path:
        self.configure()
        while True:
            jobs = "1 job" if self.jobs == 1 else f"{self.jobs} jobs"
            with events.step(f"Compiling {self._workspace.spec.title} with {jobs}"):
                result = self._compile()
                if result.ok:
                    # A PEP 517 backend runs CMake only now.
                    dependencies.keep(self._workspace, self._cache)
                    return self._the_wheel()
                self._prepare_retry(result)

    def configure(self) -> None:
        with events.step(f"Configuring {self._workspace.spec.title}"):
            tuning = write_tuning(self._workspace, unity=self.unity, failed_batches=self._failed_batches)
            self._defines = {
                self._backend.tuning_variable: str(tuning),
                "FETCHCONTENT_FULLY_DISCONNECTED": "ON" if self._cache.offline else "OFF",
                **dependencies.supply(self._workspace, self._cache),
            }
            result = self._backend.configure(self._invocation())
            if result.ok:
                dependencies.keep(self._workspace, self._cache)
                self._not_fetched = _NOT_FETCHED.findall(result.stdout)
                if self._not_fetched:
                    events.report(*forced([_dependency_missing(self._not_fetched)]))
                return
            failure = self._configure_failure(result)
            self._workspace.forget_cmake_settings()
            tuning_failed = self.unity and f"CMake Error at {tuning.parent / 'cmake'}/" in result.stdout
            if not (self._resumed or tuning_failed):
                raise failure
        if tuning_failed:
            self._go_on_plain()
        else:
            self._start_afresh()

    def _invocation(self) -> Invocation:
        return Invocation(self._workspace, self._resources, self._log, self._defines)

    def _compile(self) -> Result:
        progress = CompileProgress(self._workspace, self._resources, self._cache)
        try:
            return self._backend.compile(dataclasses.replace(self._invocation(), on_line=progress.hear))
        finally:
            progress.save_timings()

    def _prepare_retry(self, result: Result) -> None:
        """Change something for the next try, or give up."""
        causes = self._causes(result)
        codes = {finding.code for finding in causes}
        if "out-of-memory" in codes and self.jobs > 1:
            self._next_log()
            self._resources = dataclasses.replace(self._resources, jobs=self.jobs // 2)
            events.report(warning("fewer-jobs", f"A compiler ran out of memory. Going on with {self.jobs} at a time."))
        elif "disk-full" in codes:
            raise self._failure(causes)
        elif self._not_fetched:
            raise DownloadError.of([_dependency_missing(self._not_fetched), *self._failure(causes).findings])
        elif self._resumed and _DAMAGE.search(result.stdout):
            self._start_afresh()
        elif batches := sorted(set(_FAILED_BATCH.findall(result.stdout)).difference(self._failed_batches)):
            self._go_on_without(batches)
        elif self.unity and _TUNING_MAY_CAUSE.search(result.stdout):
            self._go_on_plain()
        elif "Configuring incomplete" in result.stdout:
            self._workspace.forget_cmake_settings()
            raise self._configure_failure(result)
        else:
            raise self._failure(causes)

    def _go_on_without(self, batches: list[str]) -> None:
        self._next_log()
        write_atomically(self._batch_marker, "\n".join([*self._failed_batches, *batches]))
        headline = "A batch of the unity build did not compile. Going on with its files one by one."
        events.report(warning("unity-failed", "\n".join([headline, *batches])))
        self.configure()

    def _go_on_plain(self) -> None:
        self._next_log()
        self._plain_marker.touch()
        events.report(warning("unity-failed", "The unity build did not compile. Going on with the plain build."))
        self.configure()

    def _start_afresh(self) -> None:
        events.say("The build folder of an earlier run is unusable. Starting afresh.")
        self._next_log()
        remove(self._workspace.build)
        self._resumed = False
        self.configure()

    def _next_log(self) -> None:
        """A cause that was dealt with must not be taken for the next one."""
        self._tries += 1
        self._log.replace(self._cache.entry("logs", f"{self._log.stem}.try{self._tries}.log"))

    def _causes(self, result: Result) -> list[Finding]:
        if result.returncode == -signal.SIGKILL:
            return [error("out-of-memory", "The build script was killed, as the kernel does for memory.", "Add swap.")]
        # On a full disk, a program's complaint may not even reach the log.
        if free_bytes(self._workspace.root) < _FULL_BELOW_BYTES:
            return [file_system_finding(OSError(errno.ENOSPC, "", str(self._workspace.root)))]
        return [finding for finding in diagnose_log(self._log) if finding.severity == "error"]

    def _configure_failure(self, result: Result) -> EdgebuildError:
        failure = self._failure(self._causes(result))
        from_first_error = result.stdout[max(result.stdout.find("CMake Error"), 0) :]
        needed_network = self._cache.offline or re.search("[Dd]ownload|[Cc]lone", result.stdout)
        if needed_network and _FETCHING.search(from_first_error):
            return DownloadError.of([*failure.findings, _dependency_missing([])])
        return failure

    def _failure(self, causes: list[Finding]) -> CompileError:
        stopped = error(
            "build-failed",
            f"The build of {self._workspace.spec.title} failed.\nThe whole log is {self._log}",
            "Fix the cause and run the same command again; it carries on from here.",
        )
        return CompileError.of([*causes, stopped])

    def _the_wheel(self) -> Path:
        wheels = self._backend.wheels()
        if len(wheels) != 1:
            message = f"{len(wheels)} files match {self._backend.wheel_pattern}."
            raise self._failure([error("wheel-not-made", message, "Check the recipe.")])
        return wheels[0]


def _dependency_missing(names: list[str]) -> Finding:
    return error(
        "dependency-missing",
        f"CMake lacks a dependency that it downloads.\n{', '.join(names)}".strip(),
        "With a network, run `edgebuild fetch`; or give it with --define FETCHCONTENT_SOURCE_DIR_<NAME>=DIR.",
    )
