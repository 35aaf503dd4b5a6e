"""Configuring and compiling until there is a wheel, or a failure that another try cannot fix."""

import contextlib
import dataclasses
import errno
import re
import signal
from collections.abc import Iterator
from pathlib import Path

from edgebuild.builder import dependencies
from edgebuild.builder.backends import Backend
from edgebuild.builder.diagnose.log import diagnose_log
from edgebuild.builder.invocation import Invocation, Resources
from edgebuild.builder.progress import NINJA, CompileProgress
from edgebuild.builder.tuning import write_tuning
from edgebuild.builder.workspace import Workspace
from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import CompileError, DownloadError, EdgebuildError, file_system_finding
from edgebuild.core.files import free_bytes, remove, write_atomically
from edgebuild.core.findings import Finding, error, forced, warning
from edgebuild.core.process import Result

_FULL_BELOW_BYTES = 2**20
_DAMAGE = re.compile(
    r"file truncated|file too short|file format not recognized|[Mm]alformed archive|bad ELF|invalid string offset"
    r"|ninja: error: (build\.ninja|.*rules\.ninja|loading)|Parse error in cache file|CMakeFiles/[^ ]*\.cmake:\d+"
)
_GENERATED = re.compile(r"/Unity/|\.dir/(__/)*edgebuild/|cmake_pch")
_BATCH = re.compile(r"/edgebuild/(\w+_unity_\d+\.\w+)\.o\b")
_SYMBOL_ERROR = re.compile(r"undefined (reference to|symbol)|multiple definition of")
_SKIPPED = re.compile(r"-- edgebuild skips (?P<measure>[^:]+): (?P<reason>.*)")
_UNUSED_DEFINE = re.compile(r" {4}(?P<name>\S+)")  # as CMake lists those that no code read
_FETCHING = re.compile(r"FetchContent|-populate|_deps/\S+-src")
# Offline, CMake only warns of a download that is missing. The build may not need it, so it goes on.
_NOT_FETCHED = re.compile(r"directory\s+for\s+dependency\s+(\S+)\s+to\s+already\s+be\s+populated")


