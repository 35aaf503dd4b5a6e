"""Running a project's own build script, with a spec's arguments and a clean environment."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from edgebuild import events
from edgebuild.builder.launchers import Launchers
from edgebuild.builder.workspace import Workspace
from edgebuild.recipe.format import PLACEHOLDER
from edgebuild.system import process
from edgebuild.system.github import GITHUB, github

# These change what a compiler makes. The plan records the user's values, and only recorded ones reach the build.
COMPILER_VARIABLES = (
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDAFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
)
_OVERRULED = re.compile(r"PIP_.*|CMAKE_.*|PYTHON(PATH|HOME)|CC|CXX|CUDA(CXX|ARCHS|HOSTCXX)|LD_RUN_PATH|MAKEFLAGS")
_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] ")


@dataclass(frozen=True)
class DriverCall:
    workspace: Workspace
    launchers: Launchers
    defines: dict[str, str]  # edgebuild's own; the toolchain's and then the user's overrule them
    jobs: int
    log: Path

    def configure(self) -> process.Result:
        return self._run(self.workspace.spec.driver.configure)

    def compile(self) -> process.Result:
        return self._run(self.workspace.spec.driver.compile)

    def _run(self, phase: tuple[str, ...]) -> process.Result:
        workspace, spec = self.workspace, self.workspace.spec
        values = self._values()

        def fill(template: str) -> str:
            return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)

        defines = {name: fill(value) for name, value in spec.defines.items()}
        defines |= self.launchers.defines() | self.defines | spec.toolchain.defines | spec.user_defines
        python = values["python"] if spec.driver.python == "target" else sys.executable
        argv = [python, str(workspace.source / spec.driver.script), *phase, *map(fill, spec.arguments)]
        argv += [spec.driver.defines_flag, *(f"{name}={value}" for name, value in defines.items())]
        environment = self._environment(values) | {name: fill(value) for name, value in spec.environment.items()}
        return process.run(argv, cwd=workspace.source, env=environment, log=self.log, on_line=_Progress())

    def _values(self) -> dict[str, str]:
        import cmake

        workspace, tools = self.workspace, self.workspace.spec.toolchain
        return {
            "source": str(workspace.source),
            "build": str(workspace.build),
            "ort_home": str(workspace.ort_home),
            "ort_version": workspace.spec.onnxruntime.partition("+")[0],  # ">=" takes no local version
            "python": str(workspace.venv / "bin" / "python"),
            "cmake": str(Path(cmake.CMAKE_BIN_DIR, "cmake")),
            "ctest": str(Path(cmake.CMAKE_BIN_DIR, "ctest")),
            "jobs": str(self.jobs),
            "cc": tools.gcc.cc,
            "cxx": tools.gcc.cxx,
            "cuda_host_cxx": tools.nvcc_gcc.cxx if tools.nvcc_gcc else "",
            "cuda_home": tools.toolkit.home if tools.toolkit else "",
            "cuda_architectures": ";".join(f"{sm}-real" for sm in tools.sms),  # machine code only, no PTX
        }

    def _environment(self, values: dict[str, str]) -> dict[str, str | None]:
        import ninja

        own_tools = [str(Path(values["python"]).parent), str(Path(values["cmake"]).parent), ninja.BIN_DIR]
        temporary = self.workspace.root / "tmp"
        temporary.mkdir(exist_ok=True)
        return {
            **dict.fromkeys([*COMPILER_VARIABLES, *filter(_OVERRULED.fullmatch, os.environ)]),
            **self.workspace.spec.user_environment,
            **self.launchers.variables(self.workspace.root),
            **_git_mirror(),
            "PATH": os.pathsep.join([*own_tools, *os.get_exec_path()]),
            "TMPDIR": str(temporary),
            "LC_ALL": "C.UTF-8",  # signatures are in English
            "NINJA_STATUS": "[%f/%t] ",
            "PYTHONUNBUFFERED": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one inverted
            "PIP_NO_CACHE_DIR": "1",
            "PIP_NO_DEPS": "1",
            "PIP_NO_INDEX": "1",
        }


class _Progress:
    """Follows Ninja's counter, but not that of the short second run that packages."""

    def __init__(self) -> None:
        self._total = 0

    def __call__(self, line: str) -> None:
        events.log(line)
        if (status := _NINJA_STATUS.match(line)) and int(status[2]) * 2 > self._total:
            self._total = int(status[2])
            events.progress(int(status[1]), self._total)


def _git_mirror() -> dict[str, str]:
    """Sends the clones that CMake makes to the user's mirror too."""
    if github() == GITHUB or "GIT_CONFIG_COUNT" in os.environ:
        return {}
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{github()}/.insteadOf",
        "GIT_CONFIG_VALUE_0": f"{GITHUB}/",
    }
