"""Configuring and compiling until there is a wheel, or a failure that another try cannot mend."""

import dataclasses
import errno
import re
import signal
from pathlib import Path

from edgebuild import events
from edgebuild.builder import dependencies
from edgebuild.builder.driver import DriverCall
from edgebuild.builder.launchers import Launchers
from edgebuild.builder.tuning import tuning_script
from edgebuild.builder.workspace import Workspace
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
_UNITY_OR_LINK = re.compile(r"^FAILED: .*(/Unity/|\.so\b)", re.MULTILINE)
_FETCHING = re.compile(r"FetchContent|-populate|_deps/\S+-src")
# Offline, CMake only warns of a download that is missing. The build may not need it, so it goes on.
_NOT_FETCHED = re.compile(r"directory\s+for\s+dependency\s+(\S+)\s+to\s+already\s+be\s+populated")


class Attempts:
    """The state of one spec's tries: fewer jobs after a kill, no unity build after an error, a clean folder once."""

    def __init__(self, workspace: Workspace, launchers: Launchers, jobs: int, log: Path, cache: Cache) -> None:
        self._workspace, self._cache = workspace, cache
        self._call = DriverCall(workspace, launchers, {}, jobs, log)
        self._plain_marker = workspace.root / "without-unity"
        self._tries = 0
        self._not_fetched: list[str] = []

    @property
    def jobs(self) -> int:
        return self._call.jobs

    @property
    def unity(self) -> bool:
        return self._workspace.spec.unity is not None and not self._plain_marker.exists()

    def make_wheel(self, *, resumed: bool) -> Path:
        self.configure(resumed=resumed)
        while True:
            self._workspace.drop_packaging()
            with events.step(f"Compiling {self._workspace.spec.title} with {self.jobs} job{'s' * (self.jobs > 1)}"):
                result = self._call.compile()
                if result.ok:
                    return self._the_wheel()
                causes = self._causes(result)
                resumed = self._adapt(result, causes, resumed)

    def configure(self, *, resumed: bool) -> None:
        spec = self._workspace.spec
        script = self._workspace.root / "tuning.cmake"
        write_atomically(script, tuning_script(spec.unity if self.unity else None, spec.start_first))
        with events.step(f"Configuring {spec.title}"):
            defines = {
                f"CMAKE_PROJECT_{spec.driver.cmake_project}_INCLUDE": str(script),
                "FETCHCONTENT_FULLY_DISCONNECTED": "ON" if self._cache.offline else "OFF",
                **dependencies.supply(self._workspace, self._cache),
            }
            self._call = dataclasses.replace(self._call, defines=defines)
            result = self._call.configure()
            if result.ok:
                dependencies.keep(self._workspace, self._cache)
                self._not_fetched = _NOT_FETCHED.findall(result.stdout)
                events.report(*forced([_dependency_missing(self._not_fetched)] if self._not_fetched else []))
                return
            failure = self._configure_failure(result)
            # CMake remembers a failed search, and would not look again once the user has mended the cause.
            remove(self._workspace.cmake_folder / "CMakeCache.txt")
            if not resumed:
                raise failure
        self._start_afresh()

    def _adapt(self, result: Result, causes: list[Finding], resumed: bool) -> bool:
        """Change something for the next try, or give up. Returns whether an earlier run's work is still there."""
        codes = {finding.code for finding in causes}
        if "out-of-memory" in codes and self.jobs > 1:
            self._next_log()
            self._call = dataclasses.replace(self._call, jobs=self.jobs // 2)
            events.report(warning("fewer-jobs", f"A compiler ran out of memory. Going on with {self.jobs} at a time."))
        elif "disk-full" in codes:
            raise self._failure(causes)
        elif self._not_fetched:
            raise DownloadError.of([_dependency_missing(self._not_fetched), *self._failure(causes).findings])
        elif resumed and _DAMAGE.search(result.stdout):
            self._start_afresh()
            return False
        elif self.unity and _UNITY_OR_LINK.search(result.stdout):
            self._next_log()
            self._plain_marker.touch()
            events.report(warning("unity-failed", "The unity build did not compile. Going on with the plain build."))
            self.configure(resumed=False)
        else:
            raise self._failure(causes)
        return resumed

    def _start_afresh(self) -> None:
        events.say("The build folder of an earlier run is unusable. Starting afresh.")
        self._next_log()
        remove(self._workspace.build)
        self.configure(resumed=False)

    def _next_log(self) -> None:
        """A cause that was dealt with must not be taken for the next one."""
        self._tries += 1
        self._call.log.replace(self._call.log.with_suffix(f".try{self._tries}.log"))

    def _causes(self, result: Result) -> list[Finding]:
        from edgebuild.diagnose.log import diagnose_log

        if result.returncode == -signal.SIGKILL:
            return [error("out-of-memory", "The build script was killed, as the kernel does for memory.", "Add swap.")]
        # On a full disk, a program's complaint may not even reach the log.
        if free_bytes(self._workspace.root) < _FULL_BELOW_BYTES:
            return [file_system_finding(OSError(errno.ENOSPC, "", str(self._workspace.root)))]
        return [finding for finding in diagnose_log(self._call.log) if finding.severity == "error"]

    def _configure_failure(self, result: Result) -> EdgebuildError:
        failure = self._failure(self._causes(result))
        if not _FETCHING.search(result.stdout[max(result.stdout.find("CMake Error"), 0) :]):
            return failure
        if not (self._cache.offline or re.search("[Dd]ownload|[Cc]lone", result.stdout)):
            return failure
        return DownloadError.of([*failure.findings, _dependency_missing([])])

    def _failure(self, causes: list[Finding]) -> CompileError:
        stopped = error(
            "build-failed",
            f"The build of {self._workspace.spec.title} failed.\nThe whole log is {self._call.log}",
            "Mend the cause and run the same command again; it carries on from here.",
        )
        return CompileError.of([*causes, stopped])

    def _the_wheel(self) -> Path:
        wheels = self._workspace.wheels()
        if len(wheels) != 1:
            pattern = self._workspace.cmake_folder / self._workspace.spec.driver.wheel
            raise self._failure([error("wheel-not-made", f"{len(wheels)} files match {pattern}.", "Check the recipe.")])
        return wheels[0]


def _dependency_missing(names: list[str]) -> Finding:
    return error(
        "dependency-missing",
        f"CMake lacks a dependency that it downloads.\n{', '.join(names)}".strip(),
        "With a network, run `edgebuild fetch`; or give it with --define FETCHCONTENT_SOURCE_DIR_<NAME>=DIR.",
    )
