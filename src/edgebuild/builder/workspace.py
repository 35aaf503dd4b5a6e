"""The folder that one spec is built in. It stays until the wheel is made, so that a cut build carries on."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from edgebuild.errors import InputError
from edgebuild.plan.plan import BuildSpec
from edgebuild.system.cache import Cache, fingerprint
from edgebuild.system.files import remove, write_atomically

_PLAIN_PATH = re.compile(r"[\w./+@-]+")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Linux writes a file to disk within about half a minute.
_UNFLUSHED_SECONDS = 60


def workspaces_folder(cache: Cache) -> Path:
    """Upstream puts its source path into link flags unquoted, so a cache with a space in its path will not do."""
    if _PLAIN_PATH.fullmatch(str(cache.root.resolve())):
        return cache.root.resolve() / "builds"
    temporary = os.environ.get("TMPDIR", "")
    base = Path(temporary if _PLAIN_PATH.fullmatch(temporary) else "/var/tmp")
    folder = base / f"edgebuild-{os.getuid()}-{fingerprint(cache.root)}"
    if folder.is_symlink() or (folder.exists() and folder.stat().st_uid != os.getuid()):
        raise InputError("file-system", f"{folder} is not yours.", "Remove it, or set TMPDIR to another folder.")
    return folder


@dataclass(frozen=True)
class Workspace:
    root: Path
    spec: BuildSpec

    @property
    def source(self) -> Path:
        return self.root / "source"

    @property
    def ort_home(self) -> Path:
        return self.root / "ort"

    @property
    def venv(self) -> Path:
        return self.root / "venv"

    @property
    def build(self) -> Path:
        return self.root / "build"

    @property
    def cmake_folder(self) -> Path:
        return self.build / self.spec.driver.cmake_folder

    def open(self) -> bool:
        """Make the folder fit to build in. Returns whether it holds earlier work."""
        resumed = self.cmake_folder.exists()
        self.root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.root.mkdir(exist_ok=True)
        boot, noted = _BOOT_ID.read_bytes() if _BOOT_ID.exists() else b"", self.root / "boot-id"
        if resumed:
            self._drop_doubtful_outputs(rebooted=not noted.exists() or noted.read_bytes() != boot)
        write_atomically(noted, boot)
        return resumed

    def wheels(self) -> list[Path]:
        return sorted(self.cmake_folder.glob(self.spec.driver.wheel))

    def drop_packaging(self) -> None:
        """setuptools trips over the half of an earlier run, and ships its stale files."""
        for path in (*self.wheels(), *(self.cmake_folder / name for name in self.spec.driver.stale)):
            remove(path)

    def _drop_doubtful_outputs(self, *, rebooted: bool) -> None:
        """After a power cut the last files written can be empty or cut, yet look up to date to Ninja.

        Libraries are always linked anew: genai copies them into its wheel only when it links its Python module.
        """
        outputs = {
            path: path.lstat() for pattern in ("*.o", "*.a", "*.so") for path in self.cmake_folder.rglob(pattern)
        }
        latest = max((status.st_mtime for status in outputs.values()), default=0)
        for path, status in outputs.items():
            unflushed = not status.st_size or (rebooted and status.st_mtime > latest - _UNFLUSHED_SECONDS)
            if not path.is_dir() and (unflushed or (path.suffix == ".so" and "_deps" not in path.parts)):
                path.unlink()