class _TryFailedError(Exception):
    """Ends a step as failed, though another try may follow."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Attempts:
    """The state of one spec's tries: fewer jobs after a kill, fewer measures after an error, a clean folder once.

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
        self._link_marker = workspace.root / "link-failed"
        self._defines: dict[str, str] = {}
        self._failed_outputs: list[str] = []
        self._not_fetched: list[str] = []
        self._tries = 0
        self._skipped_measures: set[str] = set()
        self._defines_to_watch = set() if workspace.spec.canary_for else set(workspace.spec.user_defines)

    @property
    def jobs(self) -> int:
        return self._resources.jobs

    @property
    def unity(self) -> bool:
        return self._workspace.spec.tries_unity and not self._plain_marker.exists()

    @property
    def left_out(self) -> tuple[str, ...]:
        """What the build really lacks of what the plan left out. Each entry starts with the name of its measure."""
        planned = self._workspace.spec.left_out if self.unity else ()
        return tuple(kernels for kernels in planned if not kernels.startswith(tuple(self._skipped_measures)))

    @property
    def _failed_batches(self) -> list[str]:
        return self._batch_marker.read_text().split() if self._batch_marker.exists() else []

    def make_wheel(self) -> Path:
        self.configure()
        while True:
            try:
                return self._compile()
            except _TryFailedError as failed:
                self._prepare_retry(failed.result)

    def configure(self) -> None:
        try:
            self._configure()
        except _TryFailedError as failed:
            self._workspace.forget_cmake_settings()
            if self.unity and f"CMake Error at {self._workspace.recipe_files}/" in failed.result.stdout:
                self._go_on_plain()
            elif self._resumed:
                self._start_afresh()
            else:
                raise self._configure_failure(failed.result) from None

    def _configure(self) -> None:
        self._skipped_measures.clear()
        with events.step(f"Configuring {self._workspace.spec.title}"):
            tuning = write_tuning(
                self._workspace,
                unity=self.unity,
                failed_batches=self._failed_batches,
                link_failed=self._link_marker.exists(),
            )
            self._defines = {
                self._backend.tuning_variable: str(tuning),
                "FETCHCONTENT_FULLY_DISCONNECTED": "ON" if self._cache.offline else "OFF",
                **dependencies.supply(self._workspace, self._cache),
            }
            result = self._backend.configure(self._invocation())
            if not result.ok:
                raise _TryFailedError(result)
            dependencies.keep(self._workspace, self._cache)
            self._not_fetched = _NOT_FETCHED.findall(result.stdout)
            if self._not_fetched:
                events.report(*forced([_dependency_missing(self._not_fetched)]))

    def _compile(self) -> Path:
        self._failed_outputs.clear()
        jobs = "1 job" if self.jobs == 1 else f"{self.jobs} jobs"
        with events.step(f"Compiling {self._workspace.spec.title} with {jobs}"):
            with self._showing_progress() as invocation:
                result = self._backend.compile(invocation)
            if not result.ok:
                if self._newly_failed_batches() and not self._needs_fewer_jobs(self._causes(result)):
                    self._compile_the_rest()
                raise _TryFailedError(result)
            dependencies.keep(self._workspace, self._cache)  # a PEP 517 backend runs CMake only now
            return self._the_wheel()

    def _compile_the_rest(self) -> None:
        """A project's script stops Ninja at the first failure. Going on finds every batch that fails, for one retry."""
        with self._showing_progress() as invocation:
            invocation.run([str(NINJA), "-C", str(self._workspace.cmake_folder), "-j", str(self.jobs), "-k", "0"])

    def _invocation(self) -> Invocation:
        return Invocation(self._workspace, self._resources, self._log, self._defines, self._hear)

    @contextlib.contextmanager
    def _showing_progress(self) -> Iterator[Invocation]:
        progress = CompileProgress(self._workspace, self._resources, self._cache)

        def hear(line: str) -> None:
            self._hear(line)
            progress.hear(line)

        try:
            yield dataclasses.replace(self._invocation(), on_line=hear)
        finally:
            progress.save_timings()

    def _hear(self, line: str) -> None:
        """A Result keeps only the end of the output, and these lines can come an hour earlier."""
        events.log(line)
        if line.startswith("FAILED: "):
            self._failed_outputs.append(line)
        elif (skipped := _SKIPPED.match(line)) and skipped["measure"] not in self._skipped_measures:
            self._skipped_measures.add(skipped["measure"])
            headline = f"The recipe's measure for {skipped['measure']} does not apply, so the build takes longer."
            events.report(warning("measure-skipped", f"{headline}\n{skipped['reason']}"))
        elif (unused := _UNUSED_DEFINE.fullmatch(line)) and unused["name"] in self._defines_to_watch:
            self._defines_to_watch.remove(unused["name"])
            message = f"CMake says that {self._workspace.spec.title} does not use --define {unused['name']}."
            events.report(warning("flag-unused", message, "Check its spelling. For a dependency, write PACKAGE.NAME."))

    def _newly_failed_batches(self) -> list[str]:
        return sorted(set(_BATCH.findall("\n".join(self._failed_outputs))).difference(self._failed_batches))

    def _needs_fewer_jobs(self, causes: list[Finding]) -> bool:
        return self.jobs > 1 and any(finding.code == "out-of-memory" for finding in causes)

    def _prepare_retry(self, result: Result) -> None:
        """Change something for the next try, or give up."""
        causes = self._causes(result)
        link_failed = bool(_SYMBOL_ERROR.search(result.stdout))
        if self._needs_fewer_jobs(causes):
            self._next_log()
            self._resources = dataclasses.replace(self._resources, jobs=self.jobs // 2)
            events.report(warning("fewer-jobs", f"A compiler ran out of memory. Going on with {self.jobs} at a time."))
        elif any(finding.code == "disk-full" for finding in causes):
            raise self._failure(causes)
        elif self._not_fetched:
            raise DownloadError.of([_dependency_missing(self._not_fetched), *self._failure(causes).findings])
        elif self._resumed and _DAMAGE.search(result.stdout):
            self._start_afresh()
        elif batches := self._newly_failed_batches():
            self._go_on_without(batches)
        elif self.unity and link_failed and self._workspace.spec.left_out and not self._link_marker.exists():
            self._go_on_with_more_sources()
        elif self.unity and (link_failed or any(map(_GENERATED.search, self._failed_outputs))):
            self._go_on_plain()
        elif "Configuring incomplete" in result.stdout:
            self._workspace.forget_cmake_settings()
            raise self._configure_failure(result)
        else:
            raise self._failure(causes)

    def _go_on_without(self, batches: list[str]) -> None:
        self._next_log()
        write_atomically(self._batch_marker, "\n".join([*self._failed_batches, *batches]))
        headline = "These batches of the unity build did not compile. Going on with their files one by one."
        events.report(warning("unity-failed", "\n".join([headline, *batches])))
        self.configure()

    def _go_on_with_more_sources(self) -> None:
        """The recipe's CMake code says what it takes back. That costs minutes, where the plain build costs hours."""
        self._next_log()
        self._link_marker.touch()
        self.configure()

    def _go_on_plain(self) -> None:
        self._next_log()
        self._plain_marker.touch()
        lines = ["The unity build did not compile. Going on with the plain build, which takes longer."]
        if self._workspace.spec.left_out:
            lines.append("It has every kernel, so the plan's time and memory no longer hold.")
        events.report(warning("unity-failed", "\n".join(lines)))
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
