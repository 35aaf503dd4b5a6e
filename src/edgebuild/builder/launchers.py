"""What stands in front of the compilers. It changes how fast a wheel is made, never the wheel."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from edgebuild.system.cache import Cache
from edgebuild.system.versions import major

LANGUAGES = ("C", "CXX", "CUDA")


@dataclass(frozen=True)
class Launchers:
    """`commands` is by CMake language."""

    commands: dict[str, tuple[str, ...]] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)

    def defines(self) -> dict[str, str]:
        """Each is always set, since CMake would remember one from an earlier run."""
        return {f"CMAKE_{name}_COMPILER_LAUNCHER": ";".join(self.commands.get(name, ())) for name in LANGUAGES}

    def variables(self, workspace: Path) -> dict[str, str]:
        # Relative paths let one spec or machine hit what another has compiled. A cross toolchain lies beside it.
        return {"CCACHE_BASEDIR": str(workspace.parent), "CCACHE_NOHASHDIR": "1", **self.environment}


def local_ccache(version: str | None, cache: Cache) -> Launchers:
    program = shutil.which("ccache")
    if not (program and version):
        return Launchers()
    languages = LANGUAGES if major(version) >= 4 else ("C", "CXX")
    folder = os.environ.get("CCACHE_DIR") or str(cache.compiler_cache())
    # The depend mode spares each miss a second run of the preprocessor. A compiler's date differs between machines.
    settings = {"CCACHE_DIR": folder, "CCACHE_DEPEND": "1", "CCACHE_COMPILERCHECK": "content"}
    return Launchers(dict.fromkeys(languages, (program,)), settings)
